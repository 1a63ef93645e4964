package fleet

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"testing"

	"pgregory.net/rapid"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/spec"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/transport"
	_ "github.com/sandfleet/terraform-provider-sandfleet/test/seeded"
)

func TestRolloutKeepsItsPromises(t *testing.T) {
	const healthy, broken, offline, dead, current = "healthy", "broken", "offline", "dead", "current"
	rapid.Check(t, func(t *rapid.T) {
		pool := Pool{Hosts: map[string]Member{}, BatchPercent: rapid.IntRange(1, 100).Draw(t, "percent"), MaxFailedHosts: rapid.IntRange(0, 4).Draw(t, "budget")}
		kinds := map[string]string{}
		for i, kind := range rapid.SliceOfN(rapid.SampledFrom([]string{healthy, healthy, healthy, broken, offline, dead, current}), 0, 20).Draw(t, "hosts") {
			name := fmt.Sprintf("h%02d", i)
			kinds[name], pool.Hosts[name] = kind, Member{Endpoint: transport.Endpoint{Address: name}}
		}
		urgent := rapid.Bool().Draw(t, "urgent")
		var mu sync.Mutex
		var tried []string
		outcome := New(nil, nil, func(context.Context, string, string) {}).roll(context.Background(), pool, pool.Names(), task{
			urgent: urgent,
			needed: func(_ context.Context, h *Host) (bool, error) {
				if kinds[h.Name] == dead {
					return false, spec.Fail("connect", errors.New("no route"), "").With(spec.Unreachable)
				}
				return kinds[h.Name] != current, nil
			},
			prepare: func(_ context.Context, h *Host) error {
				if kinds[h.Name] == offline {
					return errors.New("the download failed")
				}
				return nil
			},
			apply: func(_ context.Context, h *Host) error {
				mu.Lock()
				defer mu.Unlock()
				if tried = append(tried, h.Name); kinds[h.Name] == broken {
					return errors.New("the proof failed")
				}
				return nil
			},
		})

		if exceeded := len(outcome.Failures) > pool.MaxFailedHosts; exceeded != (outcome.Stopped != nil) {
			t.Fatalf("%d failures, stopped: %v", len(outcome.Failures), outcome.Stopped)
		}
		if len(outcome.Status) != len(kinds) {
			t.Fatalf("not every host has a status: %v", outcome.Status)
		}
		want := map[string]State{healthy: Ready, current: Ready, broken: Failed, offline: Failed, dead: Unreachable}
		for name, status := range outcome.Status {
			skipped := status.State == Pending && outcome.Stopped != nil && !urgent && !slices.Contains(tried, name)
			if status.State != want[kinds[name]] && !skipped {
				t.Fatalf("%s is %s, and ended as %s", name, kinds[name], status.State)
			}
		}
		// Only the batch that breaks the budget can overdraw it, and until one
		// host has passed, that batch is one host.
		proven := slices.ContainsFunc(tried, func(name string) bool { return kinds[name] == healthy })
		if most := pool.MaxFailedHosts + batchSize(len(kinds), pool.BatchPercent, proven); !urgent && outcome.Failures.count("") > most {
			t.Fatalf("%d hosts were broken, want at most %d", outcome.Failures.count(""), most)
		}
	})
}

func TestRefreshedStatus(t *testing.T) {
	want := Want{Ref: spec.Ref{Kind: spec.KindImage, Name: "python", Hash: "new"}, Token: "ours"}
	holding := func(hash, token string) *spec.Report {
		return &spec.Report{Objects: []spec.Object{{Ref: spec.Ref{Kind: spec.KindImage, Name: "python", Hash: hash}, Token: token}}}
	}
	down := spec.Fail("connect", errors.New("no route"), "").With(spec.Unreachable)
	for _, test := range []struct {
		report    *spec.Report
		err       error
		last, now State
	}{
		{holding("new", "ours"), nil, Failed, Ready},
		{holding("old", "ours"), nil, Ready, Drifted},
		{holding("old", "ours"), nil, Failed, Failed},
		{holding("old", "ours"), nil, Unreachable, Pending},
		{holding("new", "theirs"), nil, Ready, Drifted},
		{nil, down, Ready, Ready},
		{nil, down, Drifted, Drifted},
		{nil, brokenAgent(spec.ErrGarbage), Ready, Drifted},
		{nil, spec.NewerFormat(2), Ready, Failed},
	} {
		if got, _ := refreshedStatus(want, test.report, test.err, Status{State: test.last}); got.State != test.now {
			t.Errorf("%+v: got %+v", test, got)
		}
	}
}

func TestReportsAreDistrusted(t *testing.T) {
	report := spec.Report{Format: 1, Facts: spec.Facts{Architecture: spec.AMD64, Kernel: "6.1\x1b[2J\r\n"}}
	if err := clean(&report); err != nil || report.Facts.Kernel != "6.1" {
		t.Errorf("got %q, %v", report.Facts.Kernel, err)
	}
	for _, facts := range []spec.Facts{{Architecture: "../../etc/passwd"}, {Architecture: spec.AMD64, Shape: spec.Shape{MemoryMiB: -1}}} {
		if err := clean(&spec.Report{Format: 1, Facts: facts}); !errors.Is(err, spec.ErrGarbage) {
			t.Errorf("%+v: got %v", facts, err)
		}
	}
}
