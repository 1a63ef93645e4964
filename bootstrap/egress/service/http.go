//go:build linux

package service

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httputil"
	"strings"
	"sync"
	"time"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/policy"
)

// abandonAfter is how long a request may go on once its client has stopped
// sending. Some close their side straight after the request and still read.
const abandonAfter = time.Minute

const maxHeaderBytes = 128 << 10

// quiet keeps a sandbox's bad requests out of the host's journal.
var quiet = log.New(io.Discard, "", 0)

// serveHTTP checks the host of every request. net/http parses each one and
// writes it out again, so the server cannot read the bytes differently.
// A request without a host is judged as an unnamed flow to lookedUp.
func (c *session) serveHTTP(sent []byte, lookedUp string) {
	transport := &http.Transport{
		DialContext: func(context.Context, string, string) (net.Conn, error) {
			// A server that closes after each response must not multiply the sandbox's rate.
			if err := c.box.redials.Wait(c.ctx); err != nil {
				return nil, err
			}
			flow := c.flow.Load()
			server, err := c.dial(c.flowAs(flow.Name, flow.Unnamed))
			if err != nil {
				return nil, err
			}
			return server, nil
		},
		MaxConnsPerHost:        1,
		MaxResponseHeaderBytes: maxHeaderBytes,
		DisableCompression:     true,
		ExpectContinueTimeout:  time.Second,
		IdleConnTimeout:        time.Minute,
	}
	defer transport.CloseIdleConnections()
	forward := &httputil.ReverseProxy{Rewrite: c.rewrite, Transport: transport, FlushInterval: -1, ErrorLog: quiet}
	handler := func(w http.ResponseWriter, r *http.Request) {
		flow := c.flowAs(lookedUp, true)
		if name, ok := requestName(r); ok {
			flow = c.flowAs(name, false)
		}
		if verdict := c.admit(flow); !verdict.Allowed {
			w.Header().Set("Connection", "close")
			http.Error(w, fmt.Sprintf("sandfleet: the egress policy %q refused this request: %s", c.box.Policy, verdict.Reason), http.StatusForbidden)
			return
		}
		ctx, cancel := context.WithCancel(c.ctx)
		defer cancel()
		defer context.AfterFunc(r.Context(), func() { time.AfterFunc(abandonAfter, cancel) })()
		w.Header()["Content-Type"] = nil // or net/http would guess one
		_ = http.NewResponseController(w).EnableFullDuplex()
		forward.ServeHTTP(w, r.WithContext(ctx))
	}
	server := http.Server{
		Handler: http.HandlerFunc(handler), ErrorLog: quiet,
		ReadHeaderTimeout: greetingTimeout, MaxHeaderBytes: maxHeaderBytes, DisableGeneralOptionsHandler: true,
	}
	conn := &replayed{Conn: c.client, reader: io.MultiReader(bytes.NewReader(sent), c.client), closed: make(chan struct{})}
	_ = server.Serve(&soleListener{conn: conn})
}

// requestName returns the name that the server will go by, if that is certain.
// An opaque target such as "x:http://other/" is written out without its scheme,
// and servers prefer a target's host to the header.
func requestName(r *http.Request) (string, bool) {
	host, port, _ := strings.Cut(r.Host, ":")
	if r.Method == http.MethodConnect || r.URL.Opaque != "" || strings.Trim(port, "0123456789") != "" {
		return "", false
	}
	return policy.CleanName(host)
}

// rewrite keeps the request as the client made it. The URL's host is only the
// transport's key, so all of a session's requests share one connection.
func (c *session) rewrite(r *httputil.ProxyRequest) {
	r.Out.URL.Scheme, r.Out.URL.Host, r.Out.URL.RawQuery = "http", c.target.String(), r.In.URL.RawQuery
	// After any other upgrade, such as to HTTP/2, requests could name hosts unseen.
	if !strings.EqualFold(r.Out.Header.Get("Upgrade"), "websocket") {
		r.Out.Header.Del("Upgrade")
		r.Out.Header.Del("Connection")
	}
}

// replayed is a connection whose first bytes were read already.
type replayed struct {
	net.Conn
	reader io.Reader
	once   sync.Once
	closed chan struct{}
}

func (c *replayed) Read(p []byte) (int, error) { return c.reader.Read(p) }

func (c *replayed) Close() error {
	defer c.once.Do(func() { close(c.closed) })
	return c.Conn.Close()
}

// soleListener yields one connection, and ends when that is closed.
type soleListener struct {
	conn  *replayed
	taken bool
}

func (l *soleListener) Accept() (net.Conn, error) {
	if l.taken {
		<-l.conn.closed
		return nil, net.ErrClosed
	}
	l.taken = true
	return l.conn, nil
}

func (l *soleListener) Close() error   { return nil }
func (l *soleListener) Addr() net.Addr { return l.conn.LocalAddr() }
