//go:build linux

package guest

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"sync/atomic"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/guest/wire"
)

// server answers the host. It, and the detached commands, outlive a session
// that ends by being suspended.
type server struct {
	newSandbox func(wire.Setup) (*sandbox, error)

	settingUp atomic.Bool
	sandbox   atomic.Pointer[sandbox]
	suspended atomic.Bool
	commands  commandTable
}

func newServer() *server {
	children := startReaper()
	return &server{newSandbox: func(setup wire.Setup) (*sandbox, error) { return newSandbox(setup, children) }}
}

// serve returns when the host hangs up. redial replaces a connection that is
// lost while the guest is suspended, and is nil where there is no other.
func (s *server) serve(host io.ReadWriteCloser, redial func() io.ReadWriteCloser) error {
	for {
		listener, err := wire.Listen(host)
		if err != nil {
			return err
		}
		for stream, err := listener.Accept(); err == nil; stream, err = listener.Accept() {
			go s.handle(stream)
		}
		s.commands.kill(func(c *command) bool { return !c.detached })
		switch {
		case listener.Suspended():
		case s.suspended.Load() && redial != nil:
			host = redial()
		default:
			return nil
		}
	}
}

// A call is one stream from the host. Writes to it are not checked where the
// only one to tell of a failure would be the host.
type call struct {
	*wire.Framer
	stream net.Conn
}

func (s *server) handle(stream net.Conn) {
	defer stream.Close()
	request, err := readRequest(stream)
	c := call{wire.NewFramer(stream, wire.MaxChunk), stream}
	if err == nil {
		err = s.dispatch(c, request)
	}
	if err != nil {
		_ = c.Answer(wire.Reply{}, err)
	}
}

// readRequest refuses a request that it would understand only in part.
func readRequest(stream net.Conn) (request wire.Request, err error) {
	_, payload, err := wire.NewFramer(stream, wire.MaxRequest).Read()
	if err != nil {
		return request, err
	}
	decoder := json.NewDecoder(bytes.NewReader(payload))
	decoder.DisallowUnknownFields()
	if err = decoder.Decode(&request); err != nil || request.Format > wire.Version {
		return request, errors.Join(wire.ErrOldInit, err)
	}
	return request, nil
}

// dispatch carries out a call. Its error becomes the call's last Reply.
func (s *server) dispatch(c call, request wire.Request) error {
	box := s.sandbox.Load()
	switch {
	case request.Setup != nil:
		return c.Answer(s.setUp(*request.Setup))
	case box == nil:
		return errors.New("the sandbox is not set up")
	case request.Resume != nil:
		return c.Answer(wire.Reply{Version: wire.Version}, s.resume(box, *request.Resume))
	case s.suspended.Load():
		return errors.New("the sandbox is being paused")
	case request.Start != nil:
		return s.commands.start(c, box, *request.Start)
	case request.Attach != nil:
		return s.commands.attach(c, *request.Attach)
	case request.Input != nil:
		return s.commands.input(c, *request.Input)
	case request.List != nil:
		return s.commands.list(c)
	case request.Dial != nil:
		return dial(c, *request.Dial)
	case request.File != nil:
		return box.fileCall(c, *request.File)
	default:
		return c.Answer(s.answer(box, request))
	}
}

// answer carries out the calls that end with their first Reply.
func (s *server) answer(box *sandbox, request wire.Request) (reply wire.Reply, err error) {
	switch {
	case request.Secret != nil:
		err = box.addSecret(*request.Secret)
	case request.Env != nil:
		box.setEnv(*request.Env)
	case request.Trust != nil:
		err = box.trust(*request.Trust)
	case request.Control != nil:
		err = s.commands.control(*request.Control)
	case request.Stat != nil:
		reply.Kind, err = box.stat(*request.Stat)
	case request.MakeDir != nil:
		err = box.user.makeDir(box.resolve(box.user, *request.MakeDir))
	case request.Usage != nil:
		reply.Usage = box.usage(len(s.commands.running()))
	case request.FreeMemory != nil:
		reply.PID = box.freeMemory(*request.FreeMemory)
	case request.Sync != nil:
		box.sync()
	case request.Suspend != nil:
		err = s.suspend(box)
	default:
		err = wire.ErrOldInit
	}
	return reply, err
}

func (s *server) setUp(setup wire.Setup) (wire.Reply, error) {
	if setup.Traits == nil {
		return wire.Reply{}, fmt.Errorf("the image's init speaks protocol %d and the host 1: apply again to rebuild the image", wire.Version)
	}
	if s.settingUp.Swap(true) {
		return wire.Reply{}, errors.New("the sandbox is already set up")
	}
	box, err := s.newSandbox(setup)
	if err != nil {
		return wire.Reply{}, err
	}
	s.sandbox.Store(box)
	return wire.Reply{Version: wire.Version, Identity: wire.Identity{UID: box.user.uid, GID: box.user.gid, Home: box.user.home}}, nil
}
