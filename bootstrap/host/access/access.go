//go:build linux

// Package access decides what the process at the other end of a Unix socket may
// do, from the credentials that the kernel recorded when it connected.
package access

import (
	"errors"
	"fmt"
	"net"
	"slices"
	"strconv"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/host/store"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/spec"
)

// The outputs of the pool's record that hold the numbers of its groups. A tenant's
// record has the first.
const (
	OutputGroup         = "gid"
	OutputReadOnlyGroup = "read_only_gid"
)

// Caller is the peer of a connection.
type Caller struct {
	UID    uint32
	PID    int32
	Groups []uint32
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

// InGroup says whether the caller is in the group with a number, as a record's
// outputs hold it.
func (c Caller) InGroup(gid string) bool {
	number, err := strconv.ParseUint(gid, 10, 32)
	return err == nil && slices.Contains(c.Groups, uint32(number))
}

// Identify returns the peer of a Unix socket.
func Identify(conn net.Conn) (Caller, error) {
	peer, groups, err := credentials(conn)
	if err != nil {
		return Caller{}, fmt.Errorf("read the caller's credentials: %w", err)
	}
	if peer.Uid == 0 {
		return Caller{PID: peer.Pid, MayRun: true, MayRead: true}, nil
	}
	caller := Caller{UID: peer.Uid, PID: peer.Pid, Groups: append(groups, peer.Gid)}
	pool, _ := store.Record(spec.KindPool, "") // with no pool, no group has access
	caller.MayRun = caller.InGroup(pool.Outputs[OutputGroup])
	caller.MayRead = caller.MayRun || caller.InGroup(pool.Outputs[OutputReadOnlyGroup])
	return caller, nil
}

func credentials(conn net.Conn) (peer *unix.Ucred, groups []uint32, err error) {
	socket, ok := conn.(syscall.Conn)
	if _, local := conn.LocalAddr().(*net.UnixAddr); !ok || !local {
		return nil, nil, errors.New("not a Unix socket")
	}
	raw, err := socket.SyscallConn()
	if err != nil {
		return nil, nil, err
	}
	controlErr := raw.Control(func(fd uintptr) {
		if peer, err = unix.GetsockoptUcred(int(fd), unix.SOL_SOCKET, unix.SO_PEERCRED); err == nil && peer.Uid != 0 {
			groups, err = peerGroups(fd)
		}
	})
	return peer, groups, errors.Join(controlErr, err)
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
