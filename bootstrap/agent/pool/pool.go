//go:build linux

// Package pool is the subject that makes a machine a host: the agent's program,
// its service, and the groups that may use it.
package pool

import (
	"context"
	"encoding/json"
	"errors"
	"slices"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/egress/credential"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/host/capacity"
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
	differences := slices.Concat(pool.Require.Unmet(facts), linkDifferences(agent), service.Differences(), GroupDifferences(ctx, pool.Access, record.Outputs))
	if err := checkService(ctx, agent); err != nil {
		differences = append(differences, err.Error())
	}
	return differences
}

// Apply installs the agent that is running it. The rollback of a failed upgrade
// installs the one in the record instead. The proof is that the service answers.
func (Subject) Apply(ctx context.Context, job *subject.Job) (spec.Result, error) {
	pool, err := spec.Decode[spec.Pool](job.Record)
	if err != nil {
		return spec.Result{}, err
	}
	agent := spec.Digest(job.Record.Outputs[spec.OutputAgent])
	rollback := agent != ""
	if !rollback {
		if err := checkRequire(pool.Require); err != nil {
			return spec.Result{}, err
		}
		if job.Previous == nil {
			if err := checkNewHost(); err != nil {
				return spec.Result{}, err
			}
		}
		if agent, err = installSelf(); err != nil {
			return spec.Result{}, spec.Fail("install the agent", err, "")
		}
	}
	outputs, err := EnsureGroups(ctx, pool.Access)
	if err != nil {
		return spec.Result{}, err
	}
	for output, name := range groupsByOutput(pool.Access) {
		if err := checkGroupCanRun(ctx, name, outputs[output], agent); err != nil && !rollback {
			return spec.Result{}, err
		}
	}
	if err := errors.Join(makeDirectories(), link(agent)); err != nil {
		return spec.Result{}, spec.Fail("install the agent", err, "")
	}
	if err := startService(ctx, agent); err != nil {
		return spec.Result{}, err
	}
	if err := credential.FollowPool(ctx, pool.Download); err != nil {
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

// Remove implements subject.Subject.
func (Subject) Remove(ctx context.Context, _ spec.Record) error {
	if err := errors.Join(service.Remove(ctx), removeGroups(ctx), unlink()); err != nil {
		return err
	}
	return removeDirectories()
}
