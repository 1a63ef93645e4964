//go:build linux

package inspect

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/policy"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/spec"
)

const (
	name  = "a.example.com"
	token = "tok-3f9a/7c+51e8d2b46"
)

// rig is a proxy on loopback, between one sandbox and one server.
type rig struct {
	*Proxy
	t       testing.TB
	config  Config
	control string
	gateway Gateway
	// roots is what the sandbox trusts.
	roots *x509.CertPool

	mu      sync.Mutex
	arrived []*http.Request
	events  []Event
	brought spec.OwnCredentials
	// serverName is on the server's certificate.
	serverName string
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// rule takes lists as words.
func rule(methods, paths, credential string) spec.RequestRule {
	return spec.RequestRule{Domains: []string{name}, Methods: strings.Fields(methods), Paths: strings.Fields(paths), Ports: []string{"443", "80"}, Credential: credential}
}

// newRig allows GET and POST under /team, with the bearer token. Its server has TLS unless plain is set.
func newRig(t testing.TB, handler http.HandlerFunc, plain ...bool) *rig {
	t.Helper()
	dir, public := t.TempDir(), must(OpenAuthority(must(NewKey())))
	r := &rig{t: t, control: filepath.Join(dir, "c"), roots: x509.NewCertPool(), serverName: name}
	r.Proxy = &Proxy{Brought: func(string) (spec.OwnCredentials, error) {
		r.mu.Lock()
		defer r.mu.Unlock()
		return r.brought, nil
	}}
	r.config = Config{Key: must(NewKey()), CACertificates: must(public.Certificate([]string{"*"})), Credentials: map[string]Secret{"git": {Value: token}}}
	r.roots.AppendCertsFromPEM([]byte(must(must(OpenAuthority(r.config.Key)).Certificate([]string{name}))))
	r.allow(rule("GET POST", "/team/**", "git"))

	server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		r.mu.Lock()
		r.arrived = append(r.arrived, request)
		r.mu.Unlock()
		if handler != nil {
			handler(w, request)
		}
	}))
	server.Config.ErrorLog, server.EnableHTTP2 = quiet, true
	server.TLS = &tls.Config{NextProtos: []string{"h2", "http/1.1"}, GetCertificate: func(*tls.ClientHelloInfo) (*tls.Certificate, error) {
		r.mu.Lock()
		defer r.mu.Unlock()
		return public.serverCertificate(r.serverName)
	}}
	if len(plain) > 0 {
		server.Start()
	} else {
		server.StartTLS()
	}
	t.Cleanup(server.Close)

	r.gateway = Gateway{
		Socket: filepath.Join(dir, "h"),
		Dial:   func() (*net.TCPConn, error) { return net.DialTCP("tcp", nil, server.Listener.Addr().(*net.TCPAddr)) },
		Log: func(e Event) {
			r.mu.Lock()
			defer r.mu.Unlock()
			r.events = append(r.events, e)
		},
	}
	handovers, control := must(net.ListenUnix("unix", &net.UnixAddr{Name: r.gateway.Socket})), must(net.ListenUnix("unix", &net.UnixAddr{Name: r.control}))
	go func() { _ = r.Serve(handovers, control) }()
	t.Cleanup(func() { handovers.Close(); control.Close() })
	return r
}

func (r *rig) allow(rules ...spec.RequestRule) { r.enforce(spec.EgressPolicy{Requests: rules}) }

func (r *rig) enforce(p spec.EgressPolicy) {
	r.config.Policies = map[string]spec.EgressPolicy{"agent": p}
	if err := r.Configure(r.config); err != nil {
		r.t.Fatal(err)
	}
}

func flowTo(port uint16) policy.Flow {
	return policy.Flow{Name: name, Addr: netip.MustParseAddr("203.0.113.1"), Port: port}
}

