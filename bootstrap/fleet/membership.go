package fleet

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/spec"
)

// Membership is what a pool wants of its hosts.
type Membership struct {
	Pool
	Specs map[string]spec.Pool
	// Adopt takes hosts over from the pool of the same name, after an import.
	Adopt bool
	// Orphans are the tokens of destroyed resources that some host still has.
	Orphans []string
	// SparePods keeps a host from leaving while it runs pods on gVisor.
	SparePods bool
}

func (m Membership) orphansIn(report *spec.Report) []spec.Object {
	return slices.DeleteFunc(slices.Clone(report.Objects), func(o spec.Object) bool {
		return o.Kind == spec.KindPool || !slices.Contains(m.Orphans, o.Token)
	})
}

func (f *Fleet) member(m Membership, host string) Want {
	return Want{
		Ref:   spec.Ref{Kind: spec.KindPool, Name: m.Name, Hash: spec.Hash(m.Specs[host])},
		Token: m.UID,
		Check: func(report *spec.Report, object spec.Object) error {
			if spec.Digest(object.Outputs[spec.OutputAgent]) != f.agents.Digest(report.Facts.Architecture) {
				return spec.Fail("", errors.New("the host has another agent than this provider's"), "").With(spec.Waiting)
			}
			if left := m.orphansIn(report); len(left) > 0 {
				return fmt.Errorf("the host still has %s, which was destroyed while it was away", left[0].Label())
			}
			return nil
		},
	}
}

// SurveyMembers is Survey for the pool itself. It also sets m.Orphans.
func (f *Fleet) SurveyMembers(ctx context.Context, m *Membership, last map[string]Status) (map[string]Status, Failures) {
	f.readAll(ctx, m.Pool)
	m.Orphans = f.orphans(m.Pool, m.Orphans)
	return f.Survey(ctx, m.Pool, last, func(host string) Want {
		want := f.member(*m, host)
		check := want.Check
		want.Check = func(report *spec.Report, object spec.Object) error {
			if object.Outputs[spec.OutputFinished] == "" {
				return spec.Fail("", errors.New("the host's joining was cut short"), "").With(spec.Waiting)
			}
			return check(report, object)
		}
		return want
	})
}

// Join rolls the pool, and with it the agent, out to the named hosts.
func (f *Fleet) Join(ctx context.Context, m Membership, names []string) Outcome {
	return f.roll(ctx, m.Pool, names, task{
		label: fmt.Sprintf("pool %q", m.Name),
		needed: func(ctx context.Context, h *Host) (bool, error) {
			report, err := h.Report(ctx)
			if spec.CodeOf(err) == spec.NoAgent {
				return true, nil
			} else if err != nil {
				return false, err
			}
			held, _ := report.Find(spec.KindPool, "")
			reason, _ := f.member(m, h.Name).shortfall(report)
			return reason != "", spec.MayJoin(held, m.Name, m.UID, m.Adopt)
		},
		prepare: func(ctx context.Context, h *Host) error { return h.deliverUnlessInstalled(ctx) },
		apply:   func(ctx context.Context, h *Host) error { return f.join(ctx, m, h) },
	})
}

// deliverUnlessInstalled makes no lasting change: a delivered agent that is not asked to
// install itself is deleted when its session ends.
func (h *Host) deliverUnlessInstalled(ctx context.Context) error {
	report, err := h.Report(ctx)
	if err == nil && report.Agent != "" && report.Agent == h.fleet.agents.Digest(report.Facts.Architecture) {
		return nil
	}
	if err = h.deliver(ctx); spec.CodeOf(err) == spec.Busy {
		err = h.deliver(ctx) // if this gets through, the lock's error names the other apply
	}
	return err
}

