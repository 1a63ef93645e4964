//go:build linux

package lab

import (
	"crypto/rand"
	"crypto/tls"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/vishvananda/netlink"
)

// A Server is a machine in the outside world. It listens on nothing until one
// of HTTP, HTTPS, TCP and UDP is called, and logs all that reaches it.
type Server struct {
	Name     string // the first of its names
	Address  string
	Address6 string
	CA       *CA // signs its certificate; replace it before calling HTTPS

	names     []string
	addresses []string
	mu        sync.Mutex
	visits    []Visit
}

// A Visit is a connection, a datagram or an HTTP request that a server received.
type Visit struct {
	Protocol string // "tcp" for every connection, "udp", or "http" for every request
	From     netip.Addr
	Port     int    // the server's
	Data     string // the datagram, or a request as "GET example.com/path"
}

// UniqueName returns a name under example.com that no other test uses.
func UniqueName(prefix string) string {
	return prefix + "-" + strings.ToLower(rand.Text()[:6]) + ".example.com"
}

// NewServer returns a server in 198.51.100.0/24 and 2001:db8:2::/64, with DNS
// records for its names.
func NewServer(t T, names ...string) *Server {
	t.Helper()
	Require(t)
	number := current.servers.take(t)
	return NewServerAt(t, []string{fmt.Sprintf("198.51.100.%d", number), fmt.Sprintf("2001:db8:2::%d", number)}, names...)
}

// NewServerAt is NewServer at addresses that the test picks: private ones, or
// those of 203.0.113.0/24, which the lab does not hand out.
func NewServerAt(t T, addresses []string, names ...string) *Server {
	t.Helper()
	s := &Server{CA: PublicCA(t), names: names, addresses: addresses}
	for _, text := range addresses {
		address, err := netip.ParseAddr(text)
		must(t, err)
		must(t, addOutsideAddress(address))
		t.Cleanup(func() { _ = netlink.AddrDel(loopback(), &netlink.Addr{IPNet: ipNet(single(address))}) })
		if address.Is4() {
			s.Address = text
		} else {
			s.Address6 = text
		}
	}
	for _, name := range slices.Backward(names) {
		current.dns.Set(t, name, addresses...)
		s.Name = name
	}
	return s
}

func loopback() netlink.Link {
	return &netlink.Device{LinkAttrs: netlink.LinkAttrs{Index: 1, Name: "lo"}}
}

func addOutsideAddress(address netip.Addr) error { return raise("lo", single(address)) }

// HTTP serves plain HTTP. A nil handler answers "hello from HOST\n".
func (s *Server) HTTP(t T, port int, handler http.Handler) {
	t.Helper()
	s.serveHTTP(t, port, handler, nil)
}

// HTTPS is HTTP with a certificate for the server's names and addresses.
func (s *Server) HTTPS(t T, port int, handler http.Handler) {
	t.Helper()
	certificates := []tls.Certificate{s.CA.Issue(t, slices.Concat(s.names, s.addresses)...)}
	s.serveHTTP(t, port, handler, &tls.Config{GetConfigForClient: func(hello *tls.ClientHelloInfo) (*tls.Config, error) {
		config := &tls.Config{Certificates: certificates}
		if len(hello.SignatureSchemes) == 0 {
			// This is busybox's wget. Go signs nothing for it, so the key exchange must need no signature.
			config.CipherSuites = []uint16{tls.TLS_RSA_WITH_AES_128_GCM_SHA256}
		}
		return config, nil
	}})
}

func (s *Server) serveHTTP(t T, port int, handler http.Handler, config *tls.Config) {
	t.Helper()
	if handler == nil {
		handler = http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { fmt.Fprintf(w, "hello from %s\n", r.Host) })
	}
	server := &http.Server{
		ErrorLog: log.New(io.Discard, "", 0),
		Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			s.record("http", r.RemoteAddr, port, r.Method+" "+r.Host+r.URL.Path)
			handler.ServeHTTP(w, r)
		}),
	}
	t.Cleanup(func() { _ = server.Close() })
	for _, listener := range s.listen(t, port) {
		if config != nil {
			listener = tls.NewListener(listener, config)
		}
		go func() { _ = server.Serve(listener) }()
	}
}

// TCP calls serve for each connection and then closes it. A nil serve echoes.
func (s *Server) TCP(t T, port int, serve func(net.Conn)) {
	t.Helper()
	if serve == nil {
		serve = func(conn net.Conn) { _, _ = io.Copy(conn, conn) }
	}
	for _, listener := range s.listen(t, port) {
		go func() {
			for {
				conn, err := listener.Accept()
				if err != nil {
					return
				}
				go func() {
					defer conn.Close()
					serve(conn)
				}()
			}
		}()
	}
}

// UDP echoes datagrams.
func (s *Server) UDP(t T, port int) {
	t.Helper()
	for _, address := range s.addresses {
		conn, err := net.ListenPacket("udp", net.JoinHostPort(address, strconv.Itoa(port)))
		must(t, err)
		t.Cleanup(func() { _ = conn.Close() })
		go func() {
			buffer := make([]byte, 1<<16)
			for {
				n, from, err := conn.ReadFrom(buffer)
				if err != nil {
					return
				}
				s.record("udp", from.String(), port, string(buffer[:n]))
				_, _ = conn.WriteTo(buffer[:n], from)
			}
		}()
	}
}

// Visits returns all that has reached the server so far.
func (s *Server) Visits() []Visit {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.visits)
}

// Requests returns the HTTP requests so far whose Data contains part.
func (s *Server) Requests(part string) []Visit {
	return slices.DeleteFunc(s.Visits(), func(v Visit) bool { return v.Protocol != "http" || !strings.Contains(v.Data, part) })
}

func (s *Server) record(protocol, from string, port int, data string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.visits = append(s.visits, Visit{protocol, addressOf(from).Addr(), port, data})
}

func (s *Server) listen(t T, port int) (listeners []net.Listener) {
	t.Helper()
	for _, address := range s.addresses {
		listener, err := net.Listen("tcp", net.JoinHostPort(address, strconv.Itoa(port)))
		must(t, err)
		t.Cleanup(func() { _ = listener.Close() })
		listeners = append(listeners, loggingListener{listener, s, port})
	}
	return listeners
}

type loggingListener struct {
	net.Listener
	server *Server
	port   int
}

func (l loggingListener) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	if err == nil {
		l.server.record("tcp", conn.RemoteAddr().String(), l.port, "")
	}
	return conn, err
}

func addressOf(peer string) netip.AddrPort {
	address, _ := netip.ParseAddrPort(peer)
	return address
}
