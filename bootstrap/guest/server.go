//go:build linux

package guest

import (
	"errors"
	"fmt"
	"io"
	"sync"
	"sync/atomic"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/guest/wire"
)

// A kernel is what the init runs on.
type kernel int

const (
	gVisor kernel = iota
	linux
)

// server answers one host.
type server struct {
	kernel   kernel
	children *reaper

	settingUp atomic.Bool
	sandbox   atomic.Pointer[sandbox]

	mu          sync.Mutex
	commands    map[uint64]*command
	lastCommand uint64
}

// serve returns when the host hangs up.
func serve(host io.ReadWriteCloser, on kernel) error {
	session, err := wire.Listen(host)
	if err != nil {
		return err
	}
	s := &server{kernel: on, children: startReaper(), commands: map[uint64]*command{}}
	for {
		stream, err := session.Accept()
		if err != nil {
			return nil //nolint:nilerr // However the connection ends, the sandbox is over.
		}
		go s.handle(stream)
	}
}

func (s *server) handle(stream io.ReadWriteCloser) {
	defer stream.Close()
	frames := wire.NewFramer(stream, wire.MaxRequest)
	var request wire.Request
	var reply wire.Reply
	err := frames.ReadJSON(wire.FrameRequest, &request)
	if err == nil {
		reply, err = s.answer(request)
	}
	if err != nil && !errors.As(err, &reply.Error) {
		reply.Error = &wire.Error{Message: err.Error()}
	}
	// If the host has gone, relay finds out and kills the command.
	_ = frames.WriteJSON(wire.FrameReply, reply)
	if started := s.command(reply.Process); started != nil {
		started.relay(frames)
		s.mu.Lock()
		delete(s.commands, reply.Process)
		s.mu.Unlock()
	}
}

func (s *server) answer(request wire.Request) (reply wire.Reply, err error) {
	box := s.sandbox.Load()
	switch {
	case request.Format != wire.Version:
		err = fmt.Errorf("the image's init speaks protocol %d and the host %d: apply again to rebuild the image", wire.Version, request.Format)
	case request.Setup != nil:
		reply.Identity, err = s.setUp(*request.Setup)
	case box == nil:
		err = errors.New("the sandbox is not set up")
	case request.Secret != nil:
		err = box.addSecret(*request.Secret)
	case request.Start != nil:
		reply.Process, err = s.start(box, *request.Start)
	case request.Control != nil:
		if c := s.command(request.Control.Process); c != nil {
			err = c.control(*request.Control)
		}
	case request.Stat != nil:
		reply.Kind, err = box.stat(*request.Stat)
	case request.MakeDir != nil:
		err = box.user.makeDir(box.resolve(*request.MakeDir))
	case request.Limits != nil:
		reply.Hits = box.limits.hitsSince(tally{})
	default:
		err = errors.New("unknown request")
	}
	return reply, err
}

func (s *server) setUp(setup wire.Setup) (wire.Identity, error) {
	if s.settingUp.Swap(true) {
		return wire.Identity{}, errors.New("the sandbox is already set up")
	}
	box, err := newSandbox(setup, s.kernel, s.children)
	if err != nil {
		return wire.Identity{}, err
	}
	s.sandbox.Store(box)
	return wire.Identity{UID: box.user.uid, GID: box.user.gid, Home: box.user.home}, nil
}

func (s *server) start(box *sandbox, request wire.Command) (uint64, error) {
	started, err := startCommand(box, request)
	if err != nil {
		return 0, err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.lastCommand++
	s.commands[s.lastCommand] = started
	return s.lastCommand, nil
}

func (s *server) command(id uint64) *command {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.commands[id]
}
