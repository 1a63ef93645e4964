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
	// Urgent sends the change to every host at once, whatever the rollout says.
	Urgent bool
}

// Apply rolls a goal out to the named hosts.
func (f *Fleet) Apply(ctx context.Context, pool Pool, names []string, want Want, goal Goal) Outcome {
	return f.roll(ctx, pool, names, task{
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
			reason, _ := want.gap(report)
			return reason != "", nil
		},
		apply: func(ctx context.Context, h *Host) error {
			if err := h.Seen().CheckUnderstood(want.Ref, goal.Spec); err != nil {
				return err
			}
			// If only the owner's token changes, skip the upload.
			held, _ := h.Seen().Find(want.Kind, want.Name)
			if goal.Uploads != nil && (held.Hash != want.Hash || len(held.Differences) > 0) {
				blobs, err := goal.Uploads(ctx, h.Seen().Facts.Architecture)
				if err != nil {
					return err
				}
				if err := h.upload(ctx, blobs); err != nil {
					return err
				}
			}
			return h.apply(ctx, want, spec.Change{Pool: pool.UID}, goal)
		},
	})
}

// apply makes one change, and checks the report that follows it.
func (h *Host) apply(ctx context.Context, want Want, change spec.Change, goal Goal) error {
	change.Ref, change.Token = want.Ref, want.Token
	var err error
	if change.Spec, change.Secrets, err = encode(goal.Spec, goal.Secrets); err != nil {
		return err
	}
	h.log(ctx, "applying "+want.Label())
	report, err := h.change(ctx, spec.PathApply, change)
	if err != nil {
		return err
	}
	if reason, _ := want.gap(report); reason != "" {
		return spec.Fail("check "+want.Label(), errors.New(reason), "Apply again. If this stays, something else on the host is changing it.")
	}
	h.log(ctx, want.Label()+" is ready")
	return nil
}
