//go:build linux

package reconcile

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/host/store"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/host/subject"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/spec"
)

// removalOrder puts each kind before those that it uses.
var removalOrder = slices.Concat([]spec.Kind{spec.KindAPI, spec.KindTenant, spec.KindProfile}, spec.RuntimeKinds(), []spec.Kind{spec.KindPolicy, spec.KindCredential, spec.KindImage})

// Remove takes away what bears the removal's token, and nothing else. Removing
// the pool takes everything.
func (r *Reconciler) Remove(ctx context.Context, removal spec.Removal, progress Progress) (spec.Report, error) {
	// Terraform removes through the connection that the old state describes. The rest of the
	// apply may connect another way, and must not find the host locked by this session.
	defer func() {
		r.changing.Lock()
		defer r.changing.Unlock()
		r.lock.releaseUnlessKept()
	}()
	return r.change(ctx, r.lock.take, progress, func() error {
		if removal.Destroyed != "" {
			return store.NoteDestroyed(removal.Destroyed)
		}
		if removal.Kind != spec.KindPool {
			r.recover(ctx, progress)
			return r.removeWhere(ctx, func(record spec.Record) bool { return record.Kind == removal.Kind && record.Token == removal.Token })
		}
		// With no record, what is here belongs to nobody, and goes too.
		pool, err := store.Record(spec.KindPool, "")
		if err == nil && pool.Token != removal.Token && pool.Name != removal.Adopt {
			return nil
		}
		if removal.SparePods {
			if err := r.awaitPods(ctx, removal.Grace, progress); err != nil {
				return err
			}
		}
		if err == nil && removal.Grace > 0 {
			r.drain(ctx, pool, removal.Grace, progress)
		}
		if removal.SparePods { // the cluster may have sent one during the drain
			if err := r.awaitPods(ctx, 0, progress); err != nil {
				return err
			}
		}
		return r.removePool(ctx, pool)
	})
}

func (r *Reconciler) removeWhere(ctx context.Context, match func(spec.Record) bool) error {
	records, err := store.Records("")
	if err != nil {
		return err
	}
	var problems []error
	for _, record := range records {
		if s, known := r.Subjects[record.Kind]; known && match(record) {
			if err := s.Remove(ctx, record); err != nil {
				problems = append(problems, spec.Fail("remove "+record.Label(), err, ""))
			} else {
				problems = append(problems, store.Forget(record))
			}
		}
	}
	return errors.Join(problems...)
}

// awaitPods gives the host's pods time to end, and fails if some are left. It
// changes nothing: only the cluster can move them, or keep new ones away.
func (r *Reconciler) awaitPods(ctx context.Context, grace time.Duration, progress Progress) error {
	deadline := time.Now().Add(grace)
	for announced := false; ; announced = true {
		pods := r.RunningPods(ctx)
		switch {
		case ctx.Err() != nil:
			return context.Cause(ctx)
		case len(pods) == 0:
			return nil
		case !time.Now().Before(deadline):
			return spec.Fail("leave the pool", fmt.Errorf("that would kill pods on gVisor: %s", spec.ListPods(pods)),
				"Move them with `kubectl drain`, then apply again.").With(spec.HasPods)
		case !announced:
			progress("waiting up to %s for pods: %s", grace, spec.ListPods(pods))
		}
		time.Sleep(time.Second)
	}
}

// drain closes the host to new sandboxes, and gives those that run time to end.
// It is a courtesy, so nothing that goes wrong here stops the removal.
func (r *Reconciler) drain(ctx context.Context, record spec.Record, grace time.Duration, progress Progress) {
	pool, _ := spec.Decode[spec.Pool](record)
	pool.Drain = true
	record.Hash = spec.Hash(pool)
	record.Spec, _ = json.Marshal(pool)
	if store.Save(record) != nil {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, grace)
	defer cancel()
	for announced := false; ctx.Err() == nil; announced = true {
		if load, err := r.Load(ctx); err != nil || load.Capacity.Used == (spec.Shape{}) {
			return
		}
		if !announced {
			progress("waiting up to %s for running sandboxes", grace)
		}
		time.Sleep(200 * time.Millisecond)
	}
}

// removePool removes everything of ours. The pool goes last, and only if all else
// has gone, so that a second try still has the records and the agent.
func (r *Reconciler) removePool(ctx context.Context, pool spec.Record) error {
	var problems []error
	for _, kind := range removalOrder {
		problems = append(problems, r.removeWhere(ctx, func(record spec.Record) bool { return record.Kind == kind }))
		if s, ok := r.Subjects[kind].(subject.Sweeper); ok {
			problems = append(problems, s.Sweep(ctx))
		}
		if kind != spec.KindProfile {
			continue
		}
		if err := r.StopSandboxes(ctx); err != nil { // with no profile, none can start
			problems = append(problems, fmt.Errorf("stop the sandboxes: %w", err))
		}
		if err := r.StopContainers(ctx); err != nil {
			return errors.Join(append(problems, err)...)
		}
	}
	if err := errors.Join(problems...); err != nil {
		return err
	}
	return r.Subjects[spec.KindPool].Remove(ctx, pool)
}
