//go:build linux

package guest

import (
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"syscall"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/guest/wire"
)

// dial connects the host to a port on the loopback interface.
func dial(host call, port uint16) error {
	conn, err := dialLoopback(port)
	if err != nil {
		return err
	}
	defer conn.Close()
	_ = host.Answer(wire.Reply{}, nil)

	hungUp := make(chan struct{})
	go func() {
		defer close(hungUp)
		switch err := host.ReadInto(conn); {
		case err == nil:
			_ = conn.CloseWrite()
		case errors.Is(err, wire.ErrGone):
			_ = conn.Close()
		default: // the server has gone, but its answer may still be there to read
			return
		}
		_ = wire.Copy(io.Discard, host.stream)
		_ = conn.Close()
	}()
	if err := host.WriteFrom(wire.FrameStdout, conn); err != nil {
		return err
	}
	_ = host.Write(wire.FrameStdout, nil)
	<-hungUp
	return nil
}

// dialLoopback tries both families: a server on "localhost" may have either.
func dialLoopback(port uint16) (*net.TCPConn, error) {
	connect := func(address netip.Addr) (*net.TCPConn, error) {
		conn, err := net.DialTCP("tcp", nil, net.TCPAddrFromAddrPort(netip.AddrPortFrom(address, port)))
		if err == nil {
			_ = conn.SetKeepAlive(false) // a loopback peer cannot vanish, and the timer would wake an idle guest
		}
		return conn, err
	}
	conn, err := connect(netip.AddrFrom4([4]byte{127, 0, 0, 1}))
	if !errors.Is(err, syscall.ECONNREFUSED) {
		return conn, err
	}
	if conn, err = connect(netip.IPv6Loopback()); err != nil {
		return nil, &wire.Error{Code: wire.PortClosed, Message: fmt.Sprintf("nothing listens on port %d in the sandbox", port)}
	}
	return conn, nil
}
