//go:build linux

package cluster

import (
	"bytes"
	"context"
	"encoding/json"
	"io"
	"log"
	"net/http"
	"net/http/httputil"
	"sync"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/api/guard"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/apicert"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/sandbox/control"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/spec"
)

// forwardedHeader marks a client's request that a peer has passed on, as opposed to
// the peer's own calls. It counts only on a connection from a peer.
const forwardedHeader = "Sandfleet-Forwarded"

// smallBody is the largest request that shares a connection with others.
const smallBody = 16 << 10

type forwardedKey struct{}

// Forwarded says that a request has already made its hop.
func Forwarded(r *http.Request) bool { return r.Context().Value(forwardedKey{}) != nil }

// Handler serves the peers' calls, and gives clients' requests to edge, whether
// they come directly or through a peer.
func (n *Node) Handler(edge http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		forwarded := r.Header.Get(forwardedHeader) != ""
		r.Header.Del(forwardedHeader)
		v := n.view.Load()
		switch {
		case r.TLS.ServerName != apicert.PeerName:
			edge.ServeHTTP(w, r)
		case !apicert.IsPeer(r.TLS, v.api.Peers): // it has left the pool since it connected
			panic(http.ErrAbortHandler)
		case forwarded:
			edge.ServeHTTP(w, r.WithContext(context.WithValue(r.Context(), forwardedKey{}, true)))
		case r.URL.Path == spec.APIStatusPath:
			_ = json.NewEncoder(w).Encode(spec.APIStatus{Hash: v.hash})
		case r.URL.Path == callPath:
			reply, err := n.serveCall(r)
			if err != nil {
				reply = control.Reply{Result: control.ResultOf(err)}
			}
			_ = json.NewEncoder(w).Encode(reply)
		default:
			http.NotFound(w, r)
		}
	})
}

// serveCall refuses a field that it does not know. During an upgrade the peer may
// be newer, and the field may restrict the sandbox.
func (n *Node) serveCall(r *http.Request) (control.Reply, error) {
	var call Call
	decoder := json.NewDecoder(io.LimitReader(r.Body, control.MaxMessage))
	decoder.DisallowUnknownFields()
	if err := decoder.Decode(&call); err != nil {
		return control.Reply{}, control.Endf(control.Refused, "the host is waiting for an upgrade: %v", err).Because(control.ReasonTooOld)
	}
	if call.Request.Auth == nil {
		return control.Reply{}, control.Endf(control.Denied, "the call has no key").Because(control.ReasonBadKey)
	}
	return n.daemon(r.Context(), call)
}

// Forward passes a request on to the host that an ID names. It returns false if
// that is this host. After an error nothing has been written to w. bulk is for a
// request whose answer may be large.
func (n *Node) Forward(w http.ResponseWriter, r *http.Request, id string, bulk bool) (bool, error) {
	v := n.view.Load()
	h, err := v.owner(id)
	switch {
	case err != nil || h == v.self:
		return false, err
	case Forwarded(r):
		return false, NotFound()
	}
	if err := h.reach(r.Context()); err != nil {
		return false, err
	}
	proxy := NewProxy(h.bulk, LargeBuffers)
	if !bulk && r.ContentLength >= 0 && r.ContentLength <= smallBody {
		// Over HTTP/2 the proxy cannot end an answer while it waits for the request's body,
		// and a client that sees a refusal stops sending that. So the body is read first.
		body, err := guard.ReadSmallBody(w, r)
		if err != nil {
			return false, control.Endf(control.Failed, "read the request: %v", err).Because(control.ReasonInvalid)
		}
		r.Body, proxy = io.NopCloser(bytes.NewReader(body)), NewProxy(h.calls, smallBuffers)
	}
	proxy.Rewrite = func(p *httputil.ProxyRequest) {
		p.Out.URL.Scheme, p.Out.URL.Host, p.Out.URL.RawQuery = "https", h.endpoint, p.In.URL.RawQuery
		p.Out.Header.Set(forwardedHeader, "1")
	}
	proxy.ModifyResponse = func(*http.Response) error { return h.note(nil) }
	// The client's own body may be what failed, so this does not mark the peer as down.
	proxy.ErrorHandler = func(http.ResponseWriter, *http.Request, error) { err = h.unreachable() }
	proxy.ServeHTTP(w, r)
	return true, err
}

// NewProxy returns a proxy that logs nothing: its errors quote URLs, which may
// hold tokens, and text that a workload sent.
func NewProxy(transport http.RoundTripper, buffers httputil.BufferPool) *httputil.ReverseProxy {
	return &httputil.ReverseProxy{Transport: transport, BufferPool: buffers, FlushInterval: -1, ErrorLog: silent}
}

var silent = log.New(io.Discard, "", 0)

// A proxied request holds its buffer until it ends, and most streams are idle.
var (
	smallBuffers httputil.BufferPool = &buffers{size: 8 << 10}
	// LargeBuffers are for files and ports.
	LargeBuffers httputil.BufferPool = &buffers{size: 32 << 10}
)

type buffers struct {
	size int
	pool sync.Pool
}

func (b *buffers) Get() []byte {
	if buffer, ok := b.pool.Get().(*[]byte); ok {
		return *buffer
	}
	return make([]byte, b.size)
}

func (b *buffers) Put(buffer []byte) { b.pool.Put(&buffer) }
