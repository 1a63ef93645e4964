//go:build linux

package inspect

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/http/httputil"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/policy"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/spec"
)

// exchange is one request and its response.
type exchange struct {
	*session
	request policy.Request
	// mu orders judgeAgain with the exchange's start and end.
	mu     sync.Mutex
	permit permit
	// cut is nil once the exchange has ended.
	cut func()
}

func (p *Proxy) serveRequest(w http.ResponseWriter, r *http.Request) {
	s, _ := r.Context().Value(sessionKey{}).(*session)
	cost := requestCost
	if s.http2 {
		cost = http2RequestCost
	}
	if !s.reserve(cost) {
		if s.http2 {
			panic(http.ErrAbortHandler) // an answer that the client does not read would hold memory
		}
		w.Header().Set("Retry-After", "1")
		s.fail(w, http.StatusServiceUnavailable, overBudget.Reason)
		return
	}
	defer p.budget.release(s.Sandbox, cost)

	ctx, cancel := context.WithCancel(r.Context())
	defer cancel()
	path, _, _ := strings.Cut(r.RequestURI, "?")
	x := &exchange{session: s, request: policy.Request{Method: r.Method, Path: path, Plain: s.plain}}
	x.cut = func() {
		if cancel(); !s.http2 {
			s.abort()
			return
		}
		// A transport that waits for the client's body does not see its context end.
		control, past := http.NewResponseController(w), time.Unix(1, 0)
		_, _ = control.SetWriteDeadline(past), control.SetReadDeadline(past)
	}
	current := x.begin(r)
	defer x.end()
	if s.log(x.request, x.permit.Verdict); !x.permit.Allowed {
		s.fail(w, http.StatusForbidden, fmt.Sprintf("the egress policy %q refused this request: %s", s.Policy, x.permit.Reason))
		return
	}
	x.forward(w, r.WithContext(ctx), s.upstream(current.roots))
}

// begin registers the exchange before it is judged, so that settings which change
// meanwhile are applied either here or by judgeAgain.
func (x *exchange) begin(r *http.Request) *settings {
	x.mu.Lock()
	defer x.mu.Unlock()
	x.proxy.mu.Lock()
	x.proxy.exchanges[x] = struct{}{}
	x.proxy.mu.Unlock()
	current := x.proxy.settings.Load()
	if how := x.disguise(r); how != "" {
		x.permit.Verdict = refusal("%s", how)
	} else {
		x.permit = x.judge(current, x.request)
	}
	return current
}

func (x *exchange) end() {
	x.mu.Lock()
	defer x.mu.Unlock()
	x.cut = nil
	x.proxy.mu.Lock()
	defer x.proxy.mu.Unlock()
	delete(x.proxy.exchanges, x)
}

// judgeAgain cuts the exchange if the current settings refuse it, or no longer give it its
// credential. A request goes on if only the credential's value has been rotated.
func (x *exchange) judgeAgain() {
	x.mu.Lock()
	defer x.mu.Unlock()
	was, now := x.permit.Verdict, x.judge(x.proxy.settings.Load(), x.request).Verdict
	if now.Allowed && was.Credential != "" && now.Credential != was.Credential {
		now = refusal("the request no longer gets the credential %q", was.Credential)
	}
	if x.cut != nil && was.Allowed && !now.Allowed {
		x.cut()
		now.Reason = "cut by a change of policy: " + now.Reason
		go x.log(x.request, now) // a service that is stuck must not hold up the change
	}
}

// fail answers in the server's place.
func (s *session) fail(w http.ResponseWriter, status int, reason string) {
	if !s.http2 {
		w.Header().Set("Connection", "close")
	}
	http.Error(w, "sandfleet: "+reason, status)
}

// flushDelay is the longest that part of a body of known length waits. Other
// bodies are flushed at every write.
const flushDelay = 2 * time.Millisecond

