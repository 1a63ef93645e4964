//go:build linux

// Package pool is the subject that makes a machine a host: the agent's program,
// its service, and the groups that may use it.
package pool

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/host/capacity"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/host/layout"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/host/store"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/host/subject"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/spec"
)

// Subject implements subject.Subject.
type Subject struct{}

// Observe implements subject.Subject.
func (Subject) Observe(ctx context.Context, record spec.Record) []string {
	pool, err := spec.Decode[spec.Pool](record)
	facts, factsErr := capacity.Facts()
	if err := errors.Join(err, factsErr); err != nil {
		return []string{err.Error()}
	}
	agent := spec.Digest(record.Outputs[spec.OutputAgent])
	differences := slices.Concat(pool.Require.Unmet(facts), linkDifferences(agent), service.Differences(), groupDifferences(ctx, pool.Access, record.Outputs))
	if err := checkService(ctx, agent); err != nil {
		differences = append(differences, err.Error())
	}
	return differences
}

// Apply installs the agent that runs it, or on the way back from a failed
// upgrade the one in the record. The proof is that the service answers.
func (Subject) Apply(ctx context.Context, job *subject.Job) (spec.Result, error) {
	pool, err := spec.Decode[spec.Pool](job.Record)
	if err != nil {
		return spec.Result{}, err
	}
	agent := spec.Digest(job.Record.Outputs[spec.OutputAgent])
	if agent == "" {
		if err := checkRequire(pool.Require); err != nil {
			return spec.Result{}, err
		}
		if agent, err = installSelf(); err != nil {
			return spec.Result{}, spec.Fail("install the agent", err, "")
		}
	}
	outputs, err := ensureGroups(ctx, pool.Access)
	if err != nil {
		return spec.Result{}, err
	}
	if err := errors.Join(makeDirectories(), link(agent)); err != nil {
		return spec.Result{}, spec.Fail("install the agent", err, "")
	}
	if err := startService(ctx, agent); err != nil {
		return spec.Result{}, err
	}
	outputs[spec.OutputAgent], outputs[spec.OutputHost] = string(agent), pool.Host
	if len(pool.Labels) > 0 {
		labels, _ := json.Marshal(pool.Labels) // strings always encode
		outputs[spec.OutputLabels] = string(labels)
	}
	if saved, err := store.Record(spec.KindPool, ""); err == nil && saved.Token == job.Record.Token && saved.Outputs[spec.OutputFinished] != "" {
		outputs[spec.OutputFinished] = saved.Outputs[spec.OutputFinished]
	}
	return spec.Result{Outputs: outputs, Uses: []string{bundle(agent)}}, nil
}

func checkRequire(require spec.Require) error {
	facts, err := capacity.Facts()
	if unmet := require.Unmet(facts); err == nil && len(unmet) > 0 {
		return spec.Fail("check the pool's requirements", errors.New(strings.Join(unmet, "; ")), "Use a host that meets them, or ask for less in `require`.")
	}
	return err
}

// makeDirectories keeps images, which may be private, from other users.
func makeDirectories() error {
	return errors.Join(os.MkdirAll(layout.Data, 0o755), os.MkdirAll(layout.Images, 0o700), os.MkdirAll(layout.Blobs, 0o700))
}

// Remove deletes the agent last, so that an interrupted removal can be repeated.
func (Subject) Remove(ctx context.Context, _ spec.Record) error {
	if err := errors.Join(service.Remove(ctx), removeGroups(ctx), unlink(), store.RemoveStaged(layout.Command)); err != nil {
		return err
	}
	for _, dir := range []string{layout.Data, layout.Run, layout.Programs} {
		// A directory that its owner made a mount point is emptied, and stays.
		if err := os.RemoveAll(dir); err != nil {
			if left, _ := os.ReadDir(dir); len(left) > 0 {
				return fmt.Errorf("delete %s: %w", dir, err)
			}
		}
	}
	return nil
}
