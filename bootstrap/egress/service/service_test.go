//go:build linux

package service

import (
	"bytes"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"testing/iotest"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/policy"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/spec"
)

// wire is a connection that reads from and writes to memory.
type wire struct {
	net.Conn
	in  io.Reader
	out bytes.Buffer
}

func (w *wire) Read(p []byte) (int, error)  { return w.in.Read(p) }
func (w *wire) Write(p []byte) (int, error) { return w.out.Write(p) }

func clientHello(name string) []byte {
	conn := &wire{in: bytes.NewReader(nil)}
	_ = tls.Client(conn, &tls.Config{ServerName: name, InsecureSkipVerify: true}).Handshake()
	return conn.out.Bytes()
}

func TestGreetingArrivesByteByByte(t *testing.T) {
	hello := clientHello("example.com")
	var fragmented []byte
	for part := range slices.Chunk(hello[5:], 100) {
		fragmented = slices.Concat(fragmented, hello[:3], []byte{0, byte(len(part))}, part)
	}
	for sent, want := range map[string]greeting{
		string(hello): {serverName: "example.com"}, string(fragmented): {serverName: "example.com"}, string(clientHello("")): {},
		"GET / HTTP/1.1\r\n": {http: true}, "SSH-2.0-OpenSSH_9.2 Debian\r\n": {}, "EHLO example.com\r\n": {},
		"OPTIONS * HTTP/1.1\r\n": {http: true}, "PRI * HTTP/2.0\r\n": {},
	} {
		got, err := readGreeting(&wire{in: iotest.OneByteReader(bytes.NewReader([]byte(sent)))}, &share{of: &newResources().greetings})
		if err != nil || got.serverName != want.serverName || got.http != want.http {
			t.Errorf("%.30q: got %q, http %t, %v", sent, got.serverName, got.http, err)
		}
	}
}

// FuzzGreeting checks that reading a greeting loses nothing and says nothing.
func FuzzGreeting(f *testing.F) {
	f.Add(clientHello("example.com"))
	f.Add([]byte("GET / HTTP/1.1\r\nHost: example.com\r\n\r\n"))
	f.Fuzz(func(t *testing.T, sent []byte) {
		conn := &wire{in: bytes.NewReader(sent)}
		g, _ := readGreeting(conn, &share{of: &newResources().greetings})
		if rest, _ := io.ReadAll(conn); !bytes.Equal(append(g.bytes, rest...), sent) || conn.out.Len() > 0 {
			t.Errorf("read %x and wrote %x", g.bytes, conn.out.Bytes())
		}
	})
}

func TestGrantsAreCappedAndSurviveARestart(t *testing.T) {
	nth := func(i int) grant {
		return grant{fmt.Sprint("n", i), netip.AddrFrom4([4]byte{10, 0, byte(i >> 8), byte(i)})}
	}
	var g grants
	path := filepath.Join(t.TempDir(), "grants")
	for i := range maxGrants {
		g.add(nth(i))
	}
	g.touch(nth(0))
	g.save(path, nil)
	if evicted := g.add(nth(maxGrants)); evicted != nth(1).addr {
		t.Errorf("evicted %s, not the one unused for longest", evicted)
	}
	g.save(path, []grant{nth(maxGrants)})
	var restored grants
	restored.restore(path)
	if restored.order.Len() != maxGrants || restored.touch(nth(1)) || !restored.touch(nth(0)) || !restored.touch(nth(maxGrants)) {
		t.Errorf("the %d restored grants differ", restored.order.Len())
	}
}

