//go:build linux

// Package profile is the subject for sandbox profiles. A profile is nothing but
// its record: the daemon reads that for every sandbox, and replaces the warm
// ones when it changes.
package profile

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"slices"
	"time"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/host/capacity"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/host/store"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/host/subject"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/sandbox"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/sandbox/control"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/sandbox/ledger"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/sandbox/snapshot"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/spec"
)

// Subject implements subject.Subject.
type Subject struct{}

// Observe checks what a profile needs besides its bundles.
func (Subject) Observe(ctx context.Context, record spec.Record) []string {
	recipe, err := ledger.RecipeOf(record)
	if err != nil {
		return []string{err.Error()}
	}
	var differences []string
	for _, mount := range recipe.Profile.Mounts {
		if _, err := os.Stat(mount.Source); err != nil {
			differences = append(differences, fmt.Sprintf("%s, which is mounted at %s, is missing", mount.Source, mount.Target))
		}
	}
	if fault := sandbox.Fault(ctx, recipe); fault != "" {
		differences = append(differences, "the host cannot start it: "+fault)
	}
	return differences
}

// Advise warns of limits that can never fit. That is no failure, because the
// pool's other hosts may be larger.
func (Subject) Advise(record spec.Record) []string {
	profile, err := spec.Decode[spec.Profile](record)
	pool, poolErr := store.Pool()
	host, hostErr := capacity.Shape()
	if misfit := sandbox.Misfit(profile, host, pool.Reserve); errors.Join(err, poolErr, hostErr) == nil && misfit != "" {
		return []string{"it will never fit: " + misfit + ": lower its limits, set its reserve.cpus, or keep it off this host with a selector"}
	}
	return nil
}

// Apply proves the profile with a real sandbox.
func (Subject) Apply(ctx context.Context, job *subject.Job) (spec.Result, error) {
	// A profile changes nothing before its record is saved, so going back to
	// the previous one has nothing to undo, and keeps its warm sandboxes.
	if len(job.Record.Notes) > 0 {
		return job.Record.Result, nil
	}
	profile, err := spec.Decode[spec.Profile](job.Record)
	if err != nil {
		return spec.Result{}, err
	}
	parts, err := gather(profile)
	if err != nil {
		return spec.Result{}, err
	}
	recipe := ledger.Recipe{Name: job.Record.Name, Profile: profile, Parts: parts}
	if profile.Setup != nil {
		if recipe.SetupDir, err = sandbox.RunSetup(ctx, recipe, job.Progress); err != nil {
			return spec.Result{}, err
		}
	}
	if profile.Service != nil && profile.Service.FromMemory {
		job.Progress("saving a sandbox with its service up")
		if recipe.ServiceDir, err = sandbox.SaveService(ctx, recipe); err != nil {
			return spec.Result{}, err
		}
	}
	job.Progress("running a trial sandbox")
	prove := sandbox.ProveRecipe
	if profile.Idle != nil && recipe.ServiceDir == "" {
		prove = sandbox.ProveSnapshots
	}
	err = prove(ctx, recipe)
	// A trial that is refused, and not for its snapshot's size, lacks a link. That must not
	// keep a profile from being tightened, and its policy has had a proof of its own.
	if result := control.ResultOf(err); result.Outcome == control.Refused && result.Reason != control.ReasonFull && profile.Policy != nil {
		job.Progress("network.subnet has no free link, so the trial sandbox gets no network")
		offline := recipe
		offline.Profile.Policy, offline.ServiceDir = nil, ""
		err = prove(ctx, offline)
	}
	if err != nil {
		return spec.Result{}, err
	}
	notes, err := json.Marshal(recipe.Parts)
	return spec.Result{Uses: recipe.Bundles(), Notes: notes}, err
}

func gather(profile spec.Profile) (ledger.Parts, error) {
	runtime, err := subject.Need(profile.Runtime)
	if err != nil {
		return ledger.Parts{}, err
	}
	image, err := subject.Need(profile.Image)
	if err != nil {
		return ledger.Parts{}, err
	}
	policies := []*spec.Ref{profile.Policy}
	if profile.Setup != nil {
		policies = append(policies, profile.Setup.Policy)
	}
	for _, policy := range policies {
		if policy == nil {
			continue
		}
		if _, err := subject.Need(*policy); err != nil {
			return ledger.Parts{}, err
		}
	}
	for _, mount := range profile.Mounts {
		if _, err := os.Stat(mount.Source); err != nil {
			return ledger.Parts{}, spec.Fail("find the source of the mount at "+mount.Target, err, "Create it on the host, or take the mount out.")
		}
	}
	if image.Outputs["dir"] == "" {
		return ledger.Parts{}, fmt.Errorf("the record of %s names no directory", image.Label())
	}
	return ledger.Parts{Runtime: runtime, ImageDir: image.Outputs["dir"], Proved: time.Now()}, nil
}

// Remove takes the profile's paused sandboxes and snapshots with it, unless it
// lives on under another name. Sandboxes in use run on to their end.
func (Subject) Remove(_ context.Context, record spec.Record) error {
	records, err := store.Records(spec.KindProfile)
	renamed := slices.ContainsFunc(records, func(other spec.Record) bool { return other.Token == record.Token && other.Name != record.Name })
	if err != nil || renamed || len(record.Notes) == 0 { // the last is a first apply that failed
		return err
	}
	return snapshot.RemoveProfile(record.Name, record.Token)
}
