//go:build linux

package inspect

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"io"
	"net"
	"net/http"
	"sync"
	"sync/atomic"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/policy"
)

const tlsHandshake = 0x16

// session is one connection of a sandbox, to one name, address and port. It has
// connections to the server of its own, so that no two sandboxes share one.
type session struct {
	// Conn is the client's, which is TCP.
	net.Conn
	Handover
	proxy *Proxy
	link  *link
	plain bool
	http2 bool
	// ctx ends with the session.
	ctx    context.Context
	cancel context.CancelFunc
	// aborted says that the session must end with a reset.
	aborted atomic.Bool
	servers chan dialResult
	// dialing counts the dials under way, which outlive cancelled requests.
	dialing atomic.Int32

	mu        sync.Mutex
	transport *http.Transport
	// verifiedBy is the roots of transport.
	verifiedBy *x509.CertPool
}

type dialResult struct {
	conn *net.TCPConn
	err  error
}

type sessionKey struct{}

// withSession adds the session to a connection's context. It keeps the values that
// http.Server put there: without them, ReverseProxy ends a truncated response as if it were whole.
func withSession(ctx context.Context, conn net.Conn) context.Context {
	if secure, ok := conn.(*tls.Conn); ok {
		conn = secure.NetConn()
	}
	s, _ := conn.(*session)
	ctx, cancel := context.WithCancel(context.WithValue(ctx, sessionKey{}, s))
	context.AfterFunc(s.ctx, cancel)
	return ctx
}

func (p *Proxy) serveHandover(l *link) {
	s := &session{proxy: p, link: l, servers: make(chan dialResult)}
	if l.receive(&s.Handover) != nil || len(s.Sent) == 0 {
		return
	}
	client, err := l.takeConn()
	if err != nil {
		return
	}
	defer client.Close()
	s.Conn, s.plain = client, s.Sent[0] != tlsHandshake
	s.ctx, s.cancel = context.WithCancel(context.Background())
	defer s.cancel()
	go s.receiveServers()
	if s.serve() && !s.aborted.Load() {
		_ = l.send(call{Done: true}, nil)
	}
}

// serve returns when the session has ended. It is false if the session was refused.
func (s *session) serve() bool {
	if !s.reserve(connectionCost) {
		return false
	}
	defer s.proxy.budget.release(s.Sandbox, connectionCost)
	var conn net.Conn = s
	if !s.plain {
		secure, err := s.handshake()
		if errors.Is(err, io.EOF) {
			err = errors.New("the client hung up")
		}
		if err != nil {
			s.log(policy.Request{}, refusal("the TLS handshake failed, perhaps because the client does not trust this host's authority: %v", err))
			return true // a reset would overtake the alert
		}
		conn, s.http2 = secure, secure.ConnectionState().NegotiatedProtocol == "h2"
	}
	if s.http2 {
		if !s.reserve(http2ConnectionCost) {
			return false
		}
		defer s.proxy.budget.release(s.Sandbox, http2ConnectionCost)
	}
	select {
	case s.proxy.clients <- conn:
	case <-s.ctx.Done():
	}
	<-s.ctx.Done()
	return true
}

func (s *session) handshake() (*tls.Conn, error) {
	ctx, cancel := context.WithTimeout(s.ctx, greetingTimeout)
	defer cancel()
	secure := tls.Server(s, &tls.Config{
		NextProtos: []string{"h2", "http/1.1"}, SessionTicketsDisabled: true,
		GetCertificate: func(hello *tls.ClientHelloInfo) (*tls.Certificate, error) {
			current := s.proxy.settings.Load()
			name, _ := policy.CleanName(hello.ServerName)
			if rules := current.policies[s.Policy]; name != s.Flow.Name || rules == nil || !rules.Inspects(name) {
				return nil, errors.New("the name is not in the policy's requests")
			}
			return current.authority.serverCertificate(name)
		},
	})
	return secure, secure.HandshakeContext(ctx)
}

// Read starts with what the service has read already.
func (s *session) Read(p []byte) (int, error) {
	if len(s.Sent) == 0 {
		return s.Conn.Read(p)
	}
	n := copy(p, s.Sent)
	if s.Sent = s.Sent[n:]; len(s.Sent) == 0 {
		s.Sent = nil
	}
	return n, nil
}

// Close is how net/http says that it has finished with the client.
func (s *session) Close() error {
	s.cancel()
	return nil
}

// abort ends the session with a reset, and without the alert that ends TLS in
// good order. It does nothing to one that has ended.
func (s *session) abort() {
	if s.ctx.Err() != nil {
		return
	}
	s.aborted.Store(true)
	if client, ok := s.Conn.(*net.TCPConn); ok {
		_ = client.SetLinger(0)
	}
	_ = s.Conn.Close()
	s.cancel()
}

// receiveServers passes the service's answers to dial, and aborts the session when the service hangs up.
func (s *session) receiveServers() {
	defer s.abort()
	for {
		var answer dialed
		if s.link.receive(&answer) != nil {
			return
		}
		result := dialResult{err: errors.New(answer.Error)}
		if answer.Error == "" {
			if result.conn, result.err = s.link.takeConn(); result.err != nil {
				return
			}
		}
		select {
		case s.servers <- result:
		case <-s.ctx.Done():
			if result.conn != nil {
				_ = result.conn.Close()
			}
		}
	}
}

// dial takes the next answer, whichever call it is for: all are for one server.
func (s *session) dial(context.Context, string, string) (net.Conn, error) {
	defer s.dialing.Add(-1)
	if s.dialing.Add(1) > maxStreams {
		return nil, errors.New("too many connections to the server are being opened")
	}
	if err := s.link.send(call{Dial: true}, nil); err != nil {
		return nil, err
	}
	select {
	case result := <-s.servers:
		if result.err != nil {
			return nil, result.err
		}
		return &serverConn{result.conn, context.AfterFunc(s.ctx, func() { _ = result.conn.Close() })}, nil
	case <-s.ctx.Done():
		return nil, errCut
	}
}

// serverConn is closed with its session, if not before.
type serverConn struct {
	net.Conn
	forget func() bool
}

func (c *serverConn) Close() error {
	c.forget()
	return c.Conn.Close()
}

// upstream returns a transport that verifies the server with roots. It offers
// HTTP/2 only if the client chose it.
func (s *session) upstream(roots *x509.CertPool) *http.Transport {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.verifiedBy == roots {
		return s.transport
	}
	if s.transport != nil {
		s.transport.CloseIdleConnections()
	}
	s.verifiedBy, s.transport = roots, &http.Transport{
		DialContext: s.dial, TLSClientConfig: &tls.Config{ServerName: s.Flow.Name, RootCAs: roots}, ForceAttemptHTTP2: s.http2,
		TLSHandshakeTimeout: serverHandshakeTimeout, IdleConnTimeout: idleTimeout, ExpectContinueTimeout: continueTimeout,
		MaxIdleConnsPerHost: maxIdleServers, MaxResponseHeaderBytes: maxResponseHeader, DisableCompression: true,
		HTTP2: &http.HTTP2Config{MaxReceiveBufferPerStream: http2Window, MaxReadFrameSize: maxFrame},
	}
	return s.transport
}

// log may fail only with the link, which ends the session.
func (s *session) log(request policy.Request, verdict policy.Verdict) {
	if normal, err := policy.NormalPath(request.Path); err == nil {
		request.Path = normal
	}
	request.Method, request.Path = printable(request.Method, 32), printable(request.Path, maxLogged)
	verdict.Reason = printable(verdict.Reason, maxLogged)
	_ = s.link.send(call{Log: &Event{request, verdict}}, nil)
}
