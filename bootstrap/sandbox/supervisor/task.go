//go:build linux

package supervisor

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/guest/wire"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/sandbox/control"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/sandbox/evidence"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/sandbox/snapshot"
)

const (
	// taskTimeout is how long a caller may take to say what it wants.
	taskTimeout = time.Minute
	maxSecrets  = 64
	maxSteer    = 256
)

var errHangup = control.Endf(control.Killed, "the caller hung up")

// caller is one connection that the daemon has handed over.
type caller struct {
	control.Conn
	control.Caller
	// start is "warm" or "cold" for the caller that the sandbox was started for,
	// and empty for the others.
	start  string
	steers chan control.Steer
}

// serve carries out one caller's task.
func (s *supervisor) serve(c caller) {
	ctx, hangUp := context.WithCancelCause(s.life)
	defer hangUp(nil)
	began := time.Now()
	var reply control.Reply
	task, err := c.receiveTask(ctx)
	if err == nil {
		c.steers = make(chan control.Steer, 16)
		go c.listen(hangUp)
		reply, err = s.perform(ctx, c, task)
	}
	if err != nil {
		reply.Result = s.explain(ctx, err)
	}
	// A caller that has had no answer asks the daemon again, which wakes the sandbox.
	if reply.Result.Reason == control.ReasonPaused {
		_ = c.Close()
		return
	}
	if c.start != "" {
		if task.Keep && reply.Result.ExitCode == 0 && ctx.Err() == nil {
			reply.Result.State = control.Running
			s.keep()
		} else {
			s.end(control.ResultOf(reply.Result))
		}
	}
	reply.Result.ID, reply.Result.Start, reply.Result.Seconds = string(s.entry.ID), c.start, time.Since(began).Seconds()
	if claim := s.claim.Load(); claim != nil {
		reply.Result.Name = claim.Name
	}
	c.Answer(reply)
}

func (c caller) receiveTask(ctx context.Context) (task control.Task, err error) {
	limit := uint32(wire.MaxRequest)
	if c.start != "" { // only that one bears secrets
		limit = control.MaxMessage
	}
	_ = c.SetReadDeadline(time.Now().Add(taskTimeout))
	defer context.AfterFunc(ctx, func() { _ = c.CloseRead() })()
	switch err := c.Receive(&task, limit); {
	case errors.Is(err, control.ErrOldSupervisor), errors.Is(err, control.ErrTooLarge):
		return task, err
	case err != nil:
		return task, errHangup
	case c.Via == control.AuthTraffic && (task.Kind != control.TaskCall || task.Call == nil || *task.Call != wire.Request{Dial: task.Call.Dial}):
		return task, control.Endf(control.Denied, "a traffic token reaches only the sandbox's ports")
	}
	return task, c.SetReadDeadline(time.Time{})
}

// listen never blocks on steers, so that it always notices a hangup.
func (c caller) listen(hangUp context.CancelCauseFunc) {
	for {
		var steer control.Steer
		if c.Receive(&steer, maxSteer) != nil {
			hangUp(errHangup)
			return
		}
		select {
		case c.steers <- steer:
		default:
		}
	}
}

// explain prefers the reason that a task was cut short to its symptom.
func (s *supervisor) explain(ctx context.Context, err error) *control.Result {
	if errors.Is(err, wire.ErrGone) {
		sleep(ctx, 2*exitPatience)
	}
	if ctx.Err() != nil {
		err = context.Cause(ctx)
	}
	return control.ResultOf(err)
}

// prepare makes the sandbox the first caller's own.
func (s *supervisor) prepare(ctx context.Context, task control.Task) error {
	if len(task.Secrets) > maxSecrets {
		return fmt.Errorf("a sandbox takes at most %d secrets", maxSecrets)
	}
	if err := await(ctx, s.booted); err != nil {
		return err
	}
	if err := s.guest.limitCPU(s.guest.limits.CPUs()); err != nil {
		return err
	}
	if s.entry.Claim == nil { // it was warm when it was attached
		if err := EnforceNetworkRules(ctx, s.entry.ID, false); err != nil {
			return err
		}
	}
	for _, secret := range task.Secrets {
		s.secretValues = append(s.secretValues, secret.Value)
		if err := s.guest.client.AddSecret(ctx, secret); err != nil {
			return fmt.Errorf("add the secret %q: %w", secret.Name, err)
		}
	}
	if len(task.Env) > 0 {
		if err := s.guest.client.SetEnv(ctx, task.Env); err != nil {
			return fmt.Errorf("set the sandbox's variables: %w", err)
		}
	}
	if err := s.claimTrust(ctx, task); err != nil {
		return err
	}
	s.secrets, s.toBeKept = evidence.NewBlanker(s.secretValues), task.Keep
	if err := s.openEvidence(); err != nil {
		return fmt.Errorf("start the evidence: %w", err)
	}
	// Until here a failure leaves a waking sandbox paused. No caller reaches it before.
	if s.entry.Wakes() {
		if ctx.Err() != nil {
			return context.Cause(ctx)
		}
		if err := snapshot.Paused.Remove(string(s.entry.ID)); err != nil {
			return err
		}
		close(s.prepared)
		return nil
	}
	close(s.prepared)
	s.watchers.publish(control.Status{Startup: max(time.Since(s.claim.Load().Started), 1)})
	return nil
}

// perform waits until the sandbox is usable, from when the task's timeout counts.
func (s *supervisor) perform(ctx context.Context, c caller, task control.Task) (reply control.Reply, err error) {
	if s.entry.Export {
		return s.export(ctx, c, task)
	}
	if c.start != "" {
		err = s.prepare(ctx, task)
	} else {
		err = await(ctx, s.prepared)
	}
	if err != nil {
		return reply, err
	}
	if task.Timeout > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeoutCause(ctx, task.Timeout, control.Endf(control.TimedOut, "the timeout of %s ran out", task.Timeout))
		defer cancel()
	}
	if task.Kind != control.TaskUsage {
		defer s.activity.begin()()
	}
	ctx, leave, err := s.gate.enter(ctx)
	if err != nil {
		return reply, err
	}
	defer leave()
	if task.Kind == control.TaskRun || task.Call != nil && task.Call.Start != nil {
		s.followPolicy(ctx)
	}
	reply.Result = control.Done()
	switch client := s.guest.client; task.Kind {
	case control.TaskNone:
	case control.TaskProbe:
		err = client.Probe(ctx, s.guest.enclosure.ProbeAddresses()...)
	case control.TaskStat:
		reply.Kind, err = client.Stat(ctx, string(task.Path))
	case control.TaskUsage:
		reply.Usage, err = s.usage(ctx)
	case control.TaskCredentials:
		err = s.setCredentials(ctx, task.Credentials)
	case control.TaskCall:
		err = s.relayCall(ctx, c, task.Call)
	case control.TaskRun, control.TaskCopyIn, control.TaskCopyOut:
		reply.Result, err = s.performOnPipes(ctx, c, task)
	default:
		err = fmt.Errorf("%w (a task of kind %q)", control.ErrOldSupervisor, task.Kind)
	}
	if err != nil && ctx.Err() != nil {
		err = context.Cause(ctx)
	}
	return reply, err
}

func (s *supervisor) usage(ctx context.Context) (usage *control.Usage, err error) {
	usage = &control.Usage{}
	_, usage.Tasks, usage.LastUsed = s.activity.read()
	if usage.Guest, err = s.guest.client.Usage(ctx); errors.Is(err, wire.ErrOldInit) {
		err = nil
	}
	return usage, err
}
