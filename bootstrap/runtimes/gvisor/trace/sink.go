//go:build linux

package trace

import (
	"errors"
	"fmt"
	"net"
	"sync"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/runtimes/machine"
)

// maxPacket exceeds the default size of a socket's buffer, which bounds what
// can be sent. Pages of it that no message reaches cost no memory.
const maxPacket = 1 << 20

// handshake is gVisor's Handshake message for version 1 of the protocol.
var handshake = []byte{0x08, 0x01}

// A Sink receives the trace points of one sandbox.
type Sink struct {
	listener *net.UnixListener
	record   func(machine.Event)
	done     chan struct{}

	mu           sync.Mutex
	conn         *net.UnixConn
	socket       syscall.RawConn
	buffer       []byte
	greeted      bool
	dropped      uint32
	forksRefused uint64
}

// Listen makes the socket that a Session names, and serves its first client.
// record, which may be nil, is given the events in order.
func Listen(endpoint string, record func(machine.Event)) (*Sink, error) {
	listener, err := net.ListenUnix("unixpacket", &net.UnixAddr{Name: endpoint})
	if err != nil {
		return nil, fmt.Errorf("listening for trace points: %w", err)
	}
	if record == nil {
		record = func(machine.Event) {}
	}
	s := &Sink{listener: listener, record: record, done: make(chan struct{}), buffer: make([]byte, maxPacket)}
	go s.serve()
	return s, nil
}

// ForksRefused counts the processes and threads that the sandbox was refused
// for lack of room, up to the moment of the call.
func (s *Sink) ForksRefused() uint64 {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.socket != nil {
		// A socket that is closed has been read to its end.
		_ = s.socket.Control(func(fd uintptr) { s.receive(int(fd)) })
	}
	return s.forksRefused
}

// Close delivers what has been sent so far, and takes no more.
func (s *Sink) Close() {
	_ = s.listener.Close()
	s.mu.Lock()
	if s.conn != nil {
		_ = s.conn.CloseRead()
	}
	s.mu.Unlock()
	<-s.done
}

func (s *Sink) serve() {
	defer close(s.done)
	conn, err := s.listener.AcceptUnix()
	if err != nil {
		return
	}
	defer conn.Close()
	socket, err := conn.SyscallConn()
	if err != nil {
		return
	}
	s.mu.Lock()
	s.conn, s.socket = conn, socket
	closed := s.listener.Close() != nil
	s.mu.Unlock()
	if closed {
		return
	}
	_ = socket.Read(func(fd uintptr) bool {
		for {
			s.mu.Lock()
			state := s.receive(int(fd))
			s.mu.Unlock()
			if state != busy {
				return state == ended
			}
		}
	})
}

type socketState int

const (
	idle socketState = iota
	busy
	ended
)

// maxQueued exceeds the number of messages that a socket's buffer holds. It
// keeps a sender that never pauses from holding the lock for ever.
const maxQueued = 4096

// receive handles the messages that are waiting. The caller holds s.mu.
func (s *Sink) receive(fd int) socketState {
	for range maxQueued {
		size, _, err := unix.Recvfrom(fd, s.buffer, unix.MSG_DONTWAIT|unix.MSG_TRUNC)
		switch {
		case errors.Is(err, unix.EINTR):
		case errors.Is(err, unix.EAGAIN):
			return idle
		case err != nil || size == 0:
			return ended
		case !s.greeted:
			// runsc reports a handshake that fails, and does not start.
			_, _ = unix.Write(fd, handshake)
			s.greeted = true
		case size > len(s.buffer):
			s.record(machine.Event{Kind: machine.EventDropped, Count: 1})
		default:
			s.handle(s.buffer[:size])
		}
	}
	return busy
}

func (s *Sink) handle(data []byte) {
	p, ok := decode(data)
	if !ok {
		s.record(machine.Event{Kind: machine.EventDropped, Count: 1})
		return
	}
	if p.dropped > s.dropped {
		s.record(machine.Event{Time: p.event.Time, Kind: machine.EventDropped, Count: uint64(p.dropped - s.dropped)})
		s.dropped = p.dropped
	}
	if p.forkRefused {
		s.forksRefused++
	}
	if p.event.Kind != "" {
		s.record(p.event)
	}
}
