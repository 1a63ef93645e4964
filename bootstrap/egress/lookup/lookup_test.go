//go:build linux

package lookup

import (
	"fmt"
	"net"
	"os"
	"path/filepath"
	"sync/atomic"
	"testing"
	"time"

	"github.com/miekg/dns"
)

// serve answers with the result of rcode, or stays silent if that is negative.
func serve(t *testing.T, rcode func(*dns.Msg) int) string {
	t.Helper()
	conn, err := net.ListenPacket("udp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = conn.Close() })
	go func() {
		_ = dns.ActivateAndServe(nil, conn, dns.HandlerFunc(func(w dns.ResponseWriter, query *dns.Msg) {
			reply := new(dns.Msg).SetRcode(query, rcode(query))
			if record, _ := dns.NewRR(query.Question[0].Name + " 60 A 203.0.113.1"); reply.Rcode == dns.RcodeSuccess {
				reply.Answer = []dns.RR{record}
			}
			if reply.Rcode >= 0 {
				_ = w.WriteMsg(reply)
			}
		}))
	}()
	return conn.LocalAddr().String()
}

func always(rcode int) func(*dns.Msg) int { return func(*dns.Msg) int { return rcode } }

func mustResolve(t *testing.T, c *Client, servers ...string) {
	t.Helper()
	if found, err := c.Ask(t.Context(), servers, "a.example.com", dns.TypeA); err != nil || len(found.Addrs) != 1 {
		t.Errorf("got %+v, %v", found, err)
	}
}

func TestASilentServerIsRemembered(t *testing.T) {
	t.Parallel()
	var asked atomic.Int32
	c, silent := &Client{}, serve(t, func(*dns.Msg) int { asked.Add(1); return -1 })
	working := serve(t, always(dns.RcodeSuccess))
	for range 5 {
		mustResolve(t, c, silent, working)
	}
	if asked.Load() != 1 {
		t.Errorf("the silent server was asked %d times", asked.Load())
	}
}

func TestASlowServerBeatsAnotherThatLacksTheName(t *testing.T) {
	t.Parallel()
	slow := serve(t, func(*dns.Msg) int { time.Sleep(headStart + 200*time.Millisecond); return dns.RcodeSuccess })
	mustResolve(t, &Client{}, slow, serve(t, always(dns.RcodeNameError)))
}

func TestTheHostsTimeoutCounts(t *testing.T) {
	t.Parallel()
	c := &Client{Etc: t.TempDir()}
	if err := os.WriteFile(filepath.Join(c.Etc, "resolv.conf"), []byte("options timeout:30\n"), 0o644); err != nil {
		t.Fatal(err)
	}
	mustResolve(t, c, serve(t, func(*dns.Msg) int { time.Sleep(minTimeout + 200*time.Millisecond); return dns.RcodeSuccess }))
}

func TestFailingAndOldServers(t *testing.T) {
	old := serve(t, func(query *dns.Msg) int { return len(query.Extra) * dns.RcodeFormatError })
	mustResolve(t, &Client{}, serve(t, always(dns.RcodeServerFailure)), serve(t, always(dns.RcodeRefused)), old)
}

func TestTheHostsFiles(t *testing.T) {
	c := &Client{Etc: t.TempDir()}
	write := func(name, text string) {
		if err := os.WriteFile(filepath.Join(c.Etc, name), []byte(text), 0o644); err != nil {
			t.Fatal(err)
		}
	}
	write("resolv.conf", "search Corp.example.com .\n")
	if got := fmt.Sprint(c.Candidates("wiki")); got != "[wiki.corp.example.com wiki]" {
		t.Errorf("the candidates are %s", got)
	}
	for text, want := range map[string]string{
		"203.0.113.1\tDB.example.com db # 203.0.113.9\r\n2001:db8::1 db": "[203.0.113.1] [2001:db8::1]",
		"# 203.0.113.1 db\n203.0.113.2 db\n":                             "[203.0.113.2] []",
	} {
		write("hosts", text)
		four, _ := c.Ask(t.Context(), nil, "db", dns.TypeA)
		if six, _ := c.Ask(t.Context(), nil, "db", dns.TypeAAAA); fmt.Sprint(four.Addrs, six.Addrs) != want {
			t.Errorf("%q gives %v and %v", text, four.Addrs, six.Addrs)
		}
	}
}

func TestOnlyTheEndOfTheAliasChainIsTaken(t *testing.T) {
	var records []dns.RR
	for _, line := range []string{
		"stray.example.com. 60 A 203.0.113.9", "c.example.com. 60 A 203.0.113.1",
		"B.example.com. 5 CNAME c.example.com.", "a.example.com. 60 CNAME b.example.com.", "loop.example.com. 60 CNAME loop.example.com.",
	} {
		record, err := dns.NewRR(line)
		if err != nil {
			t.Fatal(err)
		}
		records = append(records, record)
	}
	found := Answer{TTL: 1000}
	found.absorb(records, "loop.example.com.", dns.TypeA)
	if found.absorb(records, "a.example.com.", dns.TypeA); fmt.Sprint(found.Addrs, found.TTL) != "[203.0.113.1] 5" {
		t.Errorf("got %+v", found)
	}
}
