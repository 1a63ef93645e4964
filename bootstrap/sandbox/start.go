//go:build linux

package sandbox

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"strings"
	"time"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/host/store"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/sandbox/control"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/sandbox/ledger"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/spec"
)

// Bounds on what the API keeps in a claim.
const (
	maxPublicID       = 63
	maxIdempotencyKey = 256
	maxNotes          = 4 << 10
)

// start gives a caller a sandbox: a warm one if there is one, else a new one.
func (d *Daemon) start(ctx context.Context, c *call) error {
	asked := time.Now()
	if err := checkStart(c); err != nil {
		return err
	}
	from, err := sourceOf(c)
	if err != nil {
		return err
	}
	recipe, pins, err := pinRecipe(c.Target, c.rights)
	if err != nil {
		if room, _ := d.measure(); room.pool.Drain { // it may have missed the apply that added the profile
			return refusal(control.ReasonDraining, drainingMessage)
		}
		return err
	}
	t := &tracked{Entry: ledger.NewEntry(recipe), pins: pins}
	if t.Recipe.Profile.Limits, err = narrow(recipe.Profile.Limits, c.Limits); err == nil {
		t.Claim, err = claimFor(c, recipe, asked)
	}
	if err == nil && from != nil {
		err = startFrom(t, from, c)
	} else if err == nil {
		err = fitPrepared(&t.Recipe, recipe.Profile.Limits)
	}
	if err != nil {
		unpin(pins)
		return err
	}
	if c.Public != nil {
		t.Tokens = newTokens()
	}
	finish, err := d.admit(ctx, c, t)
	if finish == nil {
		return err
	}
	return finish()
}

func checkStart(c *call) error {
	if err := spec.CheckLabels(c.Labels); err != nil {
		return invalid("%v", err)
	}
	switch public := c.Public; {
	case public == nil:
	case c.who.Via != control.AuthKey:
		return denial(control.ReasonBadKey, "a sandbox of the API needs an API key")
	case len(public.ID) > maxPublicID || spec.CheckName(public.ID) != nil || ledger.IsID(public.ID):
		return invalid("%q is not a public ID", public.ID)
	case len(public.IdempotencyKey) > maxIdempotencyKey:
		return invalid("the idempotency key is longer than %d bytes", maxIdempotencyKey)
	case len(public.Notes) > maxNotes:
		return invalid("the sandbox's settings are longer than %d bytes", maxNotes)
	}
	return checkName(c.Name)
}

// checkName accepts the name of a sandbox or a snapshot, or none.
func checkName(name string) error {
	switch {
	case name == "":
		return nil
	case ledger.IsID(name):
		return failure(control.ReasonInvalid, "the name %q looks like an ID: choose another", name)
	}
	return spec.CheckName(name)
}

// pinRecipe reads a profile, and keeps an apply from collecting its image and
// runtime. If one has just done so, it has also replaced the profile.
func pinRecipe(name string, caller rights) (ledger.Recipe, []*os.File, error) {
	var previous ledger.Recipe
	for {
		recipe, err := readRecipe(name, caller)
		if err != nil {
			return recipe, nil, err
		}
		// Files that are missing for another reason are for the supervisor to report.
		if pins, whole := pin(recipe); whole || recipe.Same(previous) {
			return recipe, pins, nil
		}
		previous = recipe
	}
}

func pin(recipe ledger.Recipe) (pins []*os.File, whole bool) {
	for _, bundle := range recipe.Bundles() {
		file, err := store.Pin(bundle)
		if err != nil {
			unpin(pins)
			return nil, false
		}
		pins = append(pins, file)
	}
	return pins, true
}

func unpin(pins []*os.File) {
	for _, file := range pins {
		_ = file.Close()
	}
}

// readRecipe gives the same answer for another tenant's profile as for none.
func readRecipe(name string, caller rights) (ledger.Recipe, error) {
	record, err := store.Record(spec.KindProfile, name)
	switch {
	case errors.Is(err, fs.ErrNotExist) || !caller.mayUse(name):
		return ledger.Recipe{}, failure(control.ReasonNoProfile, "%v", spec.Fail("", fmt.Errorf("this host has no profile %q", name), listProfiles(caller)))
	case err != nil:
		return ledger.Recipe{}, err
	}
	return ledger.RecipeOf(record)
}

func listProfiles(caller rights) string {
	records, _ := store.Records(spec.KindProfile) // the list is only a hint
	var names []string
	for _, record := range records {
		if caller.mayUse(record.Name) {
			names = append(names, record.Name)
		}
	}
	switch {
	case len(names) == 0 && caller.member:
		return "Apply a sandfleet_sandbox_profile first."
	case len(names) == 0:
		return "It has none of your tenant's profiles."
	case caller.member:
		return "Its profiles are: " + strings.Join(names, ", ") + "."
	}
	return "Your tenant may use: " + strings.Join(names, ", ") + "."
}

// narrow lowers a profile's limits to those that a caller asks for.
func narrow(limits spec.Limits, asked control.Narrowing) (spec.Limits, error) {
	processes := func(n int64) string { return fmt.Sprintf("%d processes", n) }
	for _, l := range []struct {
		limit        *int64
		asked, least int64
		describe     func(int64) string
	}{
		{&limits.MilliCPUs, asked.MilliCPUs, spec.MinMilliCPUs, milliCPUs.describe},
		{&limits.MemoryMiB, asked.MemoryMiB, spec.MinMemoryMiB, memoryMiB.describe},
		{&limits.DiskMiB, asked.DiskMiB, spec.MinDiskMiB, diskMiB.describe},
		{&limits.PIDs, asked.PIDs, spec.MinPIDs, processes},
	} {
		switch {
		case l.asked == 0:
		case l.asked > *l.limit:
			return limits, invalid("the limit of %s is above the profile's %s: ask for less, or use a larger profile", l.describe(l.asked), l.describe(*l.limit))
		case l.asked < l.least:
			return limits, invalid("the limit of %s is too small for a sandbox: ask for at least %s", l.describe(l.asked), l.describe(l.least))
		default:
			*l.limit = l.asked
		}
	}
	return limits, nil
}

func claimFor(c *call, recipe ledger.Recipe, now time.Time) (*control.Claim, error) {
	owner, err := c.ownerFor(recipe.Name)
	if err != nil {
		return nil, err
	}
	if err := checkNetworkRules(recipe, c.Network); err != nil {
		return nil, err
	}
	claim := &control.Claim{Name: c.Name, Owner: owner, Started: now, Labels: c.Labels, Public: c.Public, Network: c.Network}
	lifetime, longest := c.Lifetime, recipe.Profile.Limits.MaxLifetime
	switch tooLong := longest > 0 && lifetime > longest; {
	case lifetime < 0:
		return nil, invalid("the lifetime must be above zero")
	case tooLong && !c.Clamp:
		return nil, invalid("the lifetime of %s is above the profile's max_lifetime of %s: ask for less", lifetime, longest)
	case tooLong || lifetime == 0:
		lifetime = longest
	}
	if lifetime > 0 {
		claim.Deadline = now.Add(lifetime)
	}
	if claim.SecretsOnDisk = c.SecretsOnDisk; c.PauseAtDeadline {
		if runtime := recipe.Runtime.Kind.Runtime(); !runtime.MemorySnapshots && !c.FilesOnly {
			return nil, invalid("profile %q can pause only without its memory: %s has no memory snapshots", recipe.Name, runtime.Title)
		}
		claim.Renewal, claim.PauseFilesOnly = lifetime, c.FilesOnly
	}
	return claim, nil
}
