//go:build linux

package service

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/egress/relay"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/policy"
)

// A service that stops hands its open connections to the next one. It sends
// them into a Unix socket, and systemd keeps that socket over the restart. If
// no service follows, systemd closes the socket, which resets them all.
const (
	handoverFormat = 1
	// perMessage keeps within the 253 descriptors that a message may carry.
	perMessage = 100
	// pauseTimeout is how long slow receivers have to take what was read for them.
	pauseTimeout = 3 * time.Second
)

// handoverMessage comes with two descriptors for each session: its client's, then its server's.
type handoverMessage struct {
	Format   int             `json:"format"`
	Sessions []pausedSession `json:"sessions"`
}

type pausedSession struct {
	Index       int            `json:"index"`
	Target      netip.AddrPort `json:"target"`
	Name        string         `json:"name,omitempty"`
	Unnamed     bool           `json:"unnamed,omitempty"`
	HTTP        bool           `json:"http,omitempty"`
	MidResponse bool           `json:"mid_response,omitempty"`

	sockets []int
}

// Busy reports whether stopping now would cut a connection.
func (s *Service) Busy() bool {
	return slices.ContainsFunc(s.allSessions(), func(c *session) bool { return c.pair.Load() == nil || !c.pair.Load().CanPause() })
}

func (c *session) keepPaused(server *net.TCPConn, pair *relay.Pair) {
	flow := c.flow.Load()
	paused := pausedSession{Index: c.box.Index, Target: c.target, Name: flow.Name, Unnamed: flow.Unnamed}
	paused.HTTP, paused.MidResponse = pair.HTTPState()
	for _, conn := range []*net.TCPConn{c.client, server} {
		raw, err := conn.SyscallConn()
		if err != nil {
			return
		}
		_ = raw.Control(func(fd uintptr) {
			if copied, err := unix.Dup(int(fd)); err == nil {
				paused.sockets = append(paused.sockets, copied)
			}
		})
	}
	if len(paused.sockets) == 2 {
		c.Service.mu.Lock()
		defer c.Service.mu.Unlock()
		c.paused = append(c.paused, paused)
	}
}

// pauseSessions cuts the sessions that cannot be paused in time.
func (s *Service) pauseSessions() []pausedSession {
	for deadline := time.Now().Add(pauseTimeout); time.Now().Before(deadline); time.Sleep(5 * time.Millisecond) {
		relaying := false
		for _, c := range s.allSessions() {
			if pair := c.pair.Load(); pair != nil {
				if relaying = true; pair.CanPause() {
					pair.Pause()
				}
			}
		}
		if !relaying {
			break
		}
	}
	for _, c := range s.allSessions() {
		c.cut()
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.paused
}

// handOver passes the socket that holds the open connections to Config.Keep.
func (s *Service) handOver() error {
	paused := s.pauseSessions()
	if len(paused) == 0 {
		return nil
	}
	ends, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_DGRAM|unix.SOCK_NONBLOCK, 0)
	if err != nil {
		return err
	}
	_ = unix.SetsockoptInt(ends[0], unix.SOL_SOCKET, unix.SO_SNDBUFFORCE, 256<<20) // the default holds about a thousand
	for sessions := range slices.Chunk(paused, perMessage) {
		var sockets []int
		for _, session := range sessions {
			sockets = append(sockets, session.sockets...)
		}
		message, _ := json.Marshal(handoverMessage{handoverFormat, sessions}) // it holds nothing that can fail
		err = errors.Join(err, unix.Sendmsg(ends[0], message, unix.UnixRights(sockets...), nil, 0))
	}
	if err = errors.Join(err, s.config.Keep(ends[1])); err != nil {
		return fmt.Errorf("hand open connections over: %w", err)
	}
	return nil
}

// takeOver resumes the sessions that an earlier service left in a socket.
func (s *Service) takeOver(socket *os.File) {
	defer socket.Close()
	data, control := make([]byte, 64<<10), make([]byte, unix.CmsgSpace(2*perMessage*4))
	for {
		n, controlBytes, _, _, err := unix.Recvmsg(int(socket.Fd()), data, control, unix.MSG_DONTWAIT|unix.MSG_CMSG_CLOEXEC)
		if err != nil {
			return
		}
		conns := receivedConnections(control[:controlBytes])
		var message handoverMessage
		if json.Unmarshal(data[:n], &message) == nil && message.Format == handoverFormat && len(conns) == 2*len(message.Sessions) {
			for i, paused := range message.Sessions {
				s.resume(paused, conns[2*i], conns[2*i+1])
			}
			continue
		}
		for _, conn := range conns {
			relay.Reset(conn)
		}
	}
}

func receivedConnections(control []byte) (conns []*net.TCPConn) {
	messages, _ := unix.ParseSocketControlMessage(control)
	for _, message := range messages {
		sockets, _ := unix.ParseUnixRights(&message)
		for _, socket := range sockets {
			file := os.NewFile(uintptr(socket), "")
			conn, _ := net.FileConn(file)
			if tcp, ok := conn.(*net.TCPConn); ok {
				conns = append(conns, tcp)
			}
			_ = file.Close()
		}
	}
	return conns
}

// resume judges a session again, since the rules may have changed meanwhile.
func (s *Service) resume(paused pausedSession, client, server *net.TCPConn) {
	c := &session{Service: s, box: s.sandboxOn(paused.Index), target: paused.Target, client: client}
	c.expected = policy.Flow{Name: paused.Name, Unnamed: paused.Unnamed, Addr: paused.Target.Addr(), Port: paused.Target.Port()}
	c.flow.Store(&c.expected)
	c.ctx, c.cancel = context.WithCancel(context.Background())
	if c.box == nil || !c.mayGoOn().Allowed || !c.box.enter(c) {
		c.cut()
		relay.Reset(server)
		return
	}
	var requests *relay.HTTP
	if paused.HTTP {
		requests = relay.NewHTTP(client, nil, &c.box.greetings, c.admitHost)
		requests.MidResponse = paused.MidResponse
	}
	go func() {
		defer c.end()
		c.relay(server, relay.ResumePair(client, server, requests))
	}()
}
