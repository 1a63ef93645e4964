//go:build linux

package sandbox

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"reflect"
	"slices"
	"time"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/sandbox/control"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/sandbox/ledger"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/sandbox/snapshot"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/spec"
)

// snapshot saves a sandbox, which runs on.
func (d *Daemon) snapshot(ctx context.Context, c *call) error {
	if err := checkName(c.Name); err != nil {
		return err
	}
	save := control.Save{
		Snapshot: control.Snapshot{ID: string(ledger.NewID()), Name: c.Name, FilesOnly: c.FilesOnly},
		ForFork:  c.ForFork, SecretsOnDisk: c.SecretsOnDisk,
	}
	var saved control.Snapshot
	d.mu.Lock()
	t, err := d.findStartedLocked(ctx, c)
	if err == nil {
		err = d.awaitSettledLocked(ctx, t)
	}
	if err == nil {
		saved, err = d.saveLocked(ctx, t, save, &c.who)
	}
	d.mu.Unlock()
	if err != nil {
		return err
	}
	return c.answer(control.Reply{Snapshots: []control.Snapshot{saved}})
}

func (d *Daemon) snapshots(_ context.Context, c *call) error {
	var visible []control.Snapshot
	for _, r := range snapshot.Saved.All() {
		if c.mayTouch(r.Owner) && !r.ForFork {
			visible = append(visible, r.Snapshot)
		}
	}
	return c.answer(control.Reply{Snapshots: visible})
}

func (d *Daemon) removeSnapshot(_ context.Context, c *call) error {
	r, err := findSnapshot(c.Target, c.rights)
	if err == nil {
		err = snapshot.Saved.Remove(r.ID)
	}
	if err != nil {
		return err
	}
	return c.answer(control.Reply{})
}

// findSnapshot gives the same answer for someone else's snapshot as for none.
func findSnapshot(target string, caller rights) (snapshot.Record, error) {
	var found []snapshot.Record
	if ledger.IsID(target) && snapshot.Saved.Has(target) {
		found = append(found, snapshot.Saved.Read(target))
	} else if target != "" {
		found = slices.DeleteFunc(snapshot.Saved.All(), func(r snapshot.Record) bool { return r.Name != target })
	}
	found = slices.DeleteFunc(found, func(r snapshot.Record) bool { return !caller.mayTouch(r.Owner) || expired(r) })
	// Names are per owner, so root's own comes first.
	if own := slices.IndexFunc(found, func(r snapshot.Record) bool { return r.Is(control.Owner{}) }); own >= 0 {
		return found[own], nil
	}
	switch len(found) {
	case 0:
		return snapshot.Record{}, failure(control.ReasonNotFound, "you have no snapshot %q on this host: `sandfleet snapshot ls` lists yours", target)
	case 1:
		return found[0], nil
	}
	return snapshot.Record{}, failure(control.ReasonConflict, "several users or tenants have a snapshot named %q: use its ID from `sandfleet snapshot ls`", target)
}

func expired(r snapshot.Record) bool { return !r.Expires.IsZero() && time.Now().After(r.Expires) }

// sweepSnapshots removes the snapshots that have expired, and what crashes have left.
func sweepSnapshots() error {
	problems := []error{snapshot.Sweep()}
	for _, r := range snapshot.Saved.All() {
		// Removing one that is in use would wait, and hold up all other maintenance.
		if _, err := readTenant(r.Tenant); (expired(r) || isRemoved(err)) && !snapshot.Saved.InUse(r.ID) {
			problems = append(problems, snapshot.Saved.Remove(r.ID))
		}
	}
	return errors.Join(problems...)
}

// sourceOf returns the snapshot that a start asks for, if any, and fills in what
// the request leaves to it.
func sourceOf(c *call) (*snapshot.Record, error) {
	if c.From == "" && c.Export {
		return nil, invalid("an export needs a snapshot")
	} else if c.From == "" {
		return nil, nil
	}
	from, err := findSnapshot(c.From, c.rights)
	if err != nil {
		return nil, err
	}
	if from.Damage != "" {
		return nil, snapshot.Saved.Damaged(from)
	}
	// A clone is made like its source, so the caller must have that profile, and gets its policy.
	if c.Target == "" || from.ForFork {
		c.Target = from.Profile
		if recipe, err := currentRecipe(from.Entry.Recipe); err == nil {
			c.Target = recipe.Name
		}
	}
	if from.ForFork {
		labels := maps.Clone(from.Entry.Claim.Labels)
		if labels != nil {
			maps.Copy(labels, c.Labels)
			c.Labels = labels
		}
	}
	return &from, nil
}

