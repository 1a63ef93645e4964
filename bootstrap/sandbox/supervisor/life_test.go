//go:build linux

package supervisor_test

import (
	"context"
	"errors"
	"io"
	"os"
	"slices"
	"testing"
	"time"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/guest/wire"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/sandbox/control"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/spec"
	"github.com/sandfleet/terraform-provider-sandfleet/test/fakemachine"
)

func TestRunEndsTheSandbox(t *testing.T) {
	r := newRig(t).start()
	task := shell(`echo "$A $(cat secrets/token)"; exit 3`)
	task.Env, task.Secrets = wire.Strings{"A=1"}, []wire.Secret{{Name: "token", Value: []byte("2")}}
	result, output := r.run(task)
	if result.ExitCode != 3 || output != "1 2\n" || result.Start != "cold" || result.State != "" {
		t.Errorf("got %+v and %q", *result, output)
	}
	if !r.entry.ID.Ending() {
		t.Error("the caller heard of the end before the room was given up")
	}
	r.leavesNothing()
	want := []fakemachine.Step{fakemachine.Enclose, fakemachine.Boot, fakemachine.LimitCPU, fakemachine.LimitCPU, fakemachine.Kill, fakemachine.Disconnect, fakemachine.Clean}
	if !slices.Equal(r.steps, want) {
		t.Errorf("the steps were %q", r.steps)
	}
}

func TestStartIsWarmOnlyIfTheCallerWaitedForNoBoot(t *testing.T) {
	t.Run("booted", func(t *testing.T) {
		r := newRig(t)
		r.entry.Warm = true
		r.start().watch()()
		waiting := r.machine().MilliCPUs.Load()
		if result := r.create(control.Task{}); result.Start != "warm" || result.State != control.Running {
			t.Errorf("got %+v", *result)
		}
		if claimed := r.machine().MilliCPUs.Load(); waiting != 10 || claimed != 1000 {
			t.Errorf("its CPU limit was %d while warm, and %d once claimed", waiting, claimed)
		}
	})
	t.Run("still booting", func(t *testing.T) {
		r := newRig(t)
		r.entry.Warm = true
		_, release := r.hold(fakemachine.Boot)
		ours, theirs, err := control.Pair()
		r.must(err)
		r.start().handOverWithoutRequest(theirs)
		_, _ = io.Copy(io.Discard, r.order(control.Order{Kind: control.OrderDeadline})) // orders are taken in turn
		close(release)
		call, err := control.BeginOn(t.Context(), ours, &control.Task{Kind: control.TaskNone})
		r.must(err)
		if reply, err := call.Finish(nil, nil, nil); err != nil || reply.Result.Start != "cold" {
			t.Errorf("got %+v, %v", reply.Result, err)
		}
	})
}

func (r *rig) handOverWithoutRequest(caller control.Conn) {
	conn, err := control.Dial(r.entry.ID.Socket())
	r.must(err)
	r.must(errors.Join(conn.SendConn(control.Order{Kind: control.OrderServe, Claim: &r.claim}, caller), conn.Close(), caller.Close()))
}

func TestFailedStartTellsItsCallerAndLeavesNothing(t *testing.T) {
	for _, step := range []fakemachine.Step{fakemachine.Enclose, fakemachine.Boot, fakemachine.LimitCPU} {
		t.Run(string(step), func(t *testing.T) {
			r := newRig(t)
			fail := make(chan struct{})
			r.hooks[step] = func(context.Context) error {
				<-fail
				return errors.New("planted")
			}
			ours, theirs, err := control.Pair()
			r.must(err)
			r.start().handOverWithoutRequest(theirs)
			_, _ = io.Copy(io.Discard, r.order(control.Order{Kind: control.OrderDeadline}))
			close(fail)
			call, err := control.BeginOn(t.Context(), ours, new(shell("true")))
			r.must(err)
			reply, _ := call.Finish(nil, nil, nil)
			r.ended(reply.Result, control.Failed, "planted")
			r.leavesNothing()
		})
	}
}

func TestFailedCleanUpKeepsTheEntryForTheDaemon(t *testing.T) {
	for _, step := range []fakemachine.Step{fakemachine.Kill, fakemachine.Disconnect, fakemachine.Clean} {
		t.Run(string(step), func(t *testing.T) {
			r, planted := newRig(t), errors.New("planted")
			r.hooks[step] = func(context.Context) error { return planted }
			result, _ := r.start().run(shell("true"))
			r.ended(result, control.Exited, "")
			<-r.exited
			if !errors.Is(r.err, planted) || !r.entry.ID.Exists() {
				t.Errorf("the supervisor ended with %v, and its entry exists: %t", r.err, r.entry.ID.Exists())
			}
			// A mount or a process may be left in it.
			if _, err := os.Stat(r.entry.ID.Dir()); step != fakemachine.Disconnect && err != nil {
				t.Errorf("the directory was deleted: %v", err)
			}
		})
	}
}

