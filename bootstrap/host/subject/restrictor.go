//go:build linux

package subject

import (
	"context"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/spec"
)

// Restrictor is a Subject whose changes can take access away from running
// sandboxes. Such a change is never rolled back, since that would restore the
// access. If the change fails, what it left is reported as drift.
type Restrictor interface {
	Restricts(job *Job) bool
}

// Upgrader is a Subject with a service that must be upgraded with the agent.
// AgentChanged gets the subject's records, if it has any, after each apply of
// the pool. If it fails, Observe must report what is left to do.
type Upgrader interface {
	AgentChanged(ctx context.Context, records []spec.Record) error
}