func (x *exchange) forward(w http.ResponseWriter, r *http.Request, transport http.RoundTripper) {
	proxy := &httputil.ReverseProxy{Rewrite: x.rewrite, Transport: transport, ErrorLog: quiet, BufferPool: &buffers, ErrorHandler: x.serverFailed}
	proxy.ModifyResponse = func(response *http.Response) error {
		// gRPC's errors have no body, and must end with their header.
		if response.ContentLength > 0 {
			proxy.FlushInterval = flushDelay
		}
		response.Header.Del("Alt-Svc")
		return x.permit.secrets.blankResponse(response)
	}
	_ = http.NewResponseController(w).EnableFullDuplex() // HTTP/2 always is
	whole := false
	defer func() {
		// Without chunks or a length, only a reset tells a client that a body was cut.
		if !whole && !r.ProtoAtLeast(1, 1) {
			x.abort()
		}
	}()
	proxy.ServeHTTP(headerBlanker{w, x.permit.secrets}, r)
	x.permit.secrets.blankHeader(w.Header()) // by now it holds the trailers
	whole = true
}

func (x *exchange) serverFailed(w http.ResponseWriter, _ *http.Request, err error) {
	reason := x.permit.secrets.blankText(fmt.Sprintf("no usable answer from %s: %v", x.Flow.Name, err))
	if _, unverified := errors.AsType[*tls.CertificateVerificationError](err); unverified {
		reason += "; if its authority is private, add that to the pool's ca_certificates"
		x.log(x.request, refusal("%s", reason))
	}
	x.fail(w, http.StatusBadGateway, reason)
}

// keyHeaders are where common services look for a key. A server that prefers one
// of them to the credential's header would act for an account of the workload's choice.
var keyHeaders = []string{"Authorization", "X-Api-Key", "Api-Key", "Apikey", "X-Goog-Api-Key", "X-Auth-Token", "Private-Token", "Job-Token", "Deploy-Token", "X-Vault-Token"}

// rewrite builds the target from what was judged, and from nothing else but the query.
func (x *exchange) rewrite(r *httputil.ProxyRequest) {
	out, header := r.Out, r.Out.Header
	path, _ := policy.NormalPath(x.request.Path) // the verdict has checked it
	out.URL = &url.URL{
		Scheme: "https", Host: net.JoinHostPort(x.Flow.Name, strconv.Itoa(int(x.Flow.Port))),
		Opaque: path, RawQuery: r.In.URL.RawQuery, ForceQuery: r.In.URL.ForceQuery,
	}
	if x.plain {
		out.URL.Scheme = "http"
	}
	if out.Host = x.Flow.Name; strings.Contains(r.In.Host, ":") {
		out.Host = out.URL.Host
	}
	if out.Trailer = r.In.Trailer; len(out.Trailer) > 0 && out.ContentLength < 0 {
		// Otherwise the transport probes the body, whose end writes to this map, while it reads the map.
		out.TransferEncoding = []string{"chunked"}
	}
	for _, name := range []string{"X-Forwarded-For", "X-Forwarded-Proto"} {
		if values, ok := r.In.Header[name]; ok {
			header[name] = values
		}
	}
	// After any other upgrade, such as to HTTP/2, requests would pass unjudged.
	if !strings.EqualFold(header.Get("Upgrade"), "websocket") || out.Method != http.MethodGet || out.Body != nil {
		header.Del("Upgrade")
		header.Del("Connection")
	}
	// A server that expects no body would read it as the next request.
	out.Close = out.Body != nil && out.Method != http.MethodPost && out.Method != http.MethodPut && out.Method != http.MethodPatch
	if len(x.permit.secrets) > 0 {
		askForPlainText(header)
	}
	x.overwrite(header)
}

func (x *exchange) overwrite(header http.Header) {
	for field, values := range x.permit.fields {
		for name := range header {
			folded := spec.FoldHeader(name)
			if _, ours := x.permit.fields[name]; !ours && (folded == spec.FoldHeader(field) || slices.Contains(keyHeaders, folded)) {
				delete(header, name)
			}
		}
		header[field] = values
	}
}

const bufferSize = 32 << 10

var buffers bufferPool

type bufferPool struct{ pool sync.Pool }

func (p *bufferPool) Get() []byte {
	if buffer, ok := p.pool.Get().(*[bufferSize]byte); ok {
		return buffer[:]
	}
	return make([]byte, bufferSize)
}

func (p *bufferPool) Put(buffer []byte) { p.pool.Put((*[bufferSize]byte)(buffer)) }
