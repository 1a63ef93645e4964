package fleet

import (
	"context"
	"maps"
	"slices"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/spec"
)

// Remove takes the resource with an ID off every host. The failures are the hosts
// that still have it. The others remember that it was destroyed, so that the
// pool can take it off those hosts when they are back.
func (f *Fleet) Remove(ctx context.Context, pool Pool, kind spec.Kind, id string) Failures {
	remove := func(names []string, removal spec.Removal) Failures {
		return collect(Each(f, pool, names, func(h *Host) error {
			_, err := h.change(ctx, spec.PathRemove, removal)
			return err
		}))
	}
	missed := remove(pool.Names(), spec.Removal{Kind: kind, Token: spec.Token(id)})
	if len(missed) > 0 && !missed.Blocks(len(pool.Hosts)) && ctx.Err() == nil {
		witnesses := slices.DeleteFunc(pool.Names(), func(name string) bool {
			return missed[name] != nil || !f.Host(pool, name).Seen().InPool(pool.UID)
		})
		remove(witnesses, spec.Removal{Kind: kind, Destroyed: id})
	}
	// A host with no agent has most likely been wiped, which needs no warning.
	maps.DeleteFunc(missed, func(_ string, failure *spec.Failure) bool { return failure.Code == spec.NoAgent })
	return missed
}

// orphans returns the tokens of the destroyed resources that hosts still have,
// going by the reports that have been read.
func (f *Fleet) orphans(pool Pool) []string {
	destroyed, held := map[string]bool{}, map[string]bool{}
	for name := range pool.Hosts {
		if report := f.Host(pool, name).Seen(); report != nil {
			for _, id := range report.Destroyed {
				destroyed[spec.Token(id)] = true
			}
			for _, object := range report.Objects {
				held[object.Token] = true
			}
		}
	}
	maps.DeleteFunc(held, func(token string, _ bool) bool { return !destroyed[token] })
	return slices.Sorted(maps.Keys(held))
}

// Blocks says whether the failures of a removal from a number of hosts must
// fail it. One bad host never does. But when every host turns us away the fault
// is ours, a wrong key say, and forgetting them all would lose the fleet.
func (f Failures) Blocks(hosts int) bool {
	gone := f.count(spec.Unreachable) + f.count(spec.Untrusted) + f.count(spec.NoAgent)
	return f.count(spec.Busy)+f.count(spec.TooNew) > 0 || len(f) == hosts && gone < hosts
}

// HasRoot says that our credentials give root on some host of a pool.
func (f *Fleet) HasRoot(ctx context.Context, pool Pool) bool {
	return len(collect(Each(f, pool, pool.Names(), func(h *Host) error { return h.privileged(ctx) }))) < len(pool.Hosts)
}

func collect(errs map[string]error) Failures {
	failures := Failures{}
	for name, err := range errs {
		if err != nil {
			failures[name] = spec.AsFailure(err)
		}
	}
	return failures
}
