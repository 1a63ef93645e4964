//go:build linux

package supervisor

import (
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/guest/wire"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/sandbox/control"
)

const (
	// taskTimeout is how long a caller may take to say what it wants.
	taskTimeout = time.Minute
	maxSecrets  = 64
	maxSteer    = 256
)

var errHangup = control.Endf(control.Killed, "the caller hung up")

// serve carries out one caller's task. The first caller is the one that the
// sandbox was started for.
func (s *supervisor) serve(caller control.Conn, first bool) {
	ctx, hangUp := context.WithCancelCause(s.life)
	defer hangUp(nil)
	began := time.Now()
	var reply control.Reply
	task, err := receiveTask(ctx, caller, first)
	if err == nil {
		steers := make(chan control.Steer, 64)
		go listen(caller, steers, hangUp)
		if first {
			err = s.prepare(ctx, task.Secrets)
		} else {
			err = await(ctx, s.prepared)
		}
		if task.Timeout > 0 {
			var cancel context.CancelFunc
			ctx, cancel = context.WithTimeoutCause(ctx, task.Timeout, control.Endf(control.TimedOut, "the timeout of %s ran out", task.Timeout))
			defer cancel()
		}
		if err == nil {
			reply, err = s.perform(ctx, caller, task, steers)
		}
	}
	if err != nil {
		reply.Result = s.explain(ctx, err)
	}
	if first && (!task.Keep || reply.Result.ExitCode != 0 || ctx.Err() != nil) {
		s.end(control.ResultOf(reply.Result))
	}
	reply.Result.ID, reply.Result.Seconds = string(s.entry.ID), time.Since(began).Seconds()
	if claim := s.claim.Load(); claim != nil {
		reply.Result.Name = claim.Name
	}
	if first {
		reply.Result.Start = map[bool]string{true: "warm", false: "cold"}[s.entry.Warm]
	}
	caller.Answer(reply)
}

func receiveTask(ctx context.Context, caller control.Conn, first bool) (task control.Task, err error) {
	limit := uint32(wire.MaxRequest)
	if first { // only that one bears secrets
		limit = control.MaxMessage
	}
	_ = caller.SetReadDeadline(time.Now().Add(taskTimeout))
	defer context.AfterFunc(ctx, func() { _ = caller.CloseRead() })()
	if err := caller.Receive(&task, limit); err != nil {
		return task, errHangup
	}
	return task, caller.SetReadDeadline(time.Time{})
}

// listen never blocks on steers, so that it always notices a hangup.
func listen(caller control.Conn, steers chan<- control.Steer, hangUp context.CancelCauseFunc) {
	for {
		var steer control.Steer
		if caller.Receive(&steer, maxSteer) != nil {
			hangUp(errHangup)
			return
		}
		select {
		case steers <- steer:
		default:
		}
	}
}

func await(ctx context.Context, event <-chan struct{}) error {
	select {
	case <-event:
		return context.Cause(ctx)
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

// explain prefers the reason that a task was cut short to its symptom.
func (s *supervisor) explain(ctx context.Context, err error) *control.Result {
	if errors.Is(err, wire.ErrGone) {
		select {
		case <-ctx.Done():
		case <-time.After(2 * lastWords):
		}
	}
	if ctx.Err() != nil {
		err = context.Cause(ctx)
	}
	return control.ResultOf(err)
}

// prepare makes the sandbox the caller's own.
func (s *supervisor) prepare(ctx context.Context, secrets []wire.Secret) error {
	if len(secrets) > maxSecrets {
		return fmt.Errorf("a sandbox takes at most %d secrets", maxSecrets)
	}
	if err := await(ctx, s.booted); err != nil {
		return err
	}
	if err := s.guest.limitCPU(s.guest.limits.CPUs()); err != nil {
		return err
	}
	for _, secret := range secrets {
		if err := s.guest.client.AddSecret(ctx, secret); err != nil {
			return fmt.Errorf("add the secret %q: %w", secret.Name, err)
		}
	}
	if err := s.openEvidence(secrets); err != nil {
		return fmt.Errorf("start the evidence: %w", err)
	}
	close(s.prepared)
	s.news.publish(control.Status{Startup: max(time.Since(s.claim.Load().Started), 1)})
	return nil
}

func (s *supervisor) perform(ctx context.Context, caller control.Conn, task control.Task, steers <-chan control.Steer) (control.Reply, error) {
	client := s.guest.client
	reply := control.Reply{Result: control.Done()}
	var err error
	switch {
	case task.Probe:
		return reply, client.Probe(ctx, s.guest.network.probe...)
	case task.Stat != "":
		reply.Kind, err = client.Stat(ctx, task.Stat)
		return reply, err
	case task.Command == nil && task.CopyIn == "" && task.CopyOut == "":
		return reply, nil
	}
	pipes, err := sendPipes(caller)
	if err != nil {
		return reply, err
	}
	defer func() {
		for _, pipe := range pipes {
			_ = pipe.Close()
		}
	}()
	switch {
	case task.CopyIn != "":
		s.note("copy in to " + task.CopyIn)
		return reply, client.CopyIn(ctx, task.CopyIn, pipes[0])
	case task.CopyOut != "":
		s.note("copy out of " + task.CopyOut)
		return reply, client.CopyOut(ctx, task.CopyOut, pipes[1])
	default:
		reply.Result = s.run(ctx, task, wire.Stdio{Stdin: pipes[0], Stdout: pipes[1], Stderr: pipes[2]}, steers)
		return reply, nil
	}
}

// sendPipes returns our ends of stdin, stdout and stderr. They are our pipes,
// and not the caller's own files, because root must not read or write those.
func sendPipes(caller control.Conn) (ours []*os.File, err error) {
	var theirs []int
	defer func() {
		for _, fd := range theirs {
			_ = unix.Close(fd)
		}
	}()
	for _, ourEnd := range []int{0, 1, 1} {
		var ends [2]int
		if err := unix.Pipe2(ends[:], unix.O_CLOEXEC|unix.O_NONBLOCK); err != nil {
			return nil, fmt.Errorf("make a pipe: %w", err)
		}
		ours, theirs = append(ours, os.NewFile(uintptr(ends[ourEnd]), "pipe")), append(theirs, ends[1-ourEnd])
	}
	if caller.Send(control.Reply{}, theirs...) != nil {
		return nil, errHangup
	}
	return ours, nil
}
