//go:build linux

package bubblewrap

import (
	"encoding/binary"
	"math"
	"slices"
	"testing"

	"golang.org/x/net/bpf"
	"golang.org/x/sys/unix"
)

// verdict runs the filter. Package bpf's machine reads words in big-endian order.
func verdict(t *testing.T, machine *bpf.VM, architecture, call, argument uint32) bpf.RetConstant {
	t.Helper()
	data := make([]byte, 64)
	for offset, value := range map[int]uint32{numberOffset: call, architectureOffset: architecture, firstArgumentOffset: argument} {
		binary.BigEndian.PutUint32(data[offset:], value)
	}
	result, err := machine.Run(data)
	if err != nil {
		t.Fatal(err)
	}
	return bpf.RetConstant{Val: uint32(result)}
}

func TestFilterAllowsOnlyItsList(t *testing.T) {
	extra := []uint32{unix.SYS_IO_URING_SETUP, unix.SYS_READ}
	machine, err := bpf.NewVM(filter(extra))
	if err != nil {
		t.Fatal(err)
	}
	byArgument := []uint32{unix.SYS_CLONE, unix.SYS_UNSHARE, unix.SYS_SOCKET, unix.SYS_SOCKETPAIR, unix.SYS_PERSONALITY}
	for call := range uint32(1024) {
		want := unknown
		if slices.Contains(slices.Concat(usualCalls, olderCalls, extra), call) {
			want = allow
		}
		if got := verdict(t, machine, architecture, call, 0); got != want && !slices.Contains(byArgument, call) {
			t.Errorf("call %d: got %v, want %v", call, got, want)
		}
		const x32 = 0x4000_0000
		if verdict(t, machine, unix.AUDIT_ARCH_I386, call, 0) != unknown || verdict(t, machine, architecture, call|x32, 0) != unknown {
			t.Errorf("call %d of a 32-bit program is not refused", call)
		}
	}
	for _, c := range []struct {
		call, argument uint32
		want           bpf.RetConstant
	}{
		{unix.SYS_CLONE, unix.CLONE_VM | unix.CLONE_THREAD, allow},
		{unix.SYS_CLONE, unix.CLONE_NEWUSER | uint32(unix.SIGCHLD), refuse(unix.EPERM)},
		{unix.SYS_CLONE3, 0, unknown},
		{unix.SYS_UNSHARE, unix.CLONE_FS, allow},
		{unix.SYS_UNSHARE, unix.CLONE_NEWUSER, refuse(unix.EPERM)},
		{unix.SYS_SETNS, 0, unknown},
		{unix.SYS_SOCKET, unix.AF_INET6, allow},
		{unix.SYS_SOCKET, unix.AF_VSOCK, refuse(unix.EAFNOSUPPORT)},
		{unix.SYS_SOCKETPAIR, unix.AF_TIPC, refuse(unix.EAFNOSUPPORT)},
		{unix.SYS_PERSONALITY, math.MaxUint32, allow},
		{unix.SYS_PERSONALITY, 0x0400000, refuse(unix.EPERM)},
		{unix.SYS_BPF, 0, unknown},
		{unix.SYS_KEYCTL, 0, unknown},
		{unix.SYS_IO_URING_ENTER, 0, unknown},
	} {
		if got := verdict(t, machine, architecture, c.call, c.argument); got != c.want {
			t.Errorf("call %d with %#x: got %v, want %v", c.call, c.argument, got, c.want)
		}
	}
}
