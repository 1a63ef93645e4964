//go:build linux

package sandbox

import (
	"fmt"
	"slices"
	"time"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/sandbox/control"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/sandbox/ledger"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/spec"
)

// tracked is the daemon's view of one sandbox.
type tracked struct {
	ledger.Entry
	// launched is false while an admitted sandbox waits for others to leave.
	launched bool
	booted   bool
	ending   bool
	end      *control.Result
	// gone is closed when nothing is left of the sandbox.
	gone     chan struct{}
	backstop *time.Timer
}

func track(entry ledger.Entry) *tracked { return &tracked{Entry: entry, gone: make(chan struct{})} }

func (t *tracked) staying() bool { return !t.ending }
func (t *tracked) inUse() bool   { return t.Claim != nil && !t.ending }
func (t *tracked) spare() bool   { return t.Claim == nil && !t.ending }
func (t *tracked) present() bool { return t.launched }

func (t *tracked) state() control.State {
	switch {
	case t.ending:
		return control.Ending
	case t.Claim == nil && t.booted:
		return control.Warm
	case t.Claim == nil:
		return control.Warming
	case t.booted:
		return control.Running
	default:
		return control.Starting
	}
}

// roster lists sandboxes, oldest first. Its methods make the decisions of
// admission and touch nothing. Three sums stay within the host's total:
//
//   - those in use: a caller is refused only if this one would not;
//   - those staying, which adds the warm ones: they are evicted to keep it so;
//   - those present, which adds the ones that are ending: a launch waits for it.
type roster []*tracked

func (r roster) where(matches func(*tracked) bool) roster {
	return slices.DeleteFunc(slices.Clone(r), func(t *tracked) bool { return t.Proof || !matches(t) })
}

func (r roster) sum(matches func(*tracked) bool) spec.Shape {
	var sum spec.Shape
	for _, t := range r.where(matches) {
		sum = sum.Plus(t.Recipe.Profile.Limits.Shape)
	}
	return sum
}

// fits says whether one more sandbox fits beside those that match.
func (r roster) fits(shape, total spec.Shape, matches func(*tracked) bool) bool {
	return spec.Capacity{Total: total, Used: r.sum(matches)}.Fits(shape) > 0
}

func (r roster) sparesOf(recipe ledger.Recipe) roster {
	return r.where(func(t *tracked) bool { return t.spare() && t.Recipe.Same(recipe) })
}

// evictions picks the warm sandboxes that must go for the rest to fit, the
// youngest first, since those may not have finished starting.
func (r roster) evictions(total spec.Shape) roster {
	var evicted roster
	used := r.sum((*tracked).staying)
	for _, t := range slices.Backward(r.where((*tracked).spare)) {
		if used.Minus(total) == (spec.Shape{}) {
			break
		}
		evicted, used = append(evicted, t), used.Minus(t.Recipe.Profile.Limits.Shape)
	}
	return evicted
}

// find looks up a sandbox by ID or name among those that the user may touch.
// Names are per user, so root's own comes first, even if it has ended.
func (r roster) find(target string, uid uint32) (*tracked, error) {
	named := r.where(func(t *tracked) bool {
		return t.Claim != nil && mayTouch(uid, t.Claim.UID) && (string(t.ID) == target || t.Claim.Name == target && target != "")
	})
	if own := named.where(func(t *tracked) bool { return t.Claim.UID == uid }); len(own) > 0 {
		named = own
	}
	if live := named.where((*tracked).staying); len(live) > 0 {
		named = live
	}
	switch {
	case len(named) == 0:
		return nil, fmt.Errorf("you have no sandbox %q on this host: `sandfleet ps` lists yours", target)
	case len(named) > 1 && named[0].staying():
		return nil, fmt.Errorf("several users have a sandbox named %q: use its ID from `sandfleet ps`", target)
	}
	return named[len(named)-1], nil
}

func mayTouch(uid, owner uint32) bool { return uid == 0 || uid == owner }
