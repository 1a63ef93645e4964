package fleet

import (
	"context"
	"slices"
	"sync"
)

// beginPreparing runs the task's prepare, once for each host. Urgent work
// prepares a host just before changing it instead, so that none waits for another.
func (r *rollout) beginPreparing(ctx context.Context, names []string) {
	for _, name := range names {
		if r.prepare != nil && !r.urgent && r.preparing[name] == nil {
			host := r.fleet.Host(r.pool, name)
			wait := sync.OnceValue(func() error { return r.finish(ctx, host, r.prepare(ctx, host), false) })
			r.preparing[name] = wait
			go wait() //nolint:errcheck // prepareBatch gets the same error
		}
	}
}

// prepareBatch returns the hosts that are ready for the change, and records the others' failures.
func (r *rollout) prepareBatch(ctx context.Context, batch []string) []string {
	r.beginPreparing(ctx, batch)
	return slices.DeleteFunc(slices.Clone(batch), func(name string) bool {
		wait := r.preparing[name]
		if wait == nil || wait() == nil {
			return false
		}
		r.record(ctx, name, wait())
		return true
	})
}

// awaitPreparations keeps a rollout that has stopped early from leaving work behind.
func (r *rollout) awaitPreparations() {
	for _, wait := range r.preparing {
		_ = wait() // the host's status already says that it was not changed
	}
}
