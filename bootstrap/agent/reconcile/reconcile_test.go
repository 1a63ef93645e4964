//go:build linux

package reconcile

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/host/store"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/spec"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func assertSays(t *testing.T, err error, phrases ...string) {
	t.Helper()
	for _, phrase := range phrases {
		if err == nil || !strings.Contains(err.Error(), phrase) {
			t.Errorf("got %v, want an error that says %q", err, phrase)
		}
	}
}

// Whatever fails or is killed, the host has the last value that was applied
// whole, or reports that it has not, and keeps no bundle that nothing uses.
func TestFaultsLeaveTheLastGoodValue(t *testing.T) {
	host, r := newHost(t)
	random, good := rand.New(rand.NewPCG(1, 2)), map[string]string{}
	for step := range 60 {
		name := []string{"a", "b"}[random.IntN(2)]
		want := wanted{Value: fmt.Sprint("v", step), Fault: []string{"", "error", "crash"}[random.IntN(3)]}
		switch err := apply(t.Context(), r, change(spec.KindImage, name, want)); want.Fault {
		case "":
			must(t, err)
			good[name] = want.Value
		case "error":
			assertSays(t, err, "the proof failed")
		case "crash":
			r.Close()
			r = host.session(t)
			report, err := r.Report(t.Context())
			must(t, err)
			if object, found := report.Find(spec.KindImage, name); found && len(object.Differences) == 0 {
				t.Fatalf("step %d: a half-made change is reported as ready", step)
			}
			continue
		}
		for _, name := range []string{"a", "b"} {
			record, _ := store.Record(spec.KindImage, name)
			if got := host.value(spec.KindImage, name); got != good[name] || record.Outputs["value"] != good[name] {
				t.Fatalf("step %d: %s is %q and recorded as %q, want %q", step, name, got, record.Outputs["value"], good[name])
			}
		}
		if bundles, _ := os.ReadDir(bundleOf("")); len(bundles) != len(good)+1 {
			t.Fatalf("step %d: the bundles are %v, for the pool and %v", step, bundles, good)
		}
	}
}

func TestALostProviderDoesNotStopTheRollback(t *testing.T) {
	host, r := newHost(t)
	must(t, apply(t.Context(), r, change(spec.KindImage, "a", wanted{Value: "old"})))
	ctx, hangUp := context.WithCancel(t.Context())
	host.during = func(ctx context.Context, _ spec.Record) error {
		hangUp()
		return ctx.Err()
	}
	err := apply(ctx, r, change(spec.KindImage, "a", wanted{Value: "new"}))
	if got := host.value(spec.KindImage, "a"); !errors.Is(err, context.Canceled) || strings.Contains(err.Error(), "rollback") || got != "old" {
		t.Errorf("got %q after %v, want the old value", got, err)
	}
}

func TestAnUnknownFieldOrKindIsRefused(t *testing.T) {
	host, r := newHost(t)
	must(t, apply(t.Context(), r, change(spec.KindImage, "a", wanted{Value: "old"})))
	err := apply(t.Context(), r, change(spec.KindImage, "a", map[string]any{"value": "new", "read_only": true}))
	assertSays(t, err, `does not know the setting "read_only"`)
	if got := host.value(spec.KindImage, "a"); got != "old" {
		t.Errorf("the host has %q, want the old value", got)
	}
	assertSays(t, apply(t.Context(), r, change("novelty", "a", wanted{})), "does not know this kind")

	// An agent that was rolled back may find the records of a later one.
	must(t, store.Save(spec.Record{Ref: spec.Ref{Kind: "novelty", Name: "a"}}))
	report, err := r.Report(t.Context())
	must(t, err)
	if object, _ := report.Find("novelty", "a"); len(object.Differences) == 0 || !report.Strict {
		t.Errorf("a record of an unknown kind is reported as ready: %+v", report)
	}
}

func TestASecondApplyIsToldWhoHoldsTheHost(t *testing.T) {
	host, first := newHost(t)
	first.Close()
	must(t, apply(WithCaller(t.Context(), "the nightly job"), first, change(spec.KindImage, "a", wanted{Value: "first"})))
	second := host.session(t)
	impatient, cancel := context.WithTimeout(t.Context(), time.Millisecond)
	defer cancel()
	err := apply(impatient, second, change(spec.KindImage, "a", wanted{Value: "second"}))
	assertSays(t, err, "another apply is changing it: the nightly job")
	if spec.CodeOf(err) != spec.Busy || host.value(spec.KindImage, "a") != "first" {
		t.Errorf("got %v, and the host has %q", err, host.value(spec.KindImage, "a"))
	}
	if _, err := second.Report(t.Context()); err != nil {
		t.Errorf("a plan needs no lock: %v", err)
	}
	first.Close()
	must(t, apply(t.Context(), second, change(spec.KindImage, "a", wanted{Value: "second"})))
}

