//go:build linux

// Package tenant is the subject for tenants. A tenant is its record and its Unix
// group. The daemon reads the record for every request, and ends the sandboxes
// that it no longer allows.
package tenant

import (
	"context"
	"fmt"
	"slices"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/agent/pool"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/host/store"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/host/subject"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/spec"
)

// Subject implements subject.Subject.
type Subject struct{}

// Observe implements subject.Subject.
func (Subject) Observe(ctx context.Context, record spec.Record) []string {
	tenant, err := spec.Decode[spec.Tenant](record)
	if err != nil {
		return []string{err.Error()}
	}
	return pool.GroupDifferences(ctx, spec.Access{Group: tenant.Group}, record.Outputs)
}

// Apply needs nothing else on the host, so that taking a right away cannot fail
// for lack of a profile or of room.
func (Subject) Apply(ctx context.Context, job *subject.Job) (spec.Result, error) {
	tenant, err := spec.Decode[spec.Tenant](job.Record)
	if err != nil {
		return spec.Result{}, err
	}
	outputs, err := pool.EnsureGroups(ctx, spec.Access{Group: tenant.Group})
	return spec.Result{Outputs: outputs}, err
}

// Restricts implements subject.Restrictor. Any change may revoke a key, and a
// tenant has nothing to roll back.
func (Subject) Restricts(job *subject.Job) bool { return job.Previous != nil }

// Remove leaves the group, whose members the host's owner has chosen. It goes
// with the pool, if the agent made it.
func (Subject) Remove(context.Context, spec.Record) error { return nil }

// Advise implements subject.Advisor.
func (Subject) Advise(record spec.Record) []string {
	tenant, _ := spec.Decode[spec.Tenant](record) // Observe reports the error
	others, _ := store.Records(spec.KindTenant)
	var warnings []string
	for _, other := range others {
		theirs, _ := spec.Decode[spec.Tenant](other)
		if other.Name != record.Name && slices.ContainsFunc(theirs.Keys, func(key string) bool { return slices.Contains(tenant.Keys, key) }) {
			warnings = append(warnings, fmt.Sprintf("it shares an API key with tenant %q, so that key is refused: give each tenant its own", other.Name))
		}
	}
	return warnings
}
