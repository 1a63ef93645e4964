//go:build linux

// Package reconcile runs the subjects on a host. It holds what they all share:
// ownership by token, one change at a time, rolling back after a failure or a
// crash, and collecting what is no longer used.
package reconcile

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"slices"
	"sync"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/agent/pool"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/host/capacity"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/host/layout"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/host/store"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/host/subject"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/spec"
)

// Progress receives lines for the provider's log.
type Progress func(format string, args ...any)

// Reconciler makes a host match the specs that it is given. A process has one.
type Reconciler struct {
	Subjects map[spec.Kind]subject.Subject
	// StopSandboxes ends every sandbox, and returns once nothing of them is left.
	StopSandboxes func(context.Context) error
	// StopContainers does the same for those of Docker and the like. If it fails,
	// they may still need their runtime and their policy.
	StopContainers func(context.Context) error
	// RunningPods names the pods that StopContainers would kill.
	RunningPods func(context.Context) []string
	// Load asks the daemon what the sandboxes are doing.
	Load func(context.Context) (spec.Load, error)

	blobs    store.Blobs
	changing sync.Mutex
	staging  staging
	lock     hostLock
}

// Report observes the whole host, and changes nothing.
func (r *Reconciler) Report(ctx context.Context) (spec.Report, error) {
	records, err := store.Records("")
	if err != nil {
		return spec.Report{}, err
	}
	facts, err := capacity.Facts()
	if err != nil {
		return spec.Report{}, err
	}
	report := spec.Report{Format: spec.Format, Strict: true, Agent: pool.Running(), Boot: capacity.Boot(), Facts: facts, Objects: make([]spec.Object, len(records))}
	report.Destroyed = store.Destroyed()
	intent, interrupted := store.Intent()
	ctx, verified := subject.WithShared(ctx), map[string][]string{}
	for i, record := range records {
		report.Objects[i] = r.observe(ctx, record, verified)
		if interrupted && intent.Kind == record.Kind && intent.Token == record.Token {
			report.Objects[i].Differences = append(report.Objects[i].Differences, "a change to it has not finished")
		}
	}
	return report, nil
}

// observe checks one record. verified remembers the bundles that records share.
func (r *Reconciler) observe(ctx context.Context, record spec.Record, verified map[string][]string) spec.Object {
	object := record.Object()
	for _, path := range record.Uses {
		if _, done := verified[path]; !done && !store.IsBlob(path) { // blobs are only a cache
			verified[path] = store.Verify(path)
		}
		object.Differences = append(object.Differences, verified[path]...)
	}
	if s, known := r.Subjects[record.Kind]; known {
		object.Differences = append(object.Differences, s.Observe(ctx, record)...)
		if advisor, ok := s.(subject.Advisor); ok {
			object.Warnings = advisor.Advise(record)
		}
	} else {
		object.Differences = append(object.Differences, spec.AsFailure(unknownKind(record.Kind, record.Name)).Cause)
	}
	return object
}

// Resolve has a subject answer a question.
func (r *Reconciler) Resolve(ctx context.Context, question spec.Question, progress Progress) (json.RawMessage, error) {
	resolver, ok := r.Subjects[question.Kind].(subject.Resolver)
	if !ok {
		return nil, unknownKind(question.Kind, "")
	}
	answer, err := resolver.Resolve(ctx, &subject.Job{Secrets: question.Secrets, Blobs: &r.blobs, Progress: progress}, question.Query)
	if err != nil {
		return nil, err
	}
	return json.Marshal(answer)
}

// Missing returns the digests of the blobs that the host lacks. Those that it
// has are kept until a change has used them.
func (r *Reconciler) Missing(ctx context.Context, digests []spec.Digest) ([]spec.Digest, error) {
	if err := r.lock.keep(ctx); err != nil {
		return nil, err
	}
	return slices.DeleteFunc(digests, r.blobs.Has), nil
}

// Receive stores an upload.
func (r *Reconciler) Receive(ctx context.Context, digest spec.Digest, content io.Reader) error {
	if err := r.lock.keep(ctx); err != nil {
		return err
	}
	if err := r.blobs.Add(digest, content); err != nil {
		return explain(spec.Fail("receive an upload", err, ""))
	}
	return nil
}

// Tidy collects the bundles that sandboxes were still using at the last change.
// It gives way to an apply. Blobs stay, for the next try of one that failed.
func (r *Reconciler) Tidy(ctx context.Context) error {
	if _, err := store.Record(spec.KindPool, ""); err != nil {
		return nil //nolint:nilerr // with no record, everything would look unused
	}
	if err := r.lock.take(ctx); err != nil {
		return nil //nolint:nilerr // the apply collects for itself
	}
	defer r.lock.release()
	return store.Collect(layout.Runtimes, layout.Images)
}

// Close waits for the change under way, and releases the host's lock.
func (r *Reconciler) Close() {
	r.changing.Lock()
	defer r.changing.Unlock()
	r.staging.running.Lock()
	defer r.staging.running.Unlock()
	r.lock.release()
}

func unknownKind(kind spec.Kind, name string) error {
	return spec.NotUnderstood(spec.Ref{Kind: kind, Name: name}, "this kind of resource")
}

// explain adds the remedy for the one fault that any step can meet.
func explain(err error) error {
	if store.IsFull(err) {
		failure := spec.AsFailure(err)
		failure.Remedy = fmt.Sprintf("Free some space for %s and %s, then apply again.", layout.Data, layout.Programs)
		return failure
	}
	return err
}
