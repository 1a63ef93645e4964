//go:build linux

package supervisor_test

import (
	"bytes"
	"encoding/json"
	"errors"
	"io"
	"net"
	"net/netip"
	"testing"
	"time"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/guest/wire"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/sandbox/control"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/spec"
)

func TestHangupKillsOnlyWhatIsNotDetached(t *testing.T) {
	r := newRig(t).created()
	call, _ := r.begin()
	detached, err := r.guest.Launch(t.Context(), *shell("exec sleep 1000").Command)
	r.must(err)
	detached.Close()
	call.Close()
	eventually(func() bool {
		usage, err := r.guest.Usage(t.Context())
		r.must(err)
		return usage.Tasks == 0 && usage.Guest.Commands == 1 && !usage.LastUsed.IsZero()
	})
	r.must(r.guest.Signal(t.Context(), wire.Selector{ID: detached.ID}, 15))
	if exit, err := r.guest.Wait(t.Context(), wire.Selector{ID: detached.ID}); err != nil || exit.Signal != 15 {
		t.Errorf("got %+v, %v", exit, err)
	}
}

func TestTimeoutDoesNotWaitForOutputThatNobodyReads(t *testing.T) {
	r := newRig(t).created()
	task := shell("exec yes")
	task.Timeout = 200 * time.Millisecond
	unread, stuck := io.Pipe()
	defer unread.Close()
	_, err := control.Perform(t.Context(), control.Request{}, task, nil, stuck)
	r.ended(control.ResultOf(err), control.TimedOut, "200ms")
}

// listen accepts one connection on the loopback interface, which a fake guest shares.
func (r *rig) listen() (uint16, net.Listener) {
	listener, err := net.Listen("tcp4", "127.0.0.1:0")
	r.must(err)
	r.Cleanup(func() { _ = listener.Close() })
	return netip.MustParseAddrPort(listener.Addr().String()).Port(), listener
}

func TestWhatWasWrittenBeforeACloseArrives(t *testing.T) {
	r := newRig(t).created()
	port, listener := r.listen()
	conn, err := r.guest.Dial(t.Context(), port)
	r.must(err)
	sent := bytes.Repeat([]byte("data"), 1<<20)
	go func() {
		_, _ = conn.Write(sent)
		_ = conn.Close()
	}()
	server, err := listener.Accept()
	r.must(err)
	if got, err := io.ReadAll(server); err != nil || !bytes.Equal(got, sent) {
		t.Errorf("got %d of %d bytes, and %v", len(got), len(sent), err)
	}
}

func TestServiceIsUpBeforeTheHandover(t *testing.T) {
	r := newRig(t)
	port, _ := r.listen()
	r.entry.Recipe.Profile.Service = &spec.Service{Command: []string{"sleep", "1000"}, ReadyPort: port, ReadyTimeout: time.Hour}
	if commands, err := r.created().guest.Commands(t.Context()); err != nil || len(commands) != 1 || commands[0].Command.Tag != "service" {
		t.Errorf("got %+v, %v", commands, err)
	}
}

func TestCallersCannotMakeTheSupervisorsCalls(t *testing.T) {
	r := newRig(t).created()
	port, _ := r.listen()
	traffic := control.Request{Auth: &control.Auth{Kind: control.AuthTraffic}}
	call := func(request control.Request, call wire.Request) error {
		begun, err := control.Begin(t.Context(), request, &control.Task{Kind: control.TaskCall, Call: &call})
		r.must(err)
		defer begun.Close()
		_, err = begun.Stream()
		return err
	}
	for _, request := range []wire.Request{
		{}, {Suspend: &struct{}{}}, {Trust: new([]byte("x"))}, {Secret: &wire.Secret{}}, {MakeDir: new(wire.Text("/x"))},
		{Start: &wire.Command{}}, {Control: &wire.Control{Process: 1, Signal: 9}}, {Dial: &port, Resume: &wire.Resume{}},
	} {
		r.ended(control.ResultOf(call(control.Request{}, request)), control.Denied, "not for callers")
	}
	r.must(call(traffic, wire.Request{Dial: &port}))
	_, runErr := control.Perform(t.Context(), traffic, shell("true"), nil, nil)
	for _, err := range []error{runErr, call(traffic, wire.Request{List: &struct{}{}}), call(traffic, wire.Request{Dial: &port, List: &struct{}{}})} {
		r.ended(control.ResultOf(err), control.Denied, "only the sandbox's ports")
	}
}

func TestTaskOfALaterReleaseIsRefused(t *testing.T) {
	r := newRig(t).created()
	for _, task := range []string{`{"kind":"teleport"}`, `{"kind":"run","command":{"args":["dHJ1ZQ=="],"read_only":true}}`, `{"future":true}`} {
		ours, theirs, err := control.Pair()
		r.must(errors.Join(err, ours.Send(json.RawMessage(task))))
		r.handOverWithoutRequest(theirs)
		var reply control.Reply
		r.must(errors.Join(ours.Receive(&reply, control.MaxMessage), ours.Close()))
		r.ended(reply.Result, control.Failed, "create a new sandbox")
	}
}

// firstInit answers as an init of version 1 does: it ignores fields that it does
// not know, and so would run any command as the sandbox's user.
func firstInit(host io.ReadWriteCloser, _ string) error {
	listener, err := wire.Listen(host)
	if err != nil {
		return err
	}
	for stream, err := listener.Accept(); err == nil; stream, err = listener.Accept() {
		var request wire.Request
		frames := wire.NewFramer(stream, wire.MaxRequest)
		if _ = frames.ReadJSON(wire.FrameRequest, &request); request.Format != 1 {
			panic("an init of version 1 was sent a later request")
		}
		if _ = frames.Answer(wire.Reply{}, nil); request.Start != nil {
			_ = frames.WriteJSON(wire.FrameExit, wire.Exit{Code: 7})
		}
		_ = stream.Close()
	}
	return nil
}

func TestImageWithTheFirstInit(t *testing.T) {
	const remedy = "terraform apply to rebuild the image"
	t.Run("serves old tasks only", func(t *testing.T) {
		r := newRig(t)
		r.host.Init = firstInit
		task := shell("")
		if result, _ := r.created().run(task); result.ExitCode != 7 {
			t.Errorf("got %+v", *result)
		}
		task.Command.User = "nobody"
		r.ended(first(r.run(task)), control.Failed, remedy)
		_, err := r.guest.Dial(t.Context(), 1)
		r.ended(control.ResultOf(err), control.Failed, remedy)
	})
	t.Run("refuses variables", func(t *testing.T) {
		r := newRig(t)
		r.host.Init = firstInit
		r.ended(r.start().create(control.Task{Env: wire.Strings{"A=1"}}), control.Failed, remedy)
		r.leavesNothing()
	})
}
