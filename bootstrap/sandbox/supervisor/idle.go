//go:build linux

package supervisor

import (
	"context"
	"sync"
	"time"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/guest/wire"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/sandbox/control"
)

const (
	// idleSamples is how many times the guest is asked within pause_after.
	idleSamples = 4
	// idleCPUShare is the part of one CPU that a waiting workload may use, for timers.
	idleCPUShare = 0.02
)

// watchIdle asks the daemon for a pause whenever nobody has used the sandbox, and it
// has done nothing, for that long. It returns when the sandbox ends.
func (s *supervisor) watchIdle(pauseAfter time.Duration) {
	interval := pauseAfter / idleSamples
	var last wire.Work
	var lastTasks uint64
	for quiet := 0; sleep(s.life, interval); {
		tasks, running, _ := s.activity.read()
		usage, err := s.guest.client.Usage(s.life)
		allowance := time.Duration(float64(interval) * min(idleCPUShare, s.guest.limits.CPUs()/2))
		hasOwnValues := s.trust.lease.HasValues() // a pause would lose them
		if quiet++; err != nil || hasOwnValues || running > 0 || tasks != lastTasks || usage.Work.Since(last, allowance) {
			quiet = 0
		}
		if last, lastTasks = usage.Work, tasks; quiet == idleSamples {
			quiet = 0
			s.activity.markIdle(tasks)
			s.watchers.publish(control.Status{Idle: true})
		}
	}
}

// markIdle notes how many tasks had begun when the sandbox was found idle.
func (a *activity) markIdle(begun uint64) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.idleAt = begun
}

// stillIdle says whether no task has begun since then.
func (a *activity) stillIdle() bool {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.begun == a.idleAt && a.running == 0
}

// gate keeps tasks out while the sandbox's memory is being saved.
type gate struct {
	mu sync.Mutex
	// reopened is nil while the gate is open.
	reopened chan struct{}
	// inside ends when the tasks that have entered so far must stop.
	inside    context.Context
	interrupt context.CancelCauseFunc
}

// enter waits until the gate is open. The context that it returns ends with a save.
func (g *gate) enter(ctx context.Context) (_ context.Context, leave func(), err error) {
	g.mu.Lock()
	for g.reopened != nil {
		reopened := g.reopened
		g.mu.Unlock()
		if err := await(ctx, reopened); err != nil {
			return nil, nil, err
		}
		g.mu.Lock()
	}
	defer g.mu.Unlock()
	if g.inside == nil || g.inside.Err() != nil {
		g.inside, g.interrupt = context.WithCancelCause(context.Background())
	}
	// The task must see its interruption before it sees the guest's connection end,
	// so the interruption is its parent, and ctx only follows.
	task, cancel := context.WithCancelCause(g.inside)
	stop := context.AfterFunc(ctx, func() { cancel(context.Cause(ctx)) })
	return task, func() { stop(); cancel(nil) }, nil
}

// close lets no more tasks in until reopen is called. interrupt stops those inside.
func (g *gate) close() (interrupt context.CancelCauseFunc, reopen func()) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.reopened, interrupt = make(chan struct{}), g.interrupt; interrupt == nil {
		interrupt = func(error) {}
	}
	return interrupt, func() {
		g.mu.Lock()
		defer g.mu.Unlock()
		close(g.reopened)
		g.reopened = nil
	}
}
