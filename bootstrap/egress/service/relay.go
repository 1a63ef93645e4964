//go:build linux

package service

import (
	"encoding/binary"
	"errors"
	"io"
	"net"
	"net/netip"

	"golang.org/x/sys/unix"
)

// relay copies both ways until both have ended. It passes on a half-close as
// one, and any failure as a reset, so a cut transfer never looks complete.
func relay(a, b *net.TCPConn) {
	// Should this process die, the kernel resets both too.
	for _, conn := range []*net.TCPConn{a, b} {
		_ = conn.SetLinger(0)
		defer func() { _ = conn.SetLinger(-1) }()
	}
	done := make(chan struct{})
	pump := func(to, from *net.TCPConn) {
		if err := splice(to, from); err != nil {
			reset(to)
			reset(from)
		} else {
			_ = to.CloseWrite()
		}
	}
	go func() {
		defer close(done)
		pump(a, b)
	}()
	pump(b, a)
	<-done
}

// splice copies inside the kernel. A plain io.Copy does too, but holds a large
// pipe while it waits, and a few dozen idle connections would use up the pipe
// memory that an unprivileged user may have. So we wait first, and copy only
// what has come.
func splice(to, from *net.TCPConn) error {
	raw, err := from.SyscallConn()
	if err != nil {
		return err
	}
	for {
		var waiting int
		var readErr error
		err := raw.Read(func(fd uintptr) bool {
			if waiting, _ = unix.IoctlGetInt(int(fd), unix.SIOCINQ); waiting == 0 {
				waiting, _, readErr = unix.Recvfrom(int(fd), make([]byte, 1), unix.MSG_PEEK)
			}
			return waiting > 0 || !errors.Is(readErr, unix.EAGAIN)
		})
		if err == nil && waiting <= 0 {
			return readErr
		}
		if err == nil {
			_, err = io.CopyN(to, from, int64(waiting))
		}
		if err != nil {
			return err
		}
	}
}

func reset(conn *net.TCPConn) {
	_ = conn.SetLinger(0)
	_ = conn.Close()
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
