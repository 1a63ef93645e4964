//go:build linux

package reconcile

import (
	"context"
	"os"
	"sync"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/host/store"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/host/subject"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/spec"
)

// staging holds what Stage has made and no change has used yet.
type staging struct {
	// running is read-locked by each Stage, whose files the collector would take for garbage.
	running sync.RWMutex
	results sync.Map // staged, by spec.Ref
}

type staged struct {
	result spec.Result
	pins   []*os.File
}

// Stage does the slow part of a change ahead of it. Other changes go on meanwhile.
func (r *Reconciler) Stage(ctx context.Context, change spec.Change, progress Progress) (done struct{}, err error) {
	stager, ok := r.Subjects[change.Kind].(subject.Stager)
	if !ok {
		return done, unknownKind(change.Kind, change.Name)
	}
	if err := r.lock.keep(ctx); err != nil {
		return done, err
	}
	if err := r.checkOwner(change); err != nil {
		return done, err
	}
	r.staging.running.RLock()
	defer r.staging.running.RUnlock()
	record := spec.Record{Format: spec.Format, Ref: change.Ref, Token: change.Token, Spec: change.Spec}
	var made staged
	if made.result, err = stager.Stage(ctx, &subject.Job{Record: record, Secrets: change.Secrets, Blobs: &r.blobs, Progress: progress}); err != nil {
		return done, explain(err)
	}
	for _, path := range made.result.Uses {
		if pin, err := store.Pin(path); err == nil { // without it, the change may have to build again
			made.pins = append(made.pins, pin)
		}
	}
	r.staging.results.Store(change.Ref, made)
	return done, nil
}

// take returns what was staged for a change, or nothing. It is no longer pinned,
// so the caller must keep the collector away until a record uses it.
func (s *staging) take(ref spec.Ref) spec.Result {
	value, _ := s.results.LoadAndDelete(ref)
	made, _ := value.(staged)
	for _, pin := range made.pins {
		_ = pin.Close() // it was only read
	}
	return made.result
}

// unlessRunning skips collect while something is being staged. The change that
// follows the staging collects instead.
func (s *staging) unlessRunning(collect func() error) error {
	if !s.running.TryLock() {
		return nil
	}
	defer s.running.Unlock()
	return collect()
}
