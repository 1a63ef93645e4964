//go:build linux

package service

import (
	"context"
	"encoding/binary"
	"errors"
	"net"
	"net/netip"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/egress/filter"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/egress/relay"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/spec"
)

// acceptTimeout is how long a client has to finish its handshake once its server has.
const acceptTimeout = 10 * time.Second

// serveHeld connects to the real server before a sandbox's connect returns.
// Nothing is sent to that server until the sandbox has named it.
func (s *Service) serveHeld() error {
	for {
		packets, err := s.queue.Read()
		if err != nil {
			return err
		}
		for _, held := range packets {
			s.handleHeld(held)
		}
	}
}

func (s *Service) handleHeld(held filter.Held) {
	box := s.sandboxOn(held.Index)
	if box == nil || !held.Opens {
		s.queue.Release(held, filter.Connected)
		return
	}
	switch repeated, connected := box.repeatOpening(held.From, held.To); {
	case connected:
		s.queue.Release(held, filter.Connected)
		return
	case repeated:
		s.queue.Drop(held)
		return
	}
	c := s.newSession(box, held.To)
	verdict := s.decide(box, c.expected)
	if verdict.Allowed && (!box.dialRate.Allow() || !box.enter(c)) {
		verdict = overCap
	}
	if !verdict.Allowed {
		c.cancel()
		s.recordFlow(box, c.expected, verdict)
		s.queue.Release(held, filter.ConnectionRefused)
		return
	}
	waiting := box.startOpening(held.From, held.To, c.cancel)
	go func() {
		defer c.end()
		server, err := c.connect(c.expected)
		if c.early = server; err != nil {
			box.stopOpening(waiting)
			verdict.Reason += ", but the connection failed: " + spec.Printable(err.Error())
			s.recordFlow(box, c.expected, verdict)
			s.failHeld(held, err)
			return
		}
		box.markConnected(waiting)
		s.queue.Release(held, filter.Connected)
		if client := box.awaitClient(c.ctx, waiting); client != nil {
			c.serve(client)
		}
	}()
}

// failHeld gives the sandbox the error that we got.
func (s *Service) failHeld(held filter.Held, err error) {
	switch {
	case errors.Is(err, unix.ETIMEDOUT), errors.Is(err, context.Canceled):
		s.queue.Drop(held) // a client that is still waiting tries again
	case errors.Is(err, unix.EHOSTUNREACH):
		s.queue.Release(held, filter.HostUnreachable)
	case errors.Is(err, unix.ENETUNREACH):
		s.queue.Release(held, filter.NetworkUnreachable)
	default:
		s.queue.Release(held, filter.ConnectionRefused)
	}
}

func (box *sandbox) awaitClient(ctx context.Context, waiting *opening) *net.TCPConn {
	select {
	case client := <-waiting.client:
		return client
	case <-ctx.Done():
	case <-time.After(acceptTimeout):
	}
	box.stopOpening(waiting)
	select {
	case client := <-waiting.client:
		return client
	default:
		return nil
	}
}

func (s *Service) serveProxy() error {
	return accept(s.proxy, func(conn net.Conn) {
		client, _ := conn.(*net.TCPConn)
		source, _ := conn.RemoteAddr().(*net.TCPAddr)
		target, err := originalDestination(client)
		box := s.sandboxAt(source)
		if err != nil || box == nil {
			relay.Reset(client)
			return
		}
		if box.finishOpening(netip.AddrPortFrom(source.AddrPort().Addr().Unmap(), source.AddrPort().Port()), target, client) {
			return
		}
		// The connection's first packet was not held.
		c := s.newSession(box, target)
		if !box.enter(c) {
			c.cancel()
			s.recordFlow(box, c.expected, overCap)
			relay.Reset(client)
			return
		}
		defer c.end()
		c.serve(client)
	})
}

// accept serves each connection in a goroutine of its own.
func accept(listener net.Listener, serve func(net.Conn)) error {
	for {
		conn, err := listener.Accept()
		if errors.Is(err, net.ErrClosed) {
			return err
		} else if err != nil {
			time.Sleep(10 * time.Millisecond) // out of descriptors, for now
			continue
		}
		go serve(conn)
	}
}

// originalDestination asks conntrack where a redirected connection was going.
func originalDestination(conn *net.TCPConn) (target netip.AddrPort, err error) {
	raw, err := conn.SyscallConn()
	if err != nil {
		return target, err
	}
	local, _ := conn.LocalAddr().(*net.TCPAddr)
	// x/sys has no getter for a socket address, so these borrow two whose
	// results are large enough to hold one.
	controlErr := raw.Control(func(fd uintptr) {
		if local.IP.To4() != nil {
			var v *unix.IPv6Mreq
			if v, err = unix.GetsockoptIPv6Mreq(int(fd), unix.SOL_IP, unix.SO_ORIGINAL_DST); err == nil {
				target = netip.AddrPortFrom(netip.AddrFrom4([4]byte(v.Multiaddr[4:])), binary.BigEndian.Uint16(v.Multiaddr[2:]))
			}
			return
		}
		var v *unix.IPv6MTUInfo
		if v, err = unix.GetsockoptIPv6MTUInfo(int(fd), unix.SOL_IPV6, unix.SO_ORIGINAL_DST); err == nil {
			port := binary.BigEndian.Uint16(binary.NativeEndian.AppendUint16(nil, v.Addr.Port))
			target = netip.AddrPortFrom(netip.AddrFrom16(v.Addr.Addr), port)
		}
	})
	return target, errors.Join(controlErr, err)
}
