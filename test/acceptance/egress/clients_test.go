//go:build linux

package egress_test

import (
	"crypto/sha256"
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"

	"github.com/sandfleet/terraform-provider-sandfleet/test/lab"
)

const commit = "1111111111111111111111111111111111111111"

func siteHandler(t *testing.T) http.Handler {
	t.Helper()
	mux := http.NewServeMux()
	mux.HandleFunc("/", func(w http.ResponseWriter, r *http.Request) { fmt.Fprintf(w, "hello from %s\n", r.Host) })
	mux.HandleFunc("/repo.git/info/refs", func(w http.ResponseWriter, _ *http.Request) { fmt.Fprintf(w, "%s\trefs/heads/main\n", commit) })
	mux.HandleFunc("/repo.git/HEAD", func(w http.ResponseWriter, _ *http.Request) { fmt.Fprintln(w, "ref: refs/heads/main") })
	mux.HandleFunc("/sum", func(w http.ResponseWriter, r *http.Request) {
		sum := sha256.New()
		_, _ = io.Copy(sum, r.Body)
		fmt.Fprintf(w, "%x %s\n", sum.Sum(nil), r.URL.RawQuery)
	})
	mux.HandleFunc("/upgrade", func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("Upgrade") == "" {
			fmt.Fprintln(w, "not upgraded")
			return
		}
		conn, buffered, _ := http.NewResponseController(w).Hijack()
		defer conn.Close()
		fmt.Fprintf(conn, "HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: %s\r\n\r\n", r.Header.Get("Upgrade"))
		_, _ = io.Copy(conn, buffered)
	})
	return mux
}

func (b box) shell(t *testing.T, script string) string {
	t.Helper()
	result := lab.Capture(t, b.command("/bin/sh", "-ec", script))
	if result.Code != 0 {
		t.Errorf("%s: %s", script, result)
	}
	return result.Stdout
}

func (w world) realClients(t *testing.T, b box) {
	for _, scheme := range []string{"https://", "http://"} {
		url, hello := scheme+w.site.Name, "hello from "+w.site.Name
		assertContains(t, b.reaches(t, "get", url), hello)
		assertContains(t, b.shell(t, "/usr/bin/curl -fsS "+url), hello)
		assertContains(t, b.shell(t, "/usr/bin/git ls-remote "+url+"/repo.git"), commit)
		// Chunked, and large enough for curl to wait for "100 Continue".
		assertContains(t, b.shell(t, "head -c 3000000 /dev/zero | /usr/bin/curl -fsS -T - '"+url+"/sum?a=1;b=%zz'"),
			fmt.Sprintf("%x a=1;b=%%zz", sha256.Sum256(make([]byte, 3000000))))
	}
	assertContains(t, b.shell(t, fill(`SSL_CERT_FILE=/etc/ssl/certs/ca-certificates.crt /usr/bin/python3 -c '
import urllib.request as u
for url in "https://$SITE", "http://py.$WILD": print(u.urlopen(url).read())
try: u.urlopen("https://$OTHER")
except OSError as e: print(e)'`, "SITE", w.site.Name, "WILD", w.wild, "OTHER", w.other)),
		"hello from "+w.site.Name, "hello from py."+w.wild, "not known")
}

func (w world) awkwardDNS(t *testing.T, b box) {
	dns, alias, middle := lab.DNS(t), "alias."+w.wild, lab.UniqueName("middle")
	dns.Add(t, alias+". 60 CNAME "+middle+".")
	dns.Add(t, middle+". 60 CNAME "+w.other+".")
	if got := b.reaches(t, "dns", "udp", alias, "A"); got != "A "+w.site.Address+"\n" {
		t.Errorf("the chain should be flattened: %q", got)
	}
	b.reaches(t, "get", "https://"+alias)
	b.isRefused(t, "dns", "udp", middle, "A")

	// A client that keeps an address past a TTL of zero, and past a move.
	moved, name := lab.NewServer(t), "moving."+w.wild
	moved.HTTP(t, 80, nil)
	t.Run("before the move", func(t *testing.T) {
		dns.Add(t, name+". 0 A "+moved.Address)
		assertContains(t, b.reaches(t, "dns", "udp", name, "A"), moved.Address)
	})
	dns.Set(t, name, w.site.Address)
	assertContains(t, b.reaches(t, "dns", "udp", name, "A"), w.site.Address)
	b.reaches(t, "http", at(moved.Address, 80), name)

	large := "large." + w.wild
	for i := range 100 {
		dns.Add(t, fmt.Sprintf("%s. 60 AAAA 2001:db8:77::%x", large, i))
	}
	if got := strings.Count(b.shell(t, "/usr/bin/getent ahostsv6 "+large), "STREAM"); got != 100 {
		t.Errorf("got %d of 100 addresses", got)
	}

	// Nothing listens at the first address.
	dead, spare := lab.NewServer(t), "spare."+w.wild
	dns.Set(t, spare, dead.Address, w.site.Address)
	b.reaches(t, "get", "https://"+spare)
	assertContains(t, b.isRefused(t, "tls", at(dead.Address, 443), spare), "connection refused")
}

func (w world) awkwardConnections(t *testing.T, b box) {
	site := w.site.Name
	b.reaches(t, "tls", at(site, 443), site, "large")
	b.reaches(t, "tls", at(site, 443), "never-looked-up."+w.wild)
	assertContains(t, b.reaches(t, "banner", at(w.shell.Name, 22)), "SSH-2.0")

	const upgrade = "GET /upgrade HTTP/1.1\r\nHost: %s\r\nConnection: Upgrade\r\nUpgrade: %s\r\n\r\n"
	socket := start(t, b.command(probe, "hold", "tcp", at(site, 80)))
	fmt.Fprintf(socket.input, upgrade, site, "h2c")
	socket.await(t, "not upgraded")
	fmt.Fprintf(socket.input, upgrade, site, "websocket")
	socket.await(t, "101")
	socket.echoes(t, "a frame")
}
