//go:build linux

package reconcile

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"time"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/host/layout"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/host/store"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/host/subject"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/spec"
)

// undoTimeout bounds a rollback, which carries on when the provider has gone.
const undoTimeout = 10 * time.Minute

// change runs one change under the host's lock, and returns a new report.
func (r *Reconciler) change(ctx context.Context, lock func(context.Context) error, progress Progress, run func() error) (spec.Report, error) {
	r.changing.Lock()
	defer r.changing.Unlock()
	if err := lock(ctx); err != nil {
		return spec.Report{}, err
	}
	if _, err := store.Records(""); err != nil { // such as a newer format
		return spec.Report{}, err
	}
	err := run()
	if err := r.staging.unlessRunning(func() error { return store.Collect(layout.Shelves()...) }); err != nil {
		progress("collecting unused files failed: %v", err)
	}
	if err != nil {
		return spec.Report{}, explain(err)
	}
	return r.Report(ctx)
}

// Apply makes the host match a change, or leaves it as it was. The exception is
// a change that restricts: see subject.Restrictor.
func (r *Reconciler) Apply(ctx context.Context, change spec.Change, progress Progress) (spec.Report, error) {
	return r.change(ctx, r.lock.keep, progress, func() error {
		if err := r.checkOwner(change); err != nil {
			return err
		}
		r.recover(ctx, progress)
		record := spec.Record{Format: spec.Format, Ref: change.Ref, Token: change.Token, Spec: change.Spec, Result: r.staging.take(change.Ref)}
		job := &subject.Job{Record: record, Secrets: change.Secrets, Blobs: &r.blobs, Progress: progress}
		if previous, err := store.Record(record.Kind, record.Name); err == nil {
			job.Previous = &previous
		}
		job.Renamed = underOldName(record)
		if r.adoptable(ctx, job) {
			record.Result = job.Previous.Result
			if err := store.Save(record); err != nil {
				return err
			}
		} else if err := r.try(ctx, job); err != nil {
			return err
		}
		if record.Kind == spec.KindPool {
			r.upgradeSubjects(ctx, progress)
		}
		// A resource that was renamed has left a record under its old name.
		return r.removeWhere(ctx, func(old spec.Record) bool { return old.Object().Became(record.Ref, record.Token) })
	})
}

// underOldName returns the record that a renamed resource has under its old name, or nil.
func underOldName(record spec.Record) *spec.Record {
	records, _ := store.Records(record.Kind) // the change has checked that they can be read
	for _, old := range records {
		if old.Object().Became(record.Ref, record.Token) {
			return &old
		}
	}
	return nil
}

// checkOwner checks that the change comes from the pool that owns the host.
func (r *Reconciler) checkOwner(change spec.Change) error {
	if _, known := r.Subjects[change.Kind]; !known {
		return unknownKind(change.Kind, change.Name)
	}
	if err := spec.CheckName(change.Name); err != nil {
		return err
	}
	pool, err := store.Record(spec.KindPool, "")
	switch {
	case err != nil && !errors.Is(err, fs.ErrNotExist):
		return err
	case change.Kind == spec.KindPool:
		return spec.MayJoin(pool.Object(), change.Name, change.Token, change.Adopt)
	case pool.Token != change.Pool:
		return spec.NotInPool()
	}
	return nil
}

// adoptable says that the host has just what is wanted, so that only the token
// changes. A pool always applies, because its hash does not cover the agent, and
// so does a credential, whose hash does not cover a write-only value.
func (r *Reconciler) adoptable(ctx context.Context, job *subject.Job) bool {
	return job.Record.Kind != spec.KindPool && job.Record.Kind != spec.KindCredential &&
		job.Previous != nil && job.Previous.Hash == job.Record.Hash &&
		len(r.observe(ctx, *job.Previous, map[string][]string{}).Differences) == 0
}

// try applies a job. Saving the record is the switch from the old to the new.
func (r *Reconciler) try(ctx context.Context, job *subject.Job) error {
	record := job.Record
	if restrictor, ok := r.Subjects[record.Kind].(subject.Restrictor); ok && restrictor.Restricts(job) {
		return r.restrict(ctx, job)
	}
	err := store.Intend(record)
	if err == nil {
		record.Result, err = r.Subjects[record.Kind].Apply(ctx, job)
	}
	if err == nil {
		err = store.Save(record)
	}
	if err == nil {
		r.blobs.Release(record.Uses)
		return store.ClearIntent()
	}
	if undoErr := r.undo(ctx, job.Record, job.Progress); undoErr != nil {
		job.Progress("the rollback failed: %v", undoErr)
		return spec.Fail("", fmt.Errorf("%w (the rollback failed too: %s)", err, spec.AsFailure(undoErr).Reason()), "")
	}
	return err
}

// recover undoes the change that a killed agent left half done.
func (r *Reconciler) recover(ctx context.Context, progress Progress) {
	if intent, interrupted := store.Intent(); interrupted {
		progress("undoing an interrupted change to %s", intent.Label())
		if err := r.undo(ctx, intent, progress); err != nil {
			progress("the rollback failed: %v", err) // what it left is reported as drift
		}
	}
}

// undo rolls back from a record that was tried to the one that is saved.
func (r *Reconciler) undo(ctx context.Context, tried spec.Record, progress Progress) error {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), undoTimeout)
	defer cancel()
	s, known := r.Subjects[tried.Kind]
	if !known {
		return store.ClearIntent()
	}
	saved, err := store.Record(tried.Kind, tried.Name)
	switch {
	case err != nil && tried.Kind == spec.KindPool:
		// With other records, this was no first join but the repair of a lost record.
		var others []spec.Record
		if others, err = store.Records(""); err == nil && len(others) == 0 {
			err = r.removePool(ctx, tried)
		}
	case err != nil:
		err = s.Remove(ctx, tried)
		if former := underOldName(tried); former != nil && err == nil {
			err = r.restore(ctx, *former, tried, progress)
		}
	case tried.Kind == spec.KindPool || saved.Hash != tried.Hash: // a failed repair has nothing to roll back to
		err = r.restore(ctx, saved, tried, progress)
	}
	return errors.Join(err, store.ClearIntent())
}

func (r *Reconciler) restore(ctx context.Context, saved, tried spec.Record, progress Progress) (err error) {
	progress("rolling back to the previous %s", saved.Label())
	job := &subject.Job{Record: saved, Previous: &tried, Blobs: &r.blobs, Progress: progress}
	if saved.Result, err = r.Subjects[saved.Kind].Apply(ctx, job); err != nil {
		return err
	}
	return store.Save(saved)
}

// Finish marks the pool as saved by Terraform. No other pool can then take the host over.
func (r *Reconciler) Finish(ctx context.Context, uid string, progress Progress) (spec.Report, error) {
	return r.change(ctx, r.lock.keep, progress, func() error {
		pool, err := store.Record(spec.KindPool, "")
		if err != nil || pool.Token != uid || pool.Outputs == nil {
			return spec.NotInPool()
		}
		pool.Outputs[spec.OutputFinished] = "true"
		return store.Save(pool)
	})
}
