//go:build linux

package sandbox

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"strings"
	"time"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/host/store"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/sandbox/control"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/sandbox/ledger"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/spec"
)

// roomTimeout bounds an admitted caller's wait for sandboxes that are ending.
const roomTimeout = 2 * stopGrace

const drainingMessage = "this host is draining: try another"

// start gives a caller a sandbox: a warm one if there is one, else a new one.
func (d *Daemon) start(ctx context.Context, caller control.Conn, uid uint32, request control.Request) error {
	claim := &control.Claim{Name: request.Name, Owner: control.Owner{UID: uid}, Started: time.Now()}
	if err := checkName(request.Name); err != nil {
		return err
	}
	room, roomErr := measure()
	recipe, err := readRecipe(request.Target)
	if err != nil && room.Drained { // it may have missed the apply that added the profile
		return control.Endf(control.Refused, drainingMessage)
	} else if err := cmp.Or(err, roomErr); err != nil {
		return err
	}
	if lifetime := recipe.Profile.Limits.MaxLifetime; lifetime > 0 {
		claim.Deadline = claim.Started.Add(lifetime)
	}
	cold, err := d.admit(ctx, caller, recipe, claim, room)
	if err != nil || cold == nil {
		return err
	}
	startUnit, err := d.launchWhenRoom(ctx, cold, caller, room.Total)
	if err != nil {
		return err
	}
	return startUnit()
}

func checkName(name string) error {
	switch {
	case name == "":
		return nil
	case ledger.IsID(name):
		return fmt.Errorf("the name %q looks like an ID: choose another", name)
	}
	return spec.CheckName(name)
}

func readRecipe(name string) (ledger.Recipe, error) {
	record, err := store.Record(spec.KindProfile, name)
	if errors.Is(err, fs.ErrNotExist) {
		remedy := "Apply a sandfleet_sandbox_profile first."
		if records, _ := store.Records(spec.KindProfile); len(records) > 0 {
			var names []string
			for _, record := range records {
				names = append(names, record.Name)
			}
			remedy = "Its profiles are: " + strings.Join(names, ", ") + "."
		}
		return ledger.Recipe{}, spec.Fail("", fmt.Errorf("this host has no profile %q", name), remedy)
	} else if err != nil {
		return ledger.Recipe{}, err
	}
	return ledger.RecipeOf(record)
}

// admit decides under one lock, which is what makes admission atomic. It
// returns the sandbox to launch, or nil if a warm one has taken the caller.
func (d *Daemon) admit(ctx context.Context, caller control.Conn, recipe ledger.Recipe, claim *control.Claim, room spec.Capacity) (*tracked, error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	shape := recipe.Profile.Limits.Shape
	if room.Drained {
		return nil, d.refuse(recipe, "draining", drainingMessage)
	}
	if claim.Name != "" || !d.roster.fits(shape, room.Total, (*tracked).staying) {
		d.refresh()
	}
	namesake := func(t *tracked) bool { return t.inUse() && t.Claim.UID == claim.UID && t.Claim.Name == claim.Name }
	if claim.Name != "" && len(d.roster.where(namesake)) > 0 {
		return nil, fmt.Errorf("you already have a sandbox named %q: choose another name, or run `sandfleet kill %s`", claim.Name, claim.Name)
	}
	if !d.roster.fits(shape, room.Total, (*tracked).inUse) {
		free := room.Total.Minus(d.roster.sum((*tracked).inUse))
		return nil, d.refuse(recipe, "full", fmt.Sprintf("this host is full: profile %q needs %s, and %s are free: try another host, or later",
			recipe.Name, describe(shape), describe(free)))
	}
	defer d.nudge()
	for _, warm := range d.roster.sparesOf(recipe) {
		warm.Claim = claim
		if !warm.cutOff() && warm.Update() == nil && handOver(warm.ID, caller, claim) == nil {
			d.armBackstop(ctx, warm)
			return nil, nil
		}
		warm.Claim = nil
		d.retire(ctx, warm, control.Endf(control.Failed, "the warm sandbox could not be handed over"))
	}
	cold := track(ledger.NewEntry(recipe))
	cold.Claim = claim
	d.roster = append(d.roster, cold)
	for _, warm := range d.roster.evictions(room.Total) {
		d.retire(ctx, warm, control.Done())
	}
	return cold, nil
}

// refuse needs the lock.
func (d *Daemon) refuse(recipe ledger.Recipe, reason, message string) error {
	d.profile(recipe.Name).Refusals[reason]++
	return control.Endf(control.Refused, "%s", message)
}

func describe(s spec.Shape) string {
	return fmt.Sprintf("%g CPUs, %d MiB of memory and %d MiB of disk", s.CPUs(), s.MemoryMiB, s.DiskMiB)
}

// launchWhenRoom holds an admitted sandbox back until those that it replaces
// have really given up their memory.
func (d *Daemon) launchWhenRoom(ctx context.Context, t *tracked, caller control.Conn, total spec.Shape) (func() error, error) {
	patience, cancel := context.WithTimeout(ctx, roomTimeout)
	defer cancel()
	d.mu.Lock()
	defer d.mu.Unlock()
	for !d.roster.fits(t.Recipe.Profile.Limits.Shape, total, (*tracked).present) {
		if patience.Err() != nil {
			d.forget(t)
			return nil, d.refuse(t.Recipe, "full", "this host is full of sandboxes that are slow to end: try another host, or later")
		}
		left := d.left
		d.mu.Unlock()
		select {
		case <-left:
		case <-patience.Done():
		}
		d.mu.Lock()
	}
	if t.ending { // killed while it waited
		d.forget(t)
		return nil, t.end
	}
	return d.launch(ctx, t, &caller)
}
