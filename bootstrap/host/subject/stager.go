//go:build linux

package subject

import (
	"context"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/spec"
)

// Stager is a Subject whose Apply has a slow part that only adds bundles and
// blobs. Stage does that part while other changes go on, and Apply then finds
// its result in job.Record.
type Stager interface {
	Stage(ctx context.Context, job *Job) (spec.Result, error)
}
