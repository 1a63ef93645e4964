//go:build linux

package reconcile

import (
	"context"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/host/store"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/host/subject"
)

// restrict applies a job that is never rolled back. It writes no intent, which
// would need disk space, and would have a crash undo the job.
func (r *Reconciler) restrict(ctx context.Context, job *subject.Job) (err error) {
	record := job.Record
	if record.Result, err = r.Subjects[record.Kind].Apply(ctx, job); err != nil {
		return err
	}
	return store.Save(record)
}

// upgradeSubjects lets the subjects follow the agent that the pool has installed.
func (r *Reconciler) upgradeSubjects(ctx context.Context, progress Progress) {
	for kind, s := range r.Subjects {
		upgrader, ok := s.(subject.Upgrader)
		if !ok {
			continue
		}
		if records, _ := store.Records(kind); len(records) > 0 { // the change has checked that they can be read
			if err := upgrader.AgentChanged(ctx, records); err != nil {
				progress("upgrading what serves %s failed: %v", records[0].Label(), err)
			}
		}
	}
}
