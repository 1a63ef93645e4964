//go:build linux

package control

import (
	"context"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/spec"
)

// SetCredentials changes the sandbox's own credentials, as
// [spec.OwnCredentials.With] does. Requests that start after it returns get them.
func (g Guest) SetCredentials(ctx context.Context, own spec.OwnCredentials) error {
	_, err := Perform(ctx, g.request, Task{Kind: TaskCredentials, Credentials: &own}, nil, nil)
	return err
}