func TestManyNamesOnOneAddressAreRankedOnce(t *testing.T) {
	var g grants
	to, ranked := netip.MustParseAddrPort("203.0.113.1:443"), 0
	rank := func(name string) int {
		if ranked++; name == "n7" {
			return 2
		}
		return 1
	}
	for i := range maxGrants + 100 {
		g.add(grant{fmt.Sprint("n", i), to.Addr()})
		if best := g.bestName(to, rules{}, rank); i >= 7 && (best != "n7" || !g.touch(grant{best, to.Addr()})) {
			t.Fatalf("with %d names, the best is %s", i+1, best)
		}
	}
	if ranked > maxGrants+101 {
		t.Errorf("%d names were ranked %d times", maxGrants+100, ranked)
	}
	if best := g.bestName(to, rules{policy: noPolicy}, func(string) int { return 0 }); best == "n7" {
		t.Error("the choice outlived its rules")
	}
}

func TestOneSandboxCannotUseUpAnothersReserve(t *testing.T) {
	r := &resource{reserve: 2, limit: 10, stock: 12}
	shares := []*share{{of: r}, {of: r}, {of: r}}
	for _, s := range shares {
		for s.Take(1) {
			continue
		}
	}
	if got := fmt.Sprint(shares[0].used, shares[1].used, shares[2].used); got != "10 6 2" {
		t.Errorf("the sandboxes got %s", got)
	}
	if shares[0].Give(10); r.stock != 8 {
		t.Errorf("the stock is %d", r.stock)
	}
}

func TestAHelloOverBudgetIsRefused(t *testing.T) {
	memory := &share{of: &resource{limit: 1000}}
	if _, err := readGreeting(&wire{in: bytes.NewReader(clientHello("example.com"))}, memory); !errors.Is(err, errOverBudget) || memory.used != 0 {
		t.Errorf("got %v, with %d bytes still taken", err, memory.used)
	}
}

func TestSavedRulesOpenOrCloseEverything(t *testing.T) {
	allowed := policy.Verdict{Allowed: true}
	for saved, want := range map[string]bool{
		`{"format":1,"allow":["a.example.com"],"deny":["0.0.0.0/0"]}`: true,
		`{"format":2,"allow":["a.example.com"]}`:                      false, `{"format":1,"allow":["a.exa`: false, "": false,
	} {
		path := filepath.Join(t.TempDir(), "1000")
		if err := os.WriteFile(path, []byte(saved), 0o600); err != nil {
			t.Fatal(err)
		}
		if n := loadNarrowing(path); n.Lookup("a.example.com", allowed).Allowed != want || n.Lookup("b.example.com", allowed).Allowed {
			t.Errorf("%q gives %+v", saved, n)
		}
	}
}

// The next release's service reads what this one hands over.
func TestHandoverFormat(t *testing.T) {
	const sample = `{"format":1,"sessions":[{"index":1000,"target":"203.0.113.1:80","name":"a.example.com","unnamed":true,"http":true,"mid_response":true}]}`
	session := pausedSession{Index: 1000, Target: netip.MustParseAddrPort("203.0.113.1:80"), Name: "a.example.com", Unnamed: true, HTTP: true, MidResponse: true}
	if got, err := json.Marshal(handoverMessage{handoverFormat, []pausedSession{session}}); string(got) != sample {
		t.Errorf("got %s, %v", got, err)
	}
}

// The session began when its address alone was enough, as in audit mode.
func TestAFalseNameDoesNotOutlastATightening(t *testing.T) {
	tight, err := compile(spec.EgressPolicy{Allow: []spec.EgressRule{{Domains: []string{"good.example.com"}}}}, "")
	if err != nil {
		t.Fatal(err)
	}
	c := &session{Service: &Service{}, box: &sandbox{}, target: netip.MustParseAddrPort("198.51.100.7:443")}
	c.policies.Store(&map[string]*livePolicy{"": tight})
	c.site.Store(&policy.Site{})
	c.flow.Store(new(c.flowAs("good.example.com", false)))
	if verdict := c.mayGoOn(); verdict != notResolving {
		t.Errorf("at another name's address: %+v", verdict)
	}
	c.box.grants.add(grant{"good.example.com", c.target.Addr()})
	if verdict := c.mayGoOn(); !verdict.Allowed {
		t.Errorf("at the name's own address: %+v", verdict)
	}
}