func (f *Fleet) join(ctx context.Context, m Membership, h *Host) (err error) {
	if delivered := h.Seen().Agent == ""; delivered {
		defer func() {
			if err != nil {
				h.revert(ctx)
			}
		}()
		if err := h.refresh(ctx); err != nil { // the previous batch may have changed this very machine
			return err
		}
	}
	// If one machine had two names in the pool, each name's apply would undo the other's.
	if twin, _ := f.otherNameOf(ctx, m.Pool, h); twin != "" {
		return spec.Fail("join the pool", fmt.Errorf("it is the same machine as host %q", twin), "List it once.")
	}
	for _, orphan := range m.orphansIn(h.Seen()) {
		if _, err := h.change(ctx, spec.PathRemove, spec.Removal{Kind: orphan.Kind, Token: orphan.Token}); err != nil {
			return err
		}
	}
	return h.apply(ctx, f.member(m, h.Name), spec.Change{Pool: m.UID, Adopt: m.Adopt}, Goal{Spec: m.Specs[h.Name]})
}

// Finish marks the hosts that have joined, so that no other pool can take them over. Call
// it once the pool is sure to be saved. If it fails on a host, the next plan says so.
func (f *Fleet) Finish(ctx context.Context, pool Pool, names []string) {
	Each(f, pool, names, func(h *Host) error {
		if h.Seen() == nil {
			return nil
		}
		if held, _ := h.Seen().Find(spec.KindPool, ""); held.Token != pool.UID || held.Outputs[spec.OutputFinished] != "" {
			return nil
		}
		_, err := h.change(ctx, spec.PathFinish, pool.UID)
		return err
	})
}

// otherNameOf returns the host of a pool that is the same machine as h, reached at another
// address, or "". It compares boot IDs with the host that is named in the machine's pool
// record, and fails if that host cannot be read.
func (f *Fleet) otherNameOf(ctx context.Context, pool Pool, h *Host) (string, error) {
	report := h.Seen()
	held, _ := report.Find(spec.KindPool, "")
	name := held.Outputs[spec.OutputHost]
	if _, listed := pool.Hosts[name]; !listed || held.Token != pool.UID || f.Host(pool, name).link == h.link {
		return "", nil
	}
	other, err := f.Host(pool, name).Report(ctx)
	if err != nil || other.Boot != report.Boot {
		return "", err
	}
	return name, nil
}

// Leave cleans the hosts of leaving entirely, except a machine that is in staying
// under another address. While that cannot be told, because the address that may
// be its new one does not answer, its failure has the code Waiting.
func (f *Fleet) Leave(ctx context.Context, leaving Membership, staying Pool) Failures {
	removal := spec.Removal{Kind: spec.KindPool, Token: leaving.UID, Grace: leaving.DrainTimeout, SparePods: leaving.SparePods}
	if leaving.Adopt {
		removal.Adopt = leaving.Name
	}
	ctx, tracker, stopTracking := f.track(ctx, fmt.Sprintf("leaving pool %q", leaving.Name), len(leaving.Hosts))
	defer stopTracking()
	return collect(Each(f, leaving.Pool, leaving.Names(), func(h *Host) (err error) {
		defer func() { tracker.end(h.Name, err) }()
		h.log(ctx, "connecting")
		_, err = h.Report(ctx)
		if spec.CodeOf(err) == spec.NoAgent { // our files may have outlived the agent
			err = h.deliver(ctx)
		}
		if err != nil {
			return err
		}
		twin, err := f.otherNameOf(ctx, staying, h)
		if err != nil {
			return spec.Fail("wait for its successor", err, "").With(spec.Waiting)
		}
		// A rollout may have stopped before it told the machine its new name.
		if twin != "" || slices.ContainsFunc(staying.Names(), func(name string) bool {
			other := f.Host(staying, name).Seen()
			return other != nil && other.Boot == h.Seen().Boot
		}) {
			return nil
		}
		// An older agent would ignore SparePods.
		if leaving.SparePods && h.Seen().Agent != "" && slices.ContainsFunc(h.Seen().Objects, func(o spec.Object) bool { return o.Kind == spec.KindGVisor }) {
			if err := h.deliverUnlessInstalled(ctx); err != nil {
				return err
			}
		}
		h.log(ctx, "leaving the pool")
		_, err = h.change(ctx, spec.PathRemove, removal)
		return err
	}))
}
