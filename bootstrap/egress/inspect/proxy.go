//go:build linux

// Package inspect is the proxy that decrypts connections to the names in a
// policy's requests, judges each request, and adds credentials.
//
// It runs in a process of its own, which holds the keys and cannot open a network
// socket. The gateway's service hands it a sandbox's connection, and connects to
// the server for it, so it reaches only the address and port that the service
// admitted. crypto/tls and net/http parse everything that either side sends.
package inspect

import (
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"log"
	"maps"
	"net"
	"net/http"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/policy"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/spec"
)

// Config is all that the proxy knows about its host. It holds secrets.
type Config struct {
	Policies    map[string]spec.EgressPolicy `json:"policies"`
	Credentials map[string]Secret            `json:"credentials"`
	// Key is that of the host's Authority.
	Key []byte `json:"key"`
	// CACertificates is PEM. Servers are verified with it and with the host's roots.
	CACertificates string `json:"ca_certificates"`
}

// Secret is a credential with its value, which is empty if each sandbox brings its own.
type Secret struct {
	spec.Credential
	Value string `json:"value,omitempty"`
}

// settings is a Config that is ready for use. It is replaced whole.
type settings struct {
	hash        string
	policies    map[string]*policy.Policy
	credentials map[string]Secret
	authority   *Authority
	roots       *x509.CertPool
}

// Proxy serves every sandbox of a host.
type Proxy struct {
	// Brought returns the names, without values, of what a sandbox has brought of
	// its own. It is asked about a sandbox that has no lease.
	Brought func(sandbox string) (spec.OwnCredentials, error)
	// Program identifies the running executable in a Status.
	Program string

	settings atomic.Pointer[settings]
	budget   budget
	clients  chan net.Conn

	mu        sync.Mutex
	exchanges map[*exchange]struct{}
	leases    map[string]*spec.OwnCredentials
}

// quiet keeps what sandboxes and servers send out of the host's journal.
var quiet = log.New(io.Discard, "", 0)

// Configure puts a Config in force, and cancels the requests under way that it
// does not allow as they were sent. If it fails, every request is refused.
func (p *Proxy) Configure(config Config) error {
	next, err := compile(config)
	if err != nil {
		next = &settings{}
	}
	p.settings.Store(next)
	for _, x := range p.underWay() {
		x.judgeAgain()
	}
	return err
}

func compile(config Config) (*settings, error) {
	s := &settings{hash: spec.Hash(config), policies: map[string]*policy.Policy{}, credentials: config.Credentials}
	var err error
	for name, text := range config.Policies {
		if s.policies[name], err = policy.Compile(text); err != nil {
			return nil, fmt.Errorf("read the policy %q: %w", name, err)
		}
	}
	if s.roots, err = x509.SystemCertPool(); err != nil {
		s.roots = x509.NewCertPool()
	}
	s.roots.AppendCertsFromPEM([]byte(config.CACertificates))
	s.authority, err = OpenAuthority(config.Key)
	return s, err
}

func (p *Proxy) underWay() []*exchange {
	p.mu.Lock()
	defer p.mu.Unlock()
	return slices.Collect(maps.Keys(p.exchanges))
}

// Idle reports whether no request is under way.
func (p *Proxy) Idle() bool { return len(p.underWay()) == 0 }

// Serve takes connections from Hand on handovers, and calls from a Control on
// control, until one of them is closed. Configure comes first.
func (p *Proxy) Serve(handovers, control *net.UnixListener) error {
	p.mu.Lock()
	p.exchanges, p.leases = map[*exchange]struct{}{}, map[string]*spec.OwnCredentials{}
	p.mu.Unlock()
	p.clients = make(chan net.Conn)
	server := &http.Server{
		Handler: http.HandlerFunc(p.serveRequest), ErrorLog: quiet, DisableGeneralOptionsHandler: true,
		ReadHeaderTimeout: greetingTimeout, IdleTimeout: idleTimeout, MaxHeaderBytes: maxRequestHeader,
		ConnContext: withSession,
		HTTP2: &http.HTTP2Config{
			MaxConcurrentStreams: maxStreams, MaxReadFrameSize: maxFrame,
			MaxReceiveBufferPerConnection: http2Window, MaxReceiveBufferPerStream: http2Window,
		},
	}
	ended := make(chan error, 3)
	stop := make(chan struct{})
	go func() { ended <- server.Serve(&queue{p.clients, stop, handovers.Addr()}) }()
	go func() { ended <- accept(handovers, p.serveHandover) }()
	go func() { ended <- accept(control, p.serveControl) }()
	err := <-ended
	close(stop)
	return errors.Join(err, server.Close())
}

func accept(listener *net.UnixListener, serve func(*link)) error {
	for {
		conn, err := listener.AcceptUnix()
		if errors.Is(err, net.ErrClosed) {
			return err
		} else if err != nil {
			time.Sleep(10 * time.Millisecond) // out of descriptors, for now
			continue
		}
		go func() {
			l := newLink(conn)
			defer l.Close()
			serve(l)
		}()
	}
}

// queue is a listener for connections that were accepted elsewhere.
type queue struct {
	conns <-chan net.Conn
	stop  <-chan struct{}
	addr  net.Addr
}

func (q *queue) Accept() (net.Conn, error) {
	select {
	case conn := <-q.conns:
		return conn, nil
	case <-q.stop:
		return nil, net.ErrClosed
	}
}

func (q *queue) Close() error   { return nil }
func (q *queue) Addr() net.Addr { return q.addr }