// connect returns a sandbox's end of a connection, which it hands over as the gateway's service does.
func (r *rig) connect(ctx context.Context, sandbox string, port uint16) net.Conn {
	listener := must(net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)}))
	defer listener.Close()
	conn := must(net.Dial("tcp", listener.Addr().String()))
	client := must(listener.AcceptTCP())
	context.AfterFunc(r.t.Context(), func() { conn.Close() })
	go func() {
		defer client.Close()
		sent := make([]byte, 100)
		n, _ := client.Read(sent)
		if r.gateway.Hand(ctx, Handover{Sandbox: sandbox, Policy: "agent", Flow: flowTo(port), Sent: sent[:n]}, client) != nil {
			_ = client.SetLinger(0)
		}
	}()
	return conn
}

func (r *rig) client(sandbox string, http2 bool) *http.Client {
	return &http.Client{
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
		Transport: &http.Transport{
			TLSClientConfig: &tls.Config{RootCAs: r.roots}, ForceAttemptHTTP2: http2, DisableCompression: true,
			DialContext: func(_ context.Context, _, address string) (net.Conn, error) {
				if strings.HasSuffix(address, ":80") {
					return r.connect(r.t.Context(), sandbox, 80), nil
				}
				return r.connect(r.t.Context(), sandbox, 443), nil
			},
		},
	}
}

// bothVersions runs a test with a client of HTTP/1.1, and with one of HTTP/2.
func bothVersions(t *testing.T, handler http.HandlerFunc, test func(*testing.T, *rig, *http.Client)) {
	t.Helper()
	for version, http2 := range map[string]bool{"HTTP1": false, "HTTP2": true} {
		t.Run(version, func(t *testing.T) {
			r := newRig(t, handler)
			test(t, r, r.client("box", http2))
		})
	}
}

// request sends the target as it is written. headers are names and values in turn.
func request(method, target string, body io.Reader, headers ...string) *http.Request {
	r := must(http.NewRequest(method, "https://"+name, body))
	r.URL.Opaque = target
	for i := 0; i < len(headers); i += 2 {
		if r.Header[headers[i]] = []string{headers[i+1]}; headers[i] == "Host" {
			r.Host = headers[i+1]
		}
	}
	return r
}

// send returns the status and the body, or the error.
func send(client *http.Client, r *http.Request) string {
	response, err := client.Do(r)
	if err != nil {
		return err.Error()
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	if err != nil {
		return err.Error()
	}
	return fmt.Sprint(response.StatusCode, " ", string(body))
}

// raw writes bytes inside TLS, and returns the connection.
func (r *rig) raw(text string) net.Conn {
	conn := tls.Client(r.connect(r.t.Context(), "box", 443), &tls.Config{ServerName: name, RootCAs: r.roots})
	must(io.WriteString(conn, strings.ReplaceAll(text, "|", "\r\n")))
	return conn
}

// take returns what has reached the server since the last call.
func (r *rig) take() []*http.Request {
	r.mu.Lock()
	defer r.mu.Unlock()
	arrived := r.arrived
	r.arrived = nil
	return arrived
}

// passes returns the request as the server got it.
func (r *rig) passes(client *http.Client, request *http.Request) *http.Request {
	r.t.Helper()
	got, arrived := send(client, request), r.take()
	if !strings.HasPrefix(got, "200") || len(arrived) != 1 {
		r.t.Fatalf("%s %s: got %q, and %d requests arrived", request.Method, request.URL, got, len(arrived))
	}
	return arrived[0]
}

func (r *rig) refuses(client *http.Client, request *http.Request, why string) {
	r.t.Helper()
	if got, arrived := send(client, request), r.take(); !strings.Contains(got, why) || len(arrived) > 0 {
		r.t.Errorf("%s %s: got %q, and %d requests arrived; want %q", request.Method, request.URL, got, len(arrived), why)
	}
}

func equal[T comparable](t testing.TB, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("%s: got %#v, want %#v", what, got, want)
	}
}
