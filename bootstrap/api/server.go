//go:build linux

// Package api is the process that serves the network API. It joins the parts: TLS
// and the bounds of package guard, the pool of package cluster, and a client's
// protocol, of which e2b is the only one so far.
//
// The process has no authority of its own. It runs as a user that the daemon does
// not know, and passes on each caller's key or token.
package api

import (
	"crypto/tls"
	"io"
	"log"
	"net"
	"net/http"
	"sync/atomic"
	"time"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/api/cluster"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/api/e2b"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/api/guard"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/apicert"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/spec"
)

const (
	// headerTimeout also bounds the TLS handshake.
	headerTimeout = 10 * time.Second
	// idleTimeout is above that of the SDKs' pools, so a client never uses a connection as it closes.
	idleTimeout = 6 * time.Minute
)

// A Server is one host's API.
type Server struct {
	Node *cluster.Node
	Edge *e2b.Server
	HTTP *http.Server
	tls  atomic.Pointer[tlsConfigs]
}

type tlsConfigs struct{ clients, peers *tls.Config }

// New returns a server, which must be configured before it serves.
func New(daemon cluster.Daemon, guests e2b.Guests) *Server {
	s := &Server{Node: cluster.New(daemon)}
	s.Edge = e2b.New(s.Node, guests)
	s.HTTP = &http.Server{
		Handler: s.Node.Handler(s.Edge), ReadHeaderTimeout: headerTimeout, IdleTimeout: idleTimeout, MaxHeaderBytes: guard.MaxHeaderBytes,
		// Anyone can cause these errors, so logging them would let anyone fill the journal.
		ErrorLog: log.New(io.Discard, "", 0),
		HTTP2: &http.HTTP2Config{
			MaxConcurrentStreams: guard.MaxRequestsPerSandbox, MaxReadFrameSize: 64 << 10,
			MaxReceiveBufferPerStream: 1 << 20, MaxReceiveBufferPerConnection: 3 << 20,
			SendPingTimeout: time.Minute, PingTimeout: guard.StallTimeout, WriteByteTimeout: guard.StallTimeout,
		},
		TLSConfig: &tls.Config{GetConfigForClient: func(hello *tls.ClientHelloInfo) (*tls.Config, error) {
			if hello.ServerName == apicert.PeerName {
				return s.tls.Load().peers, nil
			}
			return s.tls.Load().clients, nil
		}},
	}
	return s
}

// Configure takes new peers and certificates, and disturbs no request.
func (s *Server) Configure(config spec.APIConfig) error {
	identity, err := apicert.Load(config.HostKey)
	if err != nil {
		return err
	}
	self, err := identity.Among(config.Peers)
	if err != nil {
		return err
	}
	configs := &tlsConfigs{clients: &tls.Config{MinVersion: tls.VersionTLS12}, peers: identity.PeerServer(config.Peers)}
	if config.Certificate == "" {
		renewing := identity.Renewing(apicert.Scope{Domain: config.Domain, Address: self.Address})
		configs.clients.GetCertificate = func(*tls.ClientHelloInfo) (*tls.Certificate, error) { return renewing(time.Now()) }
	} else {
		given, err := tls.X509KeyPair([]byte(config.Certificate), []byte(config.PrivateKey))
		if err != nil {
			return err
		}
		configs.clients.Certificates = []tls.Certificate{given}
	}
	protocols := []string{"h2", "http/1.1"}
	configs.clients.NextProtos, configs.peers.NextProtos = protocols, protocols
	s.tls.Store(configs)
	return s.Node.Configure(config.API, identity)
}

// Serve serves until the HTTP server is shut down.
func (s *Server) Serve(listener net.Listener) error {
	return s.HTTP.ServeTLS(guard.Listener(listener, guard.MaxConnections), "", "")
}
