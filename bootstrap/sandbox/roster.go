//go:build linux

package sandbox

import (
	"slices"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/sandbox/control"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/sandbox/ledger"
)

// roster lists sandboxes, oldest first. Its methods make the decisions of
// admission and touch nothing. Three sums stay within the host's total:
//
//   - those in use: a caller is refused only if this one would not;
//   - those staying, which adds the warm ones: they are evicted to keep it so;
//   - those present, which adds the ones that are ending: a launch waits for it.
type roster []*tracked

// where leaves out the proofs, which are outside admission and nobody's.
func (r roster) where(matches func(*tracked) bool) roster {
	var found roster
	for _, t := range r {
		if !t.Proof && matches(t) {
			found = append(found, t)
		}
	}
	return found
}

func (r roster) sum(matches func(*tracked) bool) amount {
	var sum amount
	for _, t := range r.where(matches) {
		sum = sum.plus(needs(t.Recipe))
	}
	return sum
}

// free is what the sandboxes that match leave of a total.
func (r roster) free(total amount, matches func(*tracked) bool) amount {
	return total.minus(r.sum(matches))
}

// usedBy matches the sandboxes that count against a tenant's quota.
func usedBy(tenant string) func(*tracked) bool {
	return func(t *tracked) bool { return t.inUse() && t.Claim.Tenant == tenant }
}

// sparesOf lists a recipe's warm pool, with the ones that have booted first.
func (r roster) sparesOf(recipe ledger.Recipe) roster {
	in := func(s state) roster {
		return r.where(func(t *tracked) bool { return t.state == s && t.Recipe.Same(recipe) })
	}
	return append(in(warm), in(warming)...)
}

// evictions picks the warm sandboxes that must go for the rest to fit, the
// youngest first, since those may not have finished booting.
func (r roster) evictions(total amount) roster {
	var evicted roster
	free := r.free(total, (*tracked).staying)
	for _, t := range slices.Backward(r.where((*tracked).spare)) {
		// It goes only if it holds something that is short.
		if need := needs(t.Recipe); !free.plus(need).fits(need) {
			evicted, free = append(evicted, t), free.plus(need)
		}
	}
	return evicted
}

// named lists the sandboxes that a caller may touch and that target names.
func (r roster) named(target string, caller rights) roster {
	return r.where(func(t *tracked) bool {
		return t.Claim != nil && target != "" && caller.mayTouch(t.Claim.Owner) &&
			(string(t.ID) == target || t.Claim.Name == target || t.hasPublicID(target))
	})
}

func (t *tracked) hasPublicID(id string) bool {
	return t.Claim != nil && t.Claim.Public != nil && t.Claim.Public.ID == id
}

// choose picks one of the sandboxes that share a name. Names are per owner, so
// root's own comes first, even if it has ended.
func (r roster) choose(target string, caller rights) (*tracked, error) {
	if own := r.where(func(t *tracked) bool { return t.Claim.Is(control.Owner{}) }); caller.root && len(own) > 0 {
		r = own
	}
	if live := r.where(func(t *tracked) bool { return !t.over() }); len(live) > 0 {
		r = live
	}
	switch {
	case len(r) == 0:
		return nil, notFound(target)
	case len(r) > 1 && !r[0].over():
		return nil, failure(control.ReasonConflict, "several users or tenants have a sandbox named %q: use its ID from `sandfleet ps`", target)
	}
	return r[len(r)-1], nil
}
