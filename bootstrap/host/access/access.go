//go:build linux

// Package access decides what the process at the other end of a Unix socket may
// do, from the credentials that the kernel recorded when it connected.
package access

import (
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/host/store"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/spec"
)

// The outputs of the pool's record that hold the numbers of its groups.
const (
	OutputGroup         = "gid"
	OutputReadOnlyGroup = "read_only_gid"
)

// Caller is the peer of a connection.
type Caller struct {
	UID uint32
	PID int32
	// MayRun is for root and the members of access.group.
	MayRun bool
	// MayRead is also for the members of access.read_only_group.
	MayRead bool
}

// Refusal is the error for a caller that may not do what it asked.
func (c Caller) Refusal() error {
	return spec.Fail("check access", fmt.Errorf("user %d is not allowed to do this", c.UID),
		"Use sudo, or join the pool's access.group (read_only_group is enough to look) and log in again.").With(spec.Denied)
}

// Identify returns the peer of a Unix socket.
func Identify(conn net.Conn) (Caller, error) {
	socket, ok := conn.(*net.UnixConn)
	if !ok {
		return Caller{}, errors.New("not a Unix socket")
	}
	raw, err := socket.SyscallConn()
	if err != nil {
		return Caller{}, err
	}
	var peer *unix.Ucred
	var groups []uint32
	controlErr := raw.Control(func(fd uintptr) {
		if peer, err = unix.GetsockoptUcred(int(fd), unix.SOL_SOCKET, unix.SO_PEERCRED); err == nil && peer.Uid != 0 {
			groups, err = peerGroups(fd)
		}
	})
	if err := errors.Join(controlErr, err); err != nil {
		return Caller{}, fmt.Errorf("read the caller's credentials: %w", err)
	}
	if peer.Uid == 0 {
		return Caller{PID: peer.Pid, MayRun: true, MayRead: true}, nil
	}
	pool, _ := store.Record(spec.KindPool, "") // with no pool, no group has access
	member := func(output string) bool {
		gid, err := strconv.ParseUint(pool.Outputs[output], 10, 32)
		return err == nil && (peer.Gid == uint32(gid) || slices.Contains(groups, uint32(gid)))
	}
	mayRun := member(OutputGroup)
	return Caller{UID: peer.Uid, PID: peer.Pid, MayRun: mayRun, MayRead: mayRun || member(OutputReadOnlyGroup)}, nil
}

func peerGroups(fd uintptr) ([]uint32, error) {
	groups := make([]uint32, 64)
	for {
		size := uint32(4 * len(groups))
		_, _, errno := unix.Syscall6(unix.SYS_GETSOCKOPT, fd, unix.SOL_SOCKET, unix.SO_PEERGROUPS,
			uintptr(unsafe.Pointer(&groups[0])), uintptr(unsafe.Pointer(&size)), 0)
		switch errno {
		case 0:
			return groups[:size/4], nil
		case unix.ERANGE:
			groups = make([]uint32, size/4)
		default:
			return nil, errno
		}
	}
}

// Listen opens a socket that anyone can connect to, in place of a stale one.
// The server must Identify each connection.
func Listen(path string) (*net.UnixListener, error) {
	if err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o755), store.Remove(path)); err != nil {
		return nil, err
	}
	listener, err := net.ListenUnix("unix", &net.UnixAddr{Name: path, Net: "unix"})
	if err != nil {
		return nil, err
	}
	if err := os.Chmod(path, 0o666); err != nil {
		_ = listener.Close()
		return nil, err
	}
	return listener, nil
}
