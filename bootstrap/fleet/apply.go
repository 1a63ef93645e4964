package fleet

import (
	"context"
	"errors"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/spec"
)

// Goal is what every host should have for one resource of a pool.
type Goal struct {
	// Identity is what gets hashed: the content, without where it comes from.
	Identity any
	// Spec goes to the subject as JSON, encoded anew for each host.
	Spec any
	// Secrets go with it, and stay in the agent's memory.
	Secrets any
	// Uploads, if set, lists the blobs that a host of an architecture must be sent.
	Uploads func(ctx context.Context, arch string) ([]Blob, error)
	// Staged has each host do its downloading and building before the change, while
	// other resources change. The subject must be a subject.Stager.
	Staged bool
	// Urgent sends the change to every host at once, whatever the rollout says.
	Urgent bool
}

// Apply rolls a goal out to the named hosts.
func (f *Fleet) Apply(ctx context.Context, pool Pool, names []string, want Want, goal Goal) Outcome {
	change := spec.Change{Pool: pool.UID}
	return f.roll(ctx, pool, names, task{
		label:  want.Label(),
		urgent: goal.Urgent,
		needed: func(ctx context.Context, h *Host) (bool, error) {
			report, err := h.Report(ctx)
			if spec.CodeOf(err) == spec.NoAgent {
				return false, spec.NotInPool()
			} else if err != nil {
				return false, err
			}
			if !report.InPool(pool.UID) {
				return false, spec.NotInPool()
			}
			reason, _ := want.shortfall(report)
			return reason != "", nil
		},
		prepare: func(ctx context.Context, h *Host) error { return h.prepare(ctx, want, change, goal) },
		apply:   func(ctx context.Context, h *Host) error { return h.apply(ctx, want, change, goal) },
	})
}

// prepare brings a host all that it needs for a change.
func (h *Host) prepare(ctx context.Context, want Want, change spec.Change, goal Goal) error {
	report := h.Seen()
	if err := report.CheckUnderstood(want.Ref, goal.Spec); err != nil {
		return err
	}
	if held, _ := report.Find(want.Kind, want.Name); held.Hash == want.Hash && len(held.Differences) == 0 {
		return nil // only the owner's token changes
	}
	if goal.Uploads != nil {
		blobs, err := goal.Uploads(ctx, report.Facts.Architecture)
		if err != nil {
			return err
		}
		if err := h.upload(ctx, blobs); err != nil {
			return err
		}
	}
	if !goal.Staged || report.Agent != h.fleet.agents.Digest(report.Facts.Architecture) { // an older agent cannot stage
		return nil
	}
	change, err := goal.describe(want, change)
	if err != nil {
		return err
	}
	h.log(ctx, "preparing "+want.Label())
	return h.post(ctx, spec.PathStage, change, new(struct{}))
}

// describe completes a change with what is wanted.
func (g Goal) describe(want Want, change spec.Change) (_ spec.Change, err error) {
	change.Ref, change.Token = want.Ref, want.Token
	change.Spec, change.Secrets, err = encode(g.Spec, g.Secrets)
	return change, err
}

// apply makes one change, and checks the report that follows it.
func (h *Host) apply(ctx context.Context, want Want, change spec.Change, goal Goal) error {
	change, err := goal.describe(want, change)
	if err != nil {
		return err
	}
	h.log(ctx, "applying "+want.Label())
	report, err := h.change(ctx, spec.PathApply, change)
	if err != nil {
		return err
	}
	if reason, _ := want.shortfall(report); reason != "" {
		return spec.Fail("check "+want.Label(), errors.New(reason), "Apply again. If this stays, something else on the host is changing it.")
	}
	h.log(ctx, want.Label()+" is ready")
	return nil
}
