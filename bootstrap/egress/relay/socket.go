//go:build linux

package relay

import (
	"errors"
	"io"
	"net"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

// drainTimeout is how long the last bytes before a reset have to reach their receiver.
const drainTimeout = 5 * time.Second

// Await waits until conn has bytes to read, and returns how many. At the end of
// the stream it returns io.EOF.
func Await(conn *net.TCPConn) (waiting int, err error) {
	raw, err := conn.SyscallConn()
	if err != nil {
		return 0, err
	}
	var peekErr error
	err = raw.Read(func(fd uintptr) bool {
		if waiting, _ = unix.IoctlGetInt(int(fd), unix.SIOCINQ); waiting == 0 {
			waiting, _, peekErr = unix.Recvfrom(int(fd), make([]byte, 1), unix.MSG_PEEK)
		}
		return waiting > 0 || !errors.Is(peekErr, unix.EAGAIN)
	})
	switch {
	case err != nil:
		return 0, err
	case waiting > 0:
		return waiting, nil
	case peekErr != nil:
		return 0, peekErr
	}
	return 0, io.EOF
}

// splice copies limit bytes inside the kernel, or returns io.EOF before that. A
// plain io.Copy also splices, but holds a large pipe while it waits, and a few
// dozen idle connections would use up the pipe memory that an unprivileged user
// may have. So splice waits first, and copies only what has come.
func splice(to, from *net.TCPConn, limit int64) error {
	for limit > 0 {
		waiting, err := Await(from)
		if err != nil {
			return err
		}
		copied, err := io.CopyN(to, from, min(int64(waiting), limit))
		if err != nil {
			return err
		}
		limit -= copied
	}
	return nil
}

// Reset aborts a connection, also for other processes that hold its socket.
func Reset(conn *net.TCPConn) {
	_ = conn.SetLinger(0)
	control(conn, func(fd int) {
		// Connecting to AF_UNSPEC disconnects, and x/sys has no address type for it.
		address := unix.RawSockaddr{Family: unix.AF_UNSPEC}
		_, _, _ = unix.Syscall(unix.SYS_CONNECT, uintptr(fd), uintptr(unsafe.Pointer(&address)), unsafe.Sizeof(address))
	})
	_ = conn.Close()
}

// resetAfterDrain lets what was written arrive first, as it did before the
// reset that is being passed on.
func resetAfterDrain(conn *net.TCPConn) {
	for deadline := time.Now().Add(drainTimeout); !isDead(conn) && time.Now().Before(deadline); time.Sleep(5 * time.Millisecond) {
		unacknowledged := 0
		control(conn, func(fd int) { unacknowledged, _ = unix.IoctlGetInt(fd, unix.SIOCOUTQ) })
		if unacknowledged == 0 {
			break
		}
	}
	Reset(conn)
}

// stateOf returns a connection's TCP state. ok is false if its descriptor is closed.
func stateOf(conn *net.TCPConn) (state uint8, ok bool) {
	control(conn, func(fd int) {
		if info, err := unix.GetsockoptTCPInfo(fd, unix.IPPROTO_TCP, unix.TCP_INFO); err == nil {
			state, ok = info.State, true
		}
	})
	return state, ok
}

// isDead reports whether a connection has ended in both directions.
func isDead(conn *net.TCPConn) bool {
	state, ok := stateOf(conn)
	return !ok || state == unix.BPF_TCP_CLOSE
}

// wasShut reports whether our sending side has been closed in order. It is right
// only if no read or write has taken the kernel's one report of a reset.
func wasShut(conn *net.TCPConn) (shut bool) {
	if state, ok := stateOf(conn); !ok || state == unix.BPF_TCP_ESTABLISHED || state == unix.BPF_TCP_CLOSE_WAIT {
		return false
	}
	control(conn, func(fd int) {
		// Asked for no events, poll tells of an error and leaves it in place.
		polled := []unix.PollFd{{Fd: int32(fd)}}
		_, _ = unix.Poll(polled, 0) // it is interrupted only if it has nothing to tell
		shut = polled[0].Revents&unix.POLLERR == 0
	})
	return shut
}

// control calls f with the connection's descriptor, unless that is closed.
func control(conn *net.TCPConn, f func(fd int)) {
	if raw, err := conn.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) { f(int(fd)) })
	}
}
