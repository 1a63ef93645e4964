//go:build linux

package egress_test

import (
	"cmp"
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/netip"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/egress/credential"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/host/netns"
	"github.com/sandfleet/terraform-provider-sandfleet/test/harness"
	"github.com/sandfleet/terraform-provider-sandfleet/test/lab"
)

var mitmproxy = lab.Layer{Name: "mitmproxy", Packages: []string{"python3-pip"},
	Script: `chroot "$ROOT" pip install --quiet --no-cache-dir --target /opt/mitmproxy mitmproxy==12.3.2`}.On(lab.Debian13Tools)

const (
	benchToken  = "0123456789abcdef0123456789abcdef"
	concurrency = 8
	bodySize    = 128 << 20
)

// serveRequests fails a request that lacks the token, so a proxy that adds none cannot win.
func serveRequests(w http.ResponseWriter, r *http.Request) {
	switch {
	case r.Header.Get("Authorization") != "Bearer "+benchToken:
		w.WriteHeader(http.StatusUnauthorized)
	case r.URL.Path == "/download":
		w.Header().Set("Content-Length", strconv.Itoa(bodySize))
		_, _ = io.CopyBuffer(struct{ io.Writer }{w}, io.LimitReader(filler{}, bodySize), make([]byte, chunk))
	default:
		_, _ = io.Copy(io.Discard, r.Body)
		fmt.Fprint(w, "hello")
	}
}

// filler leaves buffers as they are.
type filler struct{}

func (filler) Read(p []byte) (int, error) { return len(p), nil }

func BenchmarkRequests(b *testing.B) {
	const inspected, open = "inspected.example.com", "open.example.com"
	server, peer, host := lab.NewServer(b, inspected, open), lab.NewHost(b, mitmproxy), lab.NewHost(b, lab.Tools)
	lab.DNS(b).Set(b, inspected, server.Address)
	// The lab's own servers would keep a record of every request.
	listener, err := tls.Listen("tcp", net.JoinHostPort(server.Address, "443"), &tls.Config{Certificates: []tls.Certificate{server.CA.Issue(b, inspected, open)}})
	must(b, err)
	defer listener.Close()
	go func() {
		_ = (&http.Server{Handler: http.HandlerFunc(serveRequests), ErrorLog: log.New(io.Discard, "", 0)}).Serve(listener)
	}()

	peer.Run(b, "set -e"+unfiltered)
	peer.WriteFile(b, "/root/ca.pem", server.CA.PEM, 0o644)
	peer.Run(b, fmt.Sprintf(`systemd-run -E PYTHONPATH=/opt/mitmproxy -E HOME=/root python3 -c 'from mitmproxy.tools.main import mitmdump; mitmdump()' --quiet \
  --mode reverse:https://%s --listen-port 443 --modify-headers '|~q|Authorization|Bearer %s' \
  --set stream_large_bodies=1m --set ssl_verify_upstream_trusted_ca=/root/ca.pem`, inspected, benchToken))
	allow := fmt.Sprintf("allow = [{ domains = [%q] }]", open)
	harness.New(b, harness.Provider(b), harness.Pool([]*lab.Host{host}), strings.ReplaceAll(harness.Policy(allow), `"test"`, `"plain"`),
		harness.Policy(allow, fmt.Sprintf(`requests = [{ domains = [%q], methods = ["GET", "PUT"], paths = ["/**"], credential = sandfleet_credential.test.ref }]`, inspected)),
		fmt.Sprintf("resource \"sandfleet_credential\" \"test\" {\n pool = sandfleet_host_pool.test.ref\n name = \"test\"\n value_wo = %q\n}\n", benchToken)).Apply(b)

	box := peer.Path("/run/netns/box")
	bare, theirs := newCaller(box, server.Address, inspected, benchToken), newCaller(box, "172.29.0.1", inspected, "")
	ours := newCaller(attachAs(b, host, "ours", "test", server), server.Address, inspected, "")
	lab.Eventually(b, func() error { return theirs.do(http.MethodGet, "/", nil) })
	report := func(what, unit, against, target string, first, second func() float64) {
		x, y, ratio := compare(first, second)
		fmt.Printf("%s: %.2f %s, against %.2f %s: %.2f (target: %s)\n", what, x, unit, y, against, ratio, target)
		b.ReportMetric(ratio, strings.ReplaceAll(what+"-"+against, " ", "-"))
	}
	report("requests", "a second", "with mitmproxy", "at least 5", ours.rate(b), theirs.rate(b))
	report("requests", "a second", "with no filter", "none", ours.rate(b), bare.rate(b))
	report("one request", "ms", "with no filter", "at most 1 ms more", ours.latency(b), bare.latency(b))
	report("one request", "ms", "with mitmproxy", "none", ours.latency(b), theirs.latency(b))
	for _, method := range []string{http.MethodGet, http.MethodPut} {
		report(method+" of 128 MiB", "Gbit/s", "with no filter", "at least 0.5", ours.throughput(b, method), bare.throughput(b, method))
	}
	fmt.Printf("GET of 128 MiB with mitmproxy: %.2f Gbit/s\n", theirs.throughput(b, http.MethodGet)())
	beside := newCaller(ours.netns, server.Address, open, benchToken)
	alone := newCaller(attachAs(b, host, "alone", "plain", server), server.Address, open, benchToken)
	report("uninspected GET of 128 MiB", "Gbit/s", "under a policy without requests", "1", beside.throughput(b, http.MethodGet), alone.throughput(b, http.MethodGet))
	report("one uninspected request", "ms", "under a policy without requests", "1", beside.latency(b), alone.latency(b))
	measureMemory(b, host, server, ours)
}

