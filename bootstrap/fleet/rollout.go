package fleet

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/spec"
)

// Outcome is what came of a rollout.
type Outcome struct {
	// Status has an entry for every host that the rollout was given.
	Status   map[string]Status
	Failures Failures
	// Stopped is why the apply must fail. Without it, Failures are warnings.
	Stopped error
}

// rollout is what the resources of a pool share: the turn to disturb a batch of
// hosts, and the hosts that have failed.
type rollout struct {
	turn   chan struct{}
	mu     sync.Mutex
	failed map[string]bool
}

func (r *rollout) fail(host string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.failed[host] = true
}

func (r *rollout) failedHosts() []string {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Sorted(maps.Keys(r.failed))
}

// task is a rollout's work.
type task struct {
	// needed says whether the host has to change. It changes nothing itself.
	needed func(context.Context, *Host) (bool, error)
	// apply changes the host, and proves the change.
	apply func(context.Context, *Host) error
	// urgent work goes to every host at once, whatever has failed.
	urgent bool
}

// progress is one resource's rollout.
type progress struct {
	Outcome
	pool   Pool
	shared *rollout
}

// roll is the whole story of an apply: look at every host, then change those
// that need it, batch by batch, for as long as the failure budget lasts.
func (f *Fleet) roll(ctx context.Context, pool Pool, names []string, t task) Outcome {
	p := &progress{Outcome: Outcome{Status: map[string]Status{}, Failures: Failures{}}, pool: pool}
	p.shared = f.rollouts.get(pool.UID, func() *rollout { return &rollout{turn: make(chan struct{}, 1), failed: map[string]bool{}} })

	todo := f.look(ctx, p, names, t)
	proven := false
	for len(todo) > 0 && p.takeTurn(ctx, t.urgent) {
		size := batchSize(len(pool.Hosts), pool.BatchPercent, proven)
		if t.urgent || size > len(todo) {
			size = len(todo)
		}
		for name, err := range Each(f, pool, todo[:size], func(h *Host) error { return t.apply(ctx, h) }) {
			p.record(ctx, name, err)
			proven = proven || err == nil
		}
		if todo = todo[size:]; !t.urgent {
			<-p.shared.turn
		}
	}
	for _, name := range todo {
		p.Status[name] = Status{State: Pending, Reason: "the rollout stopped before this host"}
	}
	if len(todo) > 0 || len(p.Failures) > 0 {
		p.Stopped = p.stop(ctx, todo)
	}
	return p.Outcome
}

// look settles the hosts that need nothing or cannot be reached, and returns
// the rest. Hosts that have already failed come last, as the worst of canaries.
func (f *Fleet) look(ctx context.Context, p *progress, names []string, t task) []string {
	errNeeded := errors.New("needs the change")
	results := Each(f, p.pool, names, func(h *Host) error {
		needed, err := t.needed(ctx, h)
		if needed && err == nil {
			return errNeeded
		}
		return err
	})
	var healthy, suspect []string
	failed := p.shared.failedHosts()
	for _, name := range slices.Sorted(maps.Keys(results)) {
		switch err := results[name]; {
		case !errors.Is(err, errNeeded):
			p.record(ctx, name, err)
		case slices.Contains(failed, name):
			suspect = append(suspect, name)
		default:
			healthy = append(healthy, name)
		}
	}
	return append(healthy, suspect...)
}

// batchSize is one host until the change has been proven on one.
func batchSize(hosts, percent int, proven bool) int {
	if !proven {
		return 1
	}
	return max(1, (hosts*percent+99)/100)
}

// takeTurn waits until no other resource has a batch under way. It is false if
// the rollout must stop.
func (p *progress) takeTurn(ctx context.Context, urgent bool) bool {
	if urgent {
		return true
	}
	select {
	case p.shared.turn <- struct{}{}:
	case <-ctx.Done():
		return false
	}
	if p.stop(ctx, nil) != nil {
		<-p.shared.turn
		return false
	}
	return true
}

func (p *progress) record(ctx context.Context, name string, err error) {
	drain := p.pool.Hosts[name].Drain
	if err == nil {
		p.Status[name] = UpToDate(drain)
		return
	}
	failure := spec.AsFailure(err)
	p.Failures[name], p.Status[name] = failure, statusOf(failure)
	// A drained host may well be down for repair, and a timeout is no host's fault.
	if excused := drain && failure.Code == spec.Unreachable || ctx.Err() != nil; !excused {
		p.shared.fail(name)
	}
}

// stop returns why the rollout cannot go on, or nil.
func (p *progress) stop(ctx context.Context, untouched []string) error {
	var why string
	switch failed := p.shared.failedHosts(); {
	case errors.Is(ctx.Err(), context.DeadlineExceeded):
		why = "The rollout timed out. Allow more time in `timeouts`, then apply again."
	case ctx.Err() != nil:
		why = "The rollout was interrupted. Apply again to finish it."
	case p.Failures.count(spec.Busy)+p.Failures.count(spec.TooNew) > 0:
		why = "The rollout stopped, since no failure budget covers this."
	case len(failed) > p.pool.MaxFailedHosts:
		why = fmt.Sprintf("The rollout stopped: %s failed, and the pool's rollout.max_failed_hosts is %d. "+
			"Mend the cause, or remove what failed from the pool, then apply again.", ListHosts(failed), p.pool.MaxFailedHosts)
	default:
		return nil
	}
	if len(untouched) > 0 {
		why += fmt.Sprintf(" Nothing was changed on %s.", ListHosts(untouched))
	}
	return errors.New(why)
}
