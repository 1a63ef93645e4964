//go:build linux

package egress

import (
	"context"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/egress/credential"
)

// ServeInspection is the body of the inspecting proxy's unit.
func ServeInspection(ctx context.Context) error { return credential.Serve(ctx, serviceUser) }
