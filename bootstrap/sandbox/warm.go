//go:build linux

package sandbox

import (
	"context"
	"errors"
	"io/fs"
	"runtime"
	"slices"
	"time"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/host/store"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/sandbox/control"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/sandbox/ledger"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/spec"
)

// refill makes the warm pools what the profiles ask for, as far as there is
// room. A host that is draining or in no pool has none.
func (d *Daemon) refill(ctx context.Context) error {
	room, err := d.measure()
	var recipes []ledger.Recipe
	if err == nil {
		recipes, err = readRecipes()
	}
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	d.mu.Lock()
	if room.pool.Drain || d.drained {
		recipes = nil
	}
	total := room.total(d.roster)
	d.trimLocked(ctx, recipes, total)
	var starts []func() error
	for err = nil; err == nil; {
		recipe, ok := d.nextWarmLocked(recipes, total)
		if !ok {
			break
		}
		t := &tracked{Entry: ledger.NewEntry(recipe)}
		t.Warm = true
		var start func() error
		if start, err = d.launchLocked(ctx, t, nil); err == nil {
			starts = append(starts, start)
		}
	}
	d.mu.Unlock()
	for _, start := range starts {
		err = errors.Join(err, start())
	}
	return err
}

// readRecipes leaves out a profile that cannot be read. Its callers are told why.
func readRecipes() ([]ledger.Recipe, error) {
	records, err := store.Records(spec.KindProfile)
	var recipes []ledger.Recipe
	for _, record := range records {
		if recipe, err := ledger.RecipeOf(record); err == nil {
			recipes = append(recipes, recipe)
		}
	}
	return recipes, err
}

// trimLocked retires the warm sandboxes that are out of date or no longer fit.
func (d *Daemon) trimLocked(ctx context.Context, recipes []ledger.Recipe, total amount) {
	for _, t := range d.roster.where((*tracked).spare) {
		if !slices.ContainsFunc(recipes, t.Recipe.Same) || !d.usableLocked(t) {
			d.retireLocked(ctx, t, control.Done(), nil)
		}
	}
	for _, t := range d.roster.evictions(total) {
		d.retireLocked(ctx, t, control.Done(), nil)
	}
}

// nextWarmLocked picks the profile to start a warm sandbox for, if any: the one
// with the fewest, so that profiles share a tight host.
func (d *Daemon) nextWarmLocked(recipes []ledger.Recipe, total amount) (best ledger.Recipe, found bool) {
	if len(d.roster.where(func(t *tracked) bool { return t.state == warming })) >= runtime.NumCPU() {
		return best, false
	}
	free, fewest := d.roster.free(total, func(t *tracked) bool { return t.staying() || t.present() }), 0
	for _, recipe := range recipes {
		profile, have := d.profileLocked(recipe.Name), len(d.roster.sparesOf(recipe))
		wanted := have < recipe.Profile.Warm && time.Now().After(profile.warmAfter) && profile.faultOf(recipe) == ""
		if wanted && (!found || have < fewest) && free.fits(needs(recipe)) {
			best, fewest, found = recipe, have, true
		}
	}
	return best, found
}
