//go:build linux

package reconcile

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"sync"
	"testing"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/host/layout"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/host/store"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/host/subject"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/spec"
	"github.com/sandfleet/terraform-provider-sandfleet/test/layouttest"
)

const poolToken = "pool-uid"

// wanted is the spec of every kind in these tests.
type wanted struct {
	Value string `json:"value"`
	// Fault is "error" or "crash". It strikes after the host has been changed.
	Fault string `json:"fault,omitempty"`
}

// fakeHost is a subject whose host is a map. Each value also has a real bundle.
type fakeHost struct {
	mu      sync.Mutex
	values  map[string]string
	removed []spec.Kind
	// during, if set, runs in the middle of each Apply.
	during func(context.Context, spec.Record) error
}

func newHost(t *testing.T) (*fakeHost, *Reconciler) {
	t.Helper()
	layouttest.Root(t)
	if err := os.MkdirAll(layout.Data, 0o755); err != nil {
		t.Fatal(err)
	}
	host := &fakeHost{values: map[string]string{}}
	r := host.session(t)
	if err := apply(t.Context(), r, change(spec.KindPool, "test", wanted{Value: "pool"})); err != nil {
		t.Fatal(err)
	}
	return host, r
}

// session is the reconciler of one more connection from a provider.
func (h *fakeHost) session(t *testing.T) *Reconciler {
	nothing := func(context.Context) error { return nil }
	r := &Reconciler{StopSandboxes: nothing, StopContainers: nothing, Subjects: map[spec.Kind]subject.Subject{
		spec.KindPool: h, spec.KindGVisor: h, spec.KindImage: h, spec.KindPolicy: h, spec.KindProfile: h,
	}}
	t.Cleanup(r.Close)
	return r
}

func (h *fakeHost) value(kind spec.Kind, name string) string {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.values[spec.Ref{Kind: kind, Name: name}.Label()]
}

func (h *fakeHost) Observe(_ context.Context, record spec.Record) []string {
	if want, _ := spec.Decode[wanted](record); h.value(record.Kind, record.Name) != want.Value {
		return []string{"it has another value"}
	}
	return nil
}

func bundleOf(value string) string { return filepath.Join(layout.Images, value) }

func (h *fakeHost) Apply(ctx context.Context, job *subject.Job) (spec.Result, error) {
	want, err := spec.Decode[wanted](job.Record)
	if err != nil {
		return spec.Result{}, err
	}
	if err := store.Build(bundleOf(want.Value), func(string) (store.Known, error) { return nil, nil }); err != nil {
		return spec.Result{}, err
	}
	h.mu.Lock()
	h.values[job.Record.Label()] = want.Value
	h.mu.Unlock()
	if h.during != nil {
		if err := h.during(ctx, job.Record); err != nil {
			return spec.Result{}, err
		}
	}
	switch want.Fault {
	case "error":
		return spec.Result{}, errors.New("the proof failed")
	case "crash":
		runtime.Goexit()
	}
	return spec.Result{Uses: []string{bundleOf(want.Value)}, Outputs: map[string]string{"value": want.Value}}, nil
}

func (h *fakeHost) Remove(_ context.Context, record spec.Record) error {
	h.mu.Lock()
	defer h.mu.Unlock()
	delete(h.values, record.Label())
	h.removed = append(h.removed, record.Kind)
	return nil
}

func change(kind spec.Kind, name string, value any) spec.Change {
	c := spec.Change{Ref: spec.Ref{Kind: kind, Name: name, Hash: spec.Hash(value)}, Pool: poolToken, Token: fmt.Sprint(kind, name)}
	if kind == spec.KindPool {
		c.Token = poolToken
	}
	c.Spec, _ = json.Marshal(value)
	return c
}

var errCrashed = errors.New("the agent was killed")

func quiet(string, ...any) {}

// apply returns errCrashed if the subject ended the goroutine that made the change.
func apply(ctx context.Context, r *Reconciler, c spec.Change) error {
	done := make(chan error)
	go func() {
		err := errCrashed
		defer func() { done <- err }()
		_, err = r.Apply(ctx, c, quiet)
	}()
	return <-done
}
