// Package sshserver is an SSH server inside the test process, for what the
// lab cannot provide: a thousand hosts, and hosts that break the protocols.
package sshserver

import (
	"crypto/ed25519"
	"crypto/rand"
	"encoding/pem"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"golang.org/x/crypto/ssh"
)

// Session is a command that the provider has started.
type Session struct {
	ssh.Channel
	Command string
}

// Server listens on loopback and lets any key log in.
type Server struct {
	Port    int
	HostKey string
	// Logins and Sessions count what the server has seen.
	Logins, Sessions atomic.Int32

	config  *ssh.ServerConfig
	run     func(Session)
	silence atomic.Bool
}

// NewKey returns a fresh key, also in OpenSSH's PEM form.
func NewKey(t testing.TB) (ssh.Signer, string) {
	t.Helper()
	_, private, err := ed25519.GenerateKey(rand.Reader)
	if err != nil {
		t.Fatal(err)
	}
	signer, err := ssh.NewSignerFromKey(private)
	if err != nil {
		t.Fatal(err)
	}
	block, err := ssh.MarshalPrivateKey(private, "")
	if err != nil {
		t.Fatal(err)
	}
	return signer, string(pem.EncodeToMemory(block))
}

// Start serves until the test ends, calling run for every command.
func Start(t testing.TB, run func(Session)) *Server {
	t.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = listener.Close() })
	key, _ := NewKey(t)
	s := &Server{
		Port:    listener.Addr().(*net.TCPAddr).Port,
		HostKey: strings.TrimSpace(string(ssh.MarshalAuthorizedKey(key.PublicKey()))),
		config:  &ssh.ServerConfig{PublicKeyCallback: func(ssh.ConnMetadata, ssh.PublicKey) (*ssh.Permissions, error) { return nil, nil }},
		run:     run,
	}
	s.config.AddHostKey(key)
	go func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			go s.serve(conn)
		}
	}()
	return s
}

// Silence makes the server accept connections and send nothing, from now on.
func (s *Server) Silence() { s.silence.Store(true) }

type silenceable struct {
	net.Conn
	server *Server
}

func (c silenceable) Write(p []byte) (int, error) {
	if c.server.silence.Load() {
		return len(p), nil
	}
	return c.Conn.Write(p)
}

func (s *Server) serve(socket net.Conn) {
	defer socket.Close()
	_, channels, requests, err := ssh.NewServerConn(silenceable{socket, s}, s.config)
	if err != nil {
		return
	}
	s.Logins.Add(1)
	go ssh.DiscardRequests(requests)
	for offer := range channels {
		if channel, requests, err := offer.Accept(); err == nil {
			go s.session(channel, requests)
		}
	}
}

func (s *Server) session(channel ssh.Channel, requests <-chan *ssh.Request) {
	for request := range requests {
		var exec struct{ Command string }
		ok := request.Type == "exec" && ssh.Unmarshal(request.Payload, &exec) == nil
		if request.Reply(ok, nil) == nil && ok {
			s.Sessions.Add(1)
			go func() {
				defer channel.Close()
				s.run(Session{channel, exec.Command})
			}()
		}
	}
}

// Marker starts every line of the provider's scripts.
func (s Session) Marker() string { return s.Command[strings.LastIndex(s.Command, " ")+1:] }

// Say prints a line as the provider's scripts do.
func (s Session) Say(word string) { fmt.Fprintln(s, s.Marker(), word) }

// Serve plays the start script, and then an agent with that handler.
func (s Session) Serve(handler http.Handler) {
	s.Say("ready")
	near, far := net.Pipe()
	go func() { _, _ = io.Copy(s, far) }()
	server := &http.Server{Handler: handler, Protocols: new(http.Protocols)} //nolint:gosec // serves one test connection
	server.Protocols.SetUnencryptedHTTP2(true)
	defer server.Close()
	listener := &oneConnection{pending: make(chan net.Conn, 1), addr: near.LocalAddr()}
	listener.pending <- near
	go func() { _ = server.Serve(listener) }()
	_, _ = io.Copy(far, s)
	_ = far.Close()
}

type oneConnection struct {
	pending chan net.Conn
	addr    net.Addr
	once    sync.Once
}

func (l *oneConnection) Accept() (net.Conn, error) {
	if conn, ok := <-l.pending; ok {
		return conn, nil
	}
	return nil, net.ErrClosed
}

func (l *oneConnection) Close() error {
	l.once.Do(func() { close(l.pending) })
	return nil
}

func (l *oneConnection) Addr() net.Addr { return l.addr }
