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
	"time"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/host/capacity"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/host/store"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/host/subject"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/sandbox"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/sandbox/ledger"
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
	job.Progress("running a trial sandbox")
	if err := sandbox.ProveRecipe(ctx, ledger.Recipe{Name: job.Record.Name, Profile: profile, Parts: parts}); err != nil {
		return spec.Result{}, err
	}
	notes, err := json.Marshal(parts)
	return spec.Result{Uses: parts.Bundles(), Notes: notes}, err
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
	if profile.Policy != nil {
		if _, err := subject.Need(*profile.Policy); err != nil {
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

// Remove has nothing to do. Sandboxes in use run on to their end.
func (Subject) Remove(context.Context, spec.Record) error { return nil }
