//go:build linux

package supervisor

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"time"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/guest/wire"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/sandbox/control"
)

// linger is how long what a caller wrote before it hung up gets to reach the guest.
const linger = 10 * time.Second

// relayCall connects a caller to the init for one call. Only the request is
// checked: the init takes no second one on a stream, and the caller's client
// trusts the guest no more than ours does.
func (s *supervisor) relayCall(ctx context.Context, c caller, request *wire.Request) error {
	if request == nil || !ownerMayAsk(*request) {
		return control.Endf(control.Denied, "that call to the sandbox's init is not for callers")
	}
	s.noteCall(c, *request)
	stream, err := s.guest.client.Open(ctx, *request)
	if err != nil {
		return err
	}
	defer stream.Close()
	ours, theirs, err := control.Pair()
	if err != nil {
		return err
	}
	defer ours.Close()
	err = c.SendConn(control.Reply{}, theirs)
	if errors.Join(err, theirs.Close()) != nil {
		return errHangup
	}

	uploading, uploaded := context.WithCancel(s.life)
	defer uploaded()
	go func() {
		_ = wire.Copy(stream, ours) // the other direction reports a guest that is gone
		uploaded()
		_ = stream.Close()
	}()
	defer context.AfterFunc(ctx, func() {
		sleep(uploading, linger)
		_, _ = stream.Close(), ours.Close()
	})()
	if request.Start != nil {
		s.watchStart(ours, stream)
	}
	if wire.Copy(ours, stream) != nil {
		_ = wire.Copy(io.Discard, stream) // until the upload is over
	}
	select {
	case <-s.guest.client.Done():
		return wire.ErrGone
	default:
		return context.Cause(ctx)
	}
}

// ownerMayAsk accepts exactly one of the calls that are the owner's to make. A
// command must be detached, since TaskRun is what ends the others with their caller.
func ownerMayAsk(request wire.Request) bool {
	request.Format = 0
	switch request {
	case wire.Request{}:
		return false
	case wire.Request{Start: request.Start}:
		return request.Start.Detached
	case wire.Request{Control: request.Control}:
		return request.Control.Command != wire.Selector{}
	case wire.Request{Attach: request.Attach}, wire.Request{Input: request.Input}, wire.Request{List: request.List},
		wire.Request{Dial: request.Dial}, wire.Request{File: request.File}, wire.Request{Env: request.Env}:
		return true
	default:
		return false
	}
}

func (s *supervisor) noteCall(c caller, request wire.Request) {
	switch file := request.File; {
	case request.Start != nil:
		s.noteCommand(c, *request.Start)
	case request.Dial != nil:
		s.note(fmt.Sprintf("connection to port %d", *request.Dial))
	case file == nil || file.Op == wire.FileStat || file.Op == wire.FileList || file.Op == wire.FileWatch:
	case file.Op == wire.FileMove:
		s.note(fmt.Sprintf("file move %s to %s", file.Path, file.To))
	default:
		s.note(fmt.Sprintf("file %s %s", file.Op, file.Path))
	}
}

// watchStart passes on the Reply to a detached command's start, and has the
// evidence record that command's end, whether or not a caller is there to see it.
func (s *supervisor) watchStart(to io.Writer, from net.Conn) {
	if s.recorder.Load() == nil {
		return
	}
	var reply wire.Reply
	frames := wire.NewFramer(struct {
		io.Reader
		io.Writer
	}{from, to}, wire.MaxChunk)
	if frames.ReadJSON(wire.FrameReply, &reply) != nil {
		_ = from.Close()
		return
	}
	_ = frames.WriteJSON(wire.FrameReply, reply) // a caller that has gone shows in the copy
	if reply.Error == nil {
		go func() {
			if exit, err := s.guest.client.Wait(s.life, wire.Selector{ID: reply.Process}); err == nil {
				s.note(fmt.Sprintf("detached command %d ended: %s", reply.Process, describe(control.ResultOfExit(exit))))
			}
		}()
	}
}