// startFrom makes a new entry one that starts from a snapshot, with the runtime
// and the image that the snapshot was made on.
func startFrom(t *tracked, from *snapshot.Record, c *call) error {
	saved, profile := from.Entry.Recipe, &t.Recipe.Profile
	if from.ForFork {
		takeAfterSource(profile, *from)
		t.Claim.Owner, t.Claim.SecretsOnDisk = from.Owner, from.Entry.Claim.SecretsOnDisk
		if t.Claim.Network.IsZero() {
			t.Claim.Network = from.Entry.Claim.Network
		}
	}
	if why := misfit(*from, *profile); why != "" && !c.Export {
		return invalid("snapshot %q does not fit profile %q: %s", cmp.Or(from.Name, from.ID), t.Recipe.Name, why)
	}
	if c.Export {
		*profile = saved.Profile
		profile.Policy, profile.Evidence = nil, false
	}
	t.From, t.Export = from.ID, c.Export
	t.DeadEnd = from.Network && !from.FilesOnly && profile.Policy == nil
	t.Recipe.Parts = ledger.Parts{Runtime: saved.Runtime, ImageDir: saved.ImageDir, Proved: t.Recipe.Proved}
	return nil
}

// takeAfterSource gives a fork its source's image, variables, service and smaller
// limits. Its rights stay those of today's profile, so forking cannot keep a lost one.
func takeAfterSource(profile *spec.Profile, from snapshot.Record) {
	source, limits := from.Entry.Recipe.Profile, &profile.Limits
	profile.Image, profile.Env, profile.Service = source.Image, source.Env, source.Service
	limits.MilliCPUs, limits.MemoryMiB = min(limits.MilliCPUs, source.Limits.MilliCPUs), min(limits.MemoryMiB, source.Limits.MemoryMiB)
	limits.DiskMiB, limits.PIDs = min(limits.DiskMiB, source.Limits.DiskMiB), min(limits.PIDs, source.Limits.PIDs)
	if !from.Network {
		profile.Policy = nil
	}
}

// misfit says why a snapshot cannot run under a profile, or is empty. Saved
// processes keep the rights that they had, so for them the profile must grant those.
func misfit(from snapshot.Record, profile spec.Profile) string {
	saved := from.Entry.Recipe.Profile
	for _, rule := range []struct {
		broken, ofMemory bool
		why              string
	}{
		{saved.Runtime.Kind != profile.Runtime.Kind, false, "it was made under " + saved.Runtime.Kind.Runtime().Title},
		{saved.Image.Name != profile.Image.Name && saved.Image.Hash != profile.Image.Hash, false, "it was made from " + saved.Image.Label()},
		{saved.Limits.DiskMiB > profile.Limits.DiskMiB, false, "it needs a limit of " + diskMiB.describe(saved.Limits.DiskMiB)},
		{saved.Limits.MemoryMiB > profile.Limits.MemoryMiB, true, "it needs a limit of " + memoryMiB.describe(saved.Limits.MemoryMiB)},
		{saved.Limits.PIDs > profile.Limits.PIDs, true, "it was made with a higher limit of processes"},
		{saved.User != profile.User || saved.AllowRoot != profile.AllowRoot, true, "it was made with another user or allow_root"},
		{!maps.Equal(saved.Env, profile.Env), true, "it was made with another env"},
		{!slices.Equal(saved.Mounts, profile.Mounts), true, "it was made with other mounts"},
		{!reflect.DeepEqual(saved.Service, profile.Service), true, "it was made with another service"},
		{!from.Network && profile.Policy != nil, true, "it was made without a network"},
	} {
		switch {
		case rule.broken && !rule.ofMemory:
			return rule.why
		case rule.broken && !from.FilesOnly:
			return rule.why + ": one made with --files-only would fit"
		}
	}
	return ""
}

// fitPrepared drops what a profile has prepared for its full limits from a recipe
// with smaller ones, if the sandbox can do without.
func fitPrepared(recipe *ledger.Recipe, full spec.Limits) error {
	limits := recipe.Profile.Limits
	if limits.MemoryMiB < full.MemoryMiB || limits.DiskMiB < full.DiskMiB || limits.PIDs < full.PIDs {
		recipe.ServiceDir = ""
	}
	if recipe.SetupDir != "" && limits.DiskMiB < full.DiskMiB {
		return invalid("profile %q has a setup, whose files are on a disk of %d MiB: ask for no smaller one", recipe.Name, full.DiskMiB)
	}
	return nil
}