func TestBootIsAbandoned(t *testing.T) {
	for name, abandon := range map[string]func(*rig){
		"at a stop":       func(r *rig) { r.order(control.Order{Kind: control.OrderStop, Result: control.Done()}) },
		"at a signal":     func(r *rig) { r.stop() },
		"at a lost claim": func(r *rig) { r.order(control.Order{Kind: control.OrderWatch, Claimed: true}) },
		"at the deadline": func(r *rig) { r.order(control.Order{Kind: control.OrderDeadline, Deadline: time.Now()}) },
		"if its caller goes": func(r *rig) {
			ours, theirs, err := control.Pair()
			r.must(errors.Join(err, ours.Send(shell("true")), ours.Close()))
			r.handOverWithoutRequest(theirs)
		},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			reached, _ := r.hold(fakemachine.Boot)
			r.start()
			<-reached
			abandon(r)
			r.leavesNothing()
		})
	}
}

func TestEveryCallerLearnsWhyTheSandboxEnded(t *testing.T) {
	for _, c := range []struct {
		end     func(*rig)
		outcome control.Outcome
		message string
	}{
		{func(r *rig) { r.machine().Crash(errors.New("panic")) }, control.Failed, "the sandbox stopped: panic"},
		{func(r *rig) { r.machine().RunOutOfMemory() }, control.OutOfMemory, "512 MiB"},
		{func(r *rig) { r.stop() }, control.Killed, "the host stopped"},
		{func(r *rig) { r.order(control.Order{Kind: control.OrderDeadline, Deadline: time.Now()}) }, control.Expired, "max_lifetime"},
	} {
		t.Run(string(c.outcome), func(t *testing.T) {
			r := newRig(t).created()
			status := r.watch()
			status()
			_, end := r.begin()
			follower, err := r.guest.Launch(t.Context(), *shell("exec sleep 1000").Command)
			r.must(err)
			c.end(r)
			_, _, err = follower.Next()
			for _, result := range []*control.Result{end(), control.ResultOf(err), status().End} {
				r.ended(result, c.outcome, c.message)
			}
			r.leavesNothing()
		})
	}
}

func TestDeadlineIsReplaced(t *testing.T) {
	r := newRig(t).created()
	set := func(deadline time.Time) {
		_, _ = io.Copy(io.Discard, r.order(control.Order{Kind: control.OrderDeadline, Deadline: deadline, Result: control.Endf(control.Expired, "its own")}))
	}
	set(time.Now().Add(time.Hour))
	set(time.Time{})
	_, end := r.begin()
	set(time.Now())
	r.ended(end(), control.Expired, "its own")
}

func TestGreedyCommandEndsAlone(t *testing.T) {
	r := newRig(t).created()
	_, end := r.begin()
	r.machine().Held.Store(505 << 20)
	// It holds too little to be blamed, so the sandbox goes on.
	if result, _ := r.run(shell("true")); result.ExitCode != 0 {
		t.Errorf("got %+v", *result)
	}
	r.ended(first(r.run(shell(`exec awk 'BEGIN { s = "x"; while (length(s) < 60000000) s = s s; for (;;) system("sleep 1") }'`))), control.OutOfMemory, "512 MiB")
	r.machine().Held.Store(0)
	r.ended(first(r.run(shell("true"))), control.Exited, "")
	r.stop()
	r.ended(end(), control.Killed, "the host stopped")
}

func first(result *control.Result, _ string) *control.Result { return result }

func TestServiceMustOpenItsPort(t *testing.T) {
	for script, want := range map[string]string{
		"seq 1000; exit 9": "exit code 9 before port 1 opened; its last output: ",
		"exec sleep 1000":  "port 1 did not open within 20ms; it printed nothing",
	} {
		t.Run(script, func(t *testing.T) {
			r := newRig(t)
			service := &spec.Service{Command: shell(script).Command.Args, ReadyPort: 1, ReadyTimeout: time.Hour}
			if script == "exec sleep 1000" {
				service.ReadyTimeout = 20 * time.Millisecond
			}
			r.entry.Recipe.Profile.Service = service
			_, release := r.hold(fakemachine.Boot)
			status := r.start().watch()
			_, _ = io.Copy(io.Discard, r.order(control.Order{Kind: control.OrderDeadline}))
			close(release)
			if got := status(); got.Booted {
				t.Error("the sandbox counted as booted")
			} else {
				r.ended(got.End, control.Failed, want)
			}
			r.leavesNothing()
		})
	}
}
