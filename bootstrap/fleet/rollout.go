package fleet

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"sync/atomic"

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

// sharedRollout is what the resources of a pool share: the turn to change a
// batch of hosts, and the hosts that have failed.
type sharedRollout struct {
	turn   chan struct{}
	holder atomic.Pointer[string] // the label of the last resource to take the turn
	mu     sync.Mutex
	failed map[string]bool
}

func (r *sharedRollout) fail(host string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.failed[host] = true
}

func (r *sharedRollout) failedHosts() []string {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Sorted(maps.Keys(r.failed))
}

// task is a rollout's work.
type task struct {
	label string
	// needed says whether the host has to change. It changes nothing itself.
	needed func(context.Context, *Host) (bool, error)
	// prepare, if set, does slow work that no sandbox can notice, such as an
	// upload. It needs no turn, and so holds up no other resource.
	prepare func(context.Context, *Host) error
	// apply changes the host, and proves the change.
	apply func(context.Context, *Host) error
	// urgent work goes to every host at once, whatever has failed.
	urgent bool
}

// rollout is the state of one resource's rollout.
type rollout struct {
	Outcome
	task
	fleet   *Fleet
	pool    Pool
	shared  *sharedRollout
	tracker *tracker
	// preparing holds a function for each host whose preparation has begun, which waits for its end.
	preparing map[string]func() error
}

// roll runs a rollout: it looks at every host, then changes those that need it, batch by
// batch, for as long as the failure budget lasts.
func (f *Fleet) roll(ctx context.Context, pool Pool, names []string, t task) Outcome {
	ctx, tracker, stopTracking := f.track(ctx, t.label, len(names))
	defer stopTracking()
	r := &rollout{Outcome: Outcome{Status: map[string]Status{}, Failures: Failures{}}, task: t, fleet: f, pool: pool, tracker: tracker, preparing: map[string]func() error{}}
	r.shared = f.rollouts.get(pool.UID, func() *sharedRollout { return &sharedRollout{turn: make(chan struct{}, 1), failed: map[string]bool{}} })

	ahead, stopPreparing := context.WithCancel(ctx)
	defer r.awaitPreparations()
	defer stopPreparing()

	todo := r.look(ctx, names)
	for proven := false; len(todo) > 0 && (t.urgent || r.stop(ctx, nil) == nil); {
		size := batchSize(len(pool.Hosts), pool.BatchPercent, proven)
		if t.urgent || size > len(todo) {
			size = len(todo)
		}
		batch, rest := r.prepareBatch(ctx, todo[:size]), todo[size:]
		if len(batch) > 0 { // the next batch gets ready while this one changes
			r.beginPreparing(ahead, rest[:min(len(rest), batchSize(len(pool.Hosts), pool.BatchPercent, true))])
		}
		if !r.takeTurn(ctx) {
			todo = slices.Concat(batch, rest)
			break
		}
		proven = r.applyBatch(ctx, batch) || proven
		if todo = rest; !t.urgent {
			<-r.shared.turn
		}
	}
	for _, name := range todo {
		r.Status[name] = Status{State: Pending, Reason: "the rollout stopped before this host"}
	}
	if len(todo) > 0 || len(r.Failures) > 0 {
		r.Stopped = r.stop(ctx, todo)
	}
	return r.Outcome
}

// applyBatch says whether the change has succeeded on some host.
func (r *rollout) applyBatch(ctx context.Context, batch []string) (proven bool) {
	errs := Each(r.fleet, r.pool, batch, func(h *Host) (err error) {
		if r.prepare != nil && r.urgent {
			err = r.prepare(ctx, h)
		}
		if err == nil {
			err = r.apply(ctx, h)
		}
		return r.finish(ctx, h, err, true)
	})
	for name, err := range errs {
		r.record(ctx, name, err)
		proven = proven || err == nil
	}
	return proven
}

// finish tells the tracker that a host has ended a phase, which may be its last.
// After a timeout or an interrupt it adds the host's step to the error.
func (r *rollout) finish(ctx context.Context, h *Host, err error, last bool) error {
	if err == nil && !last {
		r.tracker.begin(h.Name, "")
	} else if step := r.tracker.end(h.Name, err); err != nil && ctx.Err() != nil {
		return spec.Fail(step, err, "")
	}
	return err
}

// look records the hosts that need nothing or cannot be reached, and returns
// the rest. Hosts that have already failed come last, so that none is tried first.
func (r *rollout) look(ctx context.Context, names []string) []string {
	errNeeded := errors.New("needs the change")
	results := Each(r.fleet, r.pool, names, func(h *Host) error {
		r.tracker.begin(h.Name, "connecting")
		needed, err := r.needed(ctx, h)
		if err = r.finish(ctx, h, err, !needed); needed && err == nil {
			return errNeeded
		}
		return err
	})
	var healthy, suspect []string
	failed := r.shared.failedHosts()
	for _, name := range slices.Sorted(maps.Keys(results)) {
		switch err := results[name]; {
		case !errors.Is(err, errNeeded):
			r.record(ctx, name, err)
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
func (r *rollout) takeTurn(ctx context.Context) bool {
	if r.urgent {
		return true
	}
	r.tracker.block(func() string { return *cmp.Or(r.shared.holder.Load(), new("another resource")) })
	defer r.tracker.block(nil)
	select {
	case r.shared.turn <- struct{}{}:
		r.shared.holder.Store(&r.label)
	case <-ctx.Done():
		return false
	}
	if r.stop(ctx, nil) != nil {
		<-r.shared.turn
		return false
	}
	return true
}

func (r *rollout) record(ctx context.Context, name string, err error) {
	drain := r.pool.Hosts[name].Drain
	if err == nil {
		r.Status[name] = UpToDate(drain)
		return
	}
	failure := spec.AsFailure(err)
	r.Failures[name], r.Status[name] = failure, statusOf(failure)
	// A drained host may well be down for repair, and a timeout is no host's fault.
	if excused := drain && failure.Code == spec.Unreachable || ctx.Err() != nil; !excused {
		r.shared.fail(name)
	}
}

// stop returns why the rollout cannot go on, or nil.
func (r *rollout) stop(ctx context.Context, untouched []string) error {
	var why string
	switch failed := r.shared.failedHosts(); {
	case errors.Is(ctx.Err(), context.DeadlineExceeded):
		why = "The rollout timed out. Allow more time in `timeouts`, then apply again."
	case ctx.Err() != nil:
		why = "The rollout was interrupted. Apply again to finish it."
	case r.Failures.count(spec.Busy) > 0:
		why = fmt.Sprintf("The rollout stopped, because another apply is changing %s. Apply again when that one has ended.", ListHosts(r.Failures.hosts(spec.Busy)))
	case r.Failures.count(spec.TooNew) > 0:
		why = fmt.Sprintf("The rollout stopped, because a later release of the provider has changed %s. Upgrade the provider, then apply again.", ListHosts(r.Failures.hosts(spec.TooNew)))
	case len(failed) > r.pool.MaxFailedHosts:
		why = fmt.Sprintf("The rollout stopped: %s failed, and the pool's rollout.max_failed_hosts is %d. "+
			"Fix the cause, or remove what failed from the pool, then apply again.", ListHosts(failed), r.pool.MaxFailedHosts)
	default:
		return nil
	}
	if len(untouched) > 0 {
		why += fmt.Sprintf(" Nothing was changed on %s.", ListHosts(untouched))
	}
	return errors.New(why)
}
