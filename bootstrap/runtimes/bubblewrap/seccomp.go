//go:build linux

package bubblewrap

import (
	"encoding/binary"
	"errors"
	"math"
	"os"
	"slices"

	"golang.org/x/net/bpf"
	"golang.org/x/sys/unix"
)

// Offsets in the kernel's struct seccomp_data. The argument's is that of its low
// half, on the little-endian machines that we run on.
const numberOffset, architectureOffset, firstArgumentOffset = 0, 4, 16

var (
	allow = bpf.RetConstant{Val: unix.SECCOMP_RET_ALLOW}
	// unknown makes C libraries fall back on older calls, as they do for clone3,
	// whose flags a filter cannot read.
	unknown = refuse(unix.ENOSYS)
)

func refuse(errno unix.Errno) bpf.RetConstant {
	return bpf.RetConstant{Val: unix.SECCOMP_RET_ERRNO | uint32(errno)}
}

// newNamespace is the flags that make one. In a user namespace of its own, a
// command would have the capabilities that open most of the kernel's code.
const newNamespace = unix.CLONE_NEWUSER | unix.CLONE_NEWNS | unix.CLONE_NEWNET | unix.CLONE_NEWPID |
	unix.CLONE_NEWIPC | unix.CLONE_NEWUTS | unix.CLONE_NEWCGROUP

// filter allows the usual system calls and the extra ones. It is written with
// package bpf alone, since the seccomp libraries build their tables of names at
// every start of the agent.
func filter(extra []uint32) []bpf.Instruction {
	program := slices.Concat(
		[]bpf.Instruction{bpf.LoadAbsolute{Off: architectureOffset, Size: 4}},
		when(bpf.JumpNotEqual, architecture, unknown),
		[]bpf.Instruction{bpf.LoadAbsolute{Off: numberOffset, Size: 4}},
	)
	byFirstArgument := func(call uint32, otherwise bpf.Instruction, cases ...[]bpf.Instruction) {
		body := append(append([]bpf.Instruction{bpf.LoadAbsolute{Off: firstArgumentOffset, Size: 4}}, slices.Concat(cases...)...), otherwise)
		program = append(program, when(bpf.JumpEqual, call, body...)...)
	}
	oneOf := func(values ...uint32) (cases []bpf.Instruction) {
		for _, value := range values {
			cases = append(cases, when(bpf.JumpEqual, value, allow)...)
		}
		return cases
	}
	byFirstArgument(unix.SYS_CLONE, allow, when(bpf.JumpBitsSet, newNamespace, refuse(unix.EPERM)))
	byFirstArgument(unix.SYS_UNSHARE, allow, when(bpf.JumpBitsSet, newNamespace|unix.CLONE_NEWTIME, refuse(unix.EPERM)))
	// Some other families, such as vsock, lead out of a network namespace.
	for _, call := range []uint32{unix.SYS_SOCKET, unix.SYS_SOCKETPAIR} {
		byFirstArgument(call, refuse(unix.EAFNOSUPPORT), oneOf(unix.AF_UNIX, unix.AF_INET, unix.AF_INET6, unix.AF_NETLINK))
	}
	// Debuggers and sanitizers turn address randomization off.
	const linux, noRandomization, query = 0, 0x0040000, math.MaxUint32
	byFirstArgument(unix.SYS_PERSONALITY, refuse(unix.EPERM), oneOf(linux, noRandomization, query))

	// A rule for each run of numbers keeps the program short, and quick to load.
	calls := slices.Compact(slices.Sorted(slices.Values(slices.Concat(usualCalls, olderCalls, extra))))
	for i, call := range calls {
		if i == 0 || calls[i-1] != call-1 {
			program = append(program, when(bpf.JumpLessThan, call, unknown)...)
		}
		if i == len(calls)-1 || calls[i+1] != call+1 {
			program = append(program, when(bpf.JumpLessOrEqual, call, allow)...)
		}
	}
	return append(program, unknown)
}

// when runs body, which must end by returning, if the loaded value passes a test.
func when(test bpf.JumpTest, value uint32, body ...bpf.Instruction) []bpf.Instruction {
	return append([]bpf.Instruction{bpf.JumpIf{Cond: test, Val: value, SkipFalse: uint8(len(body))}}, body...)
}

// filterFile returns the filter in the form that bwrap reads.
func filterFile(extra []uint32) (*os.File, error) {
	program, err := bpf.Assemble(filter(extra))
	if err != nil {
		return nil, err
	}
	// The program is far smaller than a pipe's buffer.
	reader, writer, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	if err := errors.Join(binary.Write(writer, binary.NativeEndian, program), writer.Close()); err != nil {
		return nil, errors.Join(err, reader.Close())
	}
	return reader, nil
}
