//go:build linux

package service

import (
	"bufio"
	"bytes"
	"crypto/tls"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/miekg/dns"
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
		got, err := readGreeting(&wire{in: iotest.OneByteReader(bytes.NewReader([]byte(sent)))})
		if err != nil || got.serverName != want.serverName || got.http != want.http {
			t.Errorf("%.30q: got %q, http %t, %v", sent, got.serverName, got.http, err)
		}
	}
}

func TestRequestName(t *testing.T) {
	for _, c := range []struct{ line, host, want string }{
		{"GET /", "A.example.com:8080", "a.example.com"},
		{"GET http://b.example.com/", "a.example.com", "b.example.com"},
		{"GET h:http://b.example.com/", "a.example.com", ""},
		{"CONNECT a.example.com:80", "a.example.com", ""},
		{"GET /", "[a.example.com]:80", ""},
		{"GET /", "a.example.com:1x1", ""},
	} {
		r, err := http.ReadRequest(bufio.NewReader(strings.NewReader(c.line + " HTTP/1.1\r\nHost: " + c.host + "\r\n\r\n")))
		if err != nil {
			t.Fatal(err)
		}
		if got, _ := requestName(r); got != c.want {
			t.Errorf("%s with host %s: got %q", c.line, c.host, got)
		}
	}
}

// FuzzGreeting checks that reading a greeting loses nothing and says nothing.
func FuzzGreeting(f *testing.F) {
	f.Add(clientHello("example.com"))
	f.Add([]byte("GET / HTTP/1.1\r\nHost: example.com\r\n\r\n"))
	f.Fuzz(func(t *testing.T, sent []byte) {
		conn := &wire{in: bytes.NewReader(sent)}
		g, _ := readGreeting(conn)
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

func TestOnlyTheEndOfTheAliasChainIsGranted(t *testing.T) {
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
	found := resolution{ttl: 1000}
	found.absorb(records, "loop.example.com.", dns.TypeA)
	if found.absorb(records, "a.example.com.", dns.TypeA); fmt.Sprint(found.addrs, found.ttl) != "[203.0.113.1] 5" {
		t.Errorf("got %+v", found)
	}
}