// measureMemory has sandboxes open connections until they are refused. Half of
// those stall in a download, and half in the header that costs most to hold.
func measureMemory(b *testing.B, host *lab.Host, server *lab.Server, neighbour caller) {
	b.Helper()
	const sandboxes = 32
	status := func(field string) string {
		return host.Run(b, fmt.Sprintf("awk '/^%s/ { printf \"%%d MiB\", $2 / 1024 }' /proc/$(systemctl show --value -p MainPID %s)/status", field, credential.Unit))
	}
	host.Run(b, "systemctl restart "+credential.Unit)
	idle, held := status("RssAnon"), 0
	manyFields := "GET / HTTP/1.1\r\n"
	for i := int64(0); len(manyFields) < 32<<10; i++ {
		manyFields += strconv.FormatInt(i, 36) + ":\n"
	}
	for i := range sandboxes {
		greedy := newCaller(attachAs(b, host, fmt.Sprint("greedy", i), "test", server), server.Address, server.Name, "")
		for ; ; held++ {
			raw, err := greedy.dial(b.Context(), "", "")
			if err != nil {
				break
			}
			b.Cleanup(func() { raw.Close() })
			// A small window keeps the kernel's buffers, which are not the proxy's, from filling the machine.
			must(b, raw.(*net.TCPConn).SetReadBuffer(4096))
			request := []string{manyFields, "GET /download HTTP/1.1\r\nHost: " + server.Name + "\r\n\r\n"}[held%2]
			if _, err := io.WriteString(tls.Client(raw, greedy.tlsConfig()), request); err != nil {
				break
			}
		}
	}
	must(b, neighbour.do(http.MethodGet, "/", nil))
	fmt.Printf("the proxy's memory: %s idle, and at most %s with %d sandboxes at their caps, which opened %d connections\n", idle, status("VmHWM"), sandboxes, held)
}

// attachAs returns the path of a new namespace under a policy, which has looked the server up.
func attachAs(b *testing.B, host *lab.Host, id, policy string, server *lab.Server) string {
	b.Helper()
	c := client{netns: host.Path("/run/netns/" + id), server: server}
	var link struct{ Resolver netip.Addr }
	must(b, json.Unmarshal([]byte(host.Run(b, fmt.Sprintf("ip netns add %s && sandfleet egress attach %s --netns /run/netns/%[1]s --json", id, policy))), &link))
	if c.resolver = link.Resolver; policy == "plain" {
		c.server = &lab.Server{Name: "open.example.com"}
	}
	must(b, netns.Enter(c.netns, c.lookUp))
	return c.netns
}

// caller makes HTTP/1.1 requests from a namespace, on connections that it keeps.
type caller struct {
	netns, address, name, token string
	transport                   *http.Transport
}

func newCaller(netns, address, name, token string) caller {
	c := caller{netns: netns, address: address, name: name, token: token}
	c.transport = &http.Transport{DialContext: c.dial, TLSClientConfig: c.tlsConfig(), MaxIdleConnsPerHost: concurrency, DisableCompression: true}
	return c
}

func (c caller) tlsConfig() *tls.Config {
	return &tls.Config{ServerName: c.name, InsecureSkipVerify: true}
}

func (c caller) dial(ctx context.Context, _, _ string) (conn net.Conn, err error) {
	err = netns.Enter(c.netns, func() error {
		conn, err = new(net.Dialer).DialContext(ctx, "tcp", net.JoinHostPort(c.address, "443"))
		return err
	})
	return conn, err
}

func (c caller) do(method, path string, body io.Reader) error {
	request, _ := http.NewRequest(method, "https://"+c.name+path, body)
	if request.Header.Set("Authorization", "Bearer "+cmp.Or(c.token, "placeholder")); body != nil {
		request.ContentLength = bodySize
	}
	response, err := c.transport.RoundTrip(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return errors.New(response.Status)
	}
	_, err = io.Copy(io.Discard, response.Body)
	return err
}

func (c caller) rate(b *testing.B) func() float64 {
	return func() float64 {
		var group errgroup.Group
		var done atomic.Int64
		began := time.Now()
		for range concurrency {
			group.Go(func() (err error) {
				for ; err == nil && time.Since(began) < transferTime; done.Add(1) {
					err = c.do(http.MethodGet, "/", nil)
				}
				return err
			})
		}
		must(b, group.Wait())
		return float64(done.Load()) / time.Since(began).Seconds()
	}
}

func (c caller) latency(b *testing.B) func() float64 {
	return func() float64 {
		times := make([]float64, 100)
		for i := range times {
			began := time.Now()
			must(b, c.do(http.MethodGet, "/", nil))
			times[i] = time.Since(began).Seconds() * 1000
		}
		return median(times)
	}
}

func (c caller) throughput(b *testing.B, method string) func() float64 {
	return func() float64 {
		began := time.Now()
		if method == http.MethodGet {
			must(b, c.do(method, "/download", nil))
		} else {
			must(b, c.do(method, "/", io.LimitReader(filler{}, bodySize)))
		}
		return 8 * bodySize / float64(time.Since(began).Nanoseconds())
	}
}