// Each change ends with a collection, which must spare what the others are making.
func TestChangesAtOnceKeepTheirBundles(t *testing.T) {
	_, r := newHost(t)
	var group sync.WaitGroup
	for i := range 16 {
		group.Go(func() {
			name := fmt.Sprint("n", i)
			if err := apply(t.Context(), r, change([]spec.Kind{spec.KindImage, spec.KindGVisor}[i%2], name, wanted{Value: name})); err != nil {
				t.Error(err)
			}
		})
	}
	group.Wait()
	report, err := r.Report(t.Context())
	must(t, err)
	if len(report.Objects) != 17 || slices.ContainsFunc(report.Objects, func(o spec.Object) bool { return o.Differences != nil }) {
		t.Errorf("the host has %+v", report.Objects)
	}
}

func TestAFailedRenameKeepsTheOldName(t *testing.T) {
	host, r := newHost(t)
	before := change(spec.KindImage, "before", wanted{Value: "v"})
	must(t, apply(t.Context(), r, before))
	for _, c := range []struct{ fault, before, after string }{{"error", "v", ""}, {"", "", "v"}} {
		after := change(spec.KindImage, "after", wanted{Value: "v", Fault: c.fault})
		after.Token = before.Token
		err := apply(t.Context(), r, after)
		if host.value(spec.KindImage, "before") != c.before || host.value(spec.KindImage, "after") != c.after {
			t.Errorf("after %v the host has %v", err, host.values)
		}
	}
}

func TestOnlyThePoolChangesItsHost(t *testing.T) {
	host, r := newHost(t)
	foreign := change(spec.KindImage, "a", wanted{Value: "v"})
	foreign.Pool = "another"
	assertSays(t, apply(t.Context(), r, foreign), "wait for the pool")
	_, err := r.Remove(t.Context(), spec.Removal{Kind: spec.KindPool, Token: "another"}, quiet)
	if must(t, err); len(host.values) != 1 {
		t.Errorf("the host has %v, want only its pool", host.values)
	}
}

func TestAPoolGoesLastAndOnlyIfAllElseHas(t *testing.T) {
	host, r := newHost(t)
	for _, kind := range []spec.Kind{spec.KindImage, spec.KindPolicy, spec.KindGVisor, spec.KindProfile} {
		must(t, apply(t.Context(), r, change(kind, "a", wanted{Value: "v"})))
	}
	remove := func() error {
		_, err := r.Remove(t.Context(), spec.Removal{Kind: spec.KindPool, Token: poolToken}, quiet)
		return err
	}
	r.StopContainers = func(context.Context) error { return errors.New("a container runs on") }
	assertSays(t, remove(), "a container runs on")
	if want := []spec.Kind{spec.KindProfile}; !slices.Equal(host.removed, want) {
		t.Errorf("removed %v from under a running container, want %v", host.removed, want)
	}
	r.StopContainers = r.StopSandboxes
	must(t, remove())
	if want := []spec.Kind{spec.KindProfile, spec.KindGVisor, spec.KindPolicy, spec.KindImage, spec.KindPool}; !slices.Equal(host.removed, want) {
		t.Errorf("removed %v, want %v", host.removed, want)
	}
}

func TestAHostWaitsForItsPodsOrStays(t *testing.T) {
	host, r := newHost(t)
	removal, pods := spec.Removal{Kind: spec.KindPool, Token: poolToken, SparePods: true}, []string{"default/web"}
	r.RunningPods = func(context.Context) []string { return pods }
	_, err := r.Remove(t.Context(), removal, quiet)
	if assertSays(t, err, "default/web"); spec.CodeOf(err) != spec.HasPods || len(host.removed) > 0 {
		t.Errorf("got %v, after removing %v", err, host.removed)
	}
	removal.Grace = time.Hour
	pods = nil
	r.Load = func(context.Context) (spec.Load, error) { pods = []string{"default/late"}; return spec.Load{}, nil }
	_, err = r.Remove(t.Context(), removal, quiet)
	if assertSays(t, err, "default/late"); len(host.removed) > 0 {
		t.Errorf("removed %v under a pod that came during the drain", host.removed)
	}
	r.Load = func(context.Context) (spec.Load, error) { return spec.Load{}, nil }
	_, err = r.Remove(t.Context(), removal, func(string, ...any) { pods = nil }) // they end once it says that it waits
	if must(t, err); len(host.values) > 0 {
		t.Errorf("the host still has %v", host.values)
	}
}
