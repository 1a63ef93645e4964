//go:build linux

package trace

import (
	"bytes"
	"encoding/binary"
	"net/netip"
	"strings"
	"time"

	"golang.org/x/sys/unix"
	"google.golang.org/protobuf/encoding/protowire"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/runtimes/machine"
)

// Message types and field numbers, from pkg/sentry/seccheck/points in gVisor.
const (
	typeExec    = 3
	typeSyscall = 6
	typeOpen    = 7
	typeConnect = 10

	fieldContext = 1 // of every message
	fieldExit    = 2 // of every system call

	contextTime    = 1
	contextProcess = 4
	contextCwd     = 8
	exitErrno      = 2
	execPath       = 2
	execArgument   = 3
	openDirectory  = 5
	openPath       = 6
	openFlags      = 7
	connectAddress = 6
)

const (
	headerSize = 8

	// initPID writes the guest's set-up, and never acts for the workload. IDs
	// are those of the sandbox's first PID namespace, so no other process has it.
	initPID = 1

	// maxText bounds a path, and all arguments of a program together.
	maxText   = 4096
	maxArgs   = 256
	truncated = machine.Truncated
)

// A packet is what one message from the sandbox's kernel says.
type packet struct {
	// dropped counts the messages that the kernel has failed to send so far.
	dropped     uint32
	forkRefused bool
	// event has no Kind when the message is not evidence.
	event machine.Event
}

// decode reads one message, and reports whether it was well formed. It trusts
// nothing, since the sender may be a kernel that the workload has taken over.
func decode(data []byte) (packet, bool) {
	if len(data) < headerSize {
		return packet{}, false
	}
	start := int(binary.LittleEndian.Uint16(data))
	if start < headerSize || start > len(data) || !message(data[start:]).valid() {
		return packet{}, false
	}
	body := message(data[start:])
	context := body.bytes(fieldContext)
	p := packet{dropped: binary.LittleEndian.Uint32(data[4:])}

	switch binary.LittleEndian.Uint16(data[2:]) {
	case typeSyscall:
		p.forkRefused = errno(body) == unix.EAGAIN
	case typeExec:
		// The message also holds the environment, which may hold credentials.
		p.event = machine.Event{
			Kind: machine.EventExec,
			Path: absolute(context.bytes(contextCwd), body.bytes(execPath)),
			Args: arguments(body),
		}
	case typeOpen:
		if errno(body) == 0 && writes(body.number(openFlags)) && context.number(contextProcess) != initPID {
			directory := body.bytes(openDirectory)
			if len(directory) == 0 {
				directory = context.bytes(contextCwd)
			}
			p.event = machine.Event{Kind: machine.EventOpen, Path: absolute(directory, body.bytes(openPath))}
		}
	case typeConnect:
		if address := socketAddress(body.bytes(connectAddress)); address != "" {
			p.event = machine.Event{Kind: machine.EventConnect, Address: address}
		}
	}
	p.event.PID = int(int32(context.number(contextProcess)))
	if nanoseconds := int64(context.number(contextTime)); nanoseconds > 0 {
		p.event.Time = time.Unix(0, nanoseconds)
	}
	return p, true
}

func errno(call message) unix.Errno {
	return unix.Errno(call.bytes(fieldExit).number(exitErrno))
}

func writes(flags uint64) bool {
	return flags&unix.O_PATH == 0 && flags&(unix.O_WRONLY|unix.O_RDWR|unix.O_CREAT|unix.O_TRUNC) != 0
}

// absolute joins without cleaning, because "link/.." is not ".".
func absolute(directory, name []byte) string {
	path := string(name)
	if !strings.HasPrefix(path, "/") && len(directory) > 0 {
		path = strings.TrimSuffix(string(directory), "/") + "/" + strings.TrimPrefix(path, "./")
	}
	if len(path) > maxText {
		return path[:maxText] + truncated
	}
	return path
}

func arguments(exec message) []string {
	var args []string
	room := maxText
	exec.each(func(field protowire.Number, _ uint64, arg []byte) bool {
		if field != execArgument {
			return true
		}
		if len(arg) > room || len(args) == maxArgs {
			args = append(args, string(arg[:min(len(arg), room)])+truncated)
			return false
		}
		room -= len(arg)
		args = append(args, string(arg))
		return true
	})
	return args
}

// socketAddress formats a struct sockaddr, or returns "" for one that names no
// peer.
func socketAddress(raw []byte) string {
	if len(raw) < 3 {
		return ""
	}
	var address netip.Addr
	switch family := binary.LittleEndian.Uint16(raw); {
	case family == unix.AF_INET && len(raw) >= 8:
		address = netip.AddrFrom4([4]byte(raw[4:]))
	case family == unix.AF_INET6 && len(raw) >= 24:
		address = netip.AddrFrom16([16]byte(raw[8:])).Unmap()
	case family == unix.AF_UNIX:
		name, prefix := raw[2:min(len(raw), unix.SizeofSockaddrUnix)], "unix:"
		if name[0] == 0 {
			name, prefix = name[1:], "unix:@"
		}
		name, _, _ = bytes.Cut(name, []byte{0})
		return prefix + string(name)
	default:
		return ""
	}
	return netip.AddrPortFrom(address, binary.BigEndian.Uint16(raw[2:])).String()
}
