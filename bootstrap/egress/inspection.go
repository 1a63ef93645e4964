//go:build linux

package egress

import (
	"context"
	"slices"
	"strings"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/egress/credential"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/spec"
)

// ServeInspection is the body of the inspecting proxy's unit.
func ServeInspection(ctx context.Context) error { return credential.Serve(ctx, serviceUser) }

// syncInspection brings the proxy in line with a policy that has just been
// stored. It does nothing on a host that has no requests and had none.
func syncInspection(ctx context.Context, want spec.EgressPolicy) error {
	if len(want.Requests) == 0 && !credential.Installed() {
		return nil
	}
	if err := credential.Sync(ctx); err != nil {
		return err
	}
	return credential.Missing(credentialsOf(want))
}

func credentialsOf(p spec.EgressPolicy) (names []string) {
	for _, rule := range p.Requests {
		if rule.Credential != "" && !slices.Contains(names, rule.Credential) {
			names = append(names, rule.Credential)
		}
	}
	return names
}

// resultOf tells the provider which credentials a policy uses.
func resultOf(p spec.EgressPolicy) (result spec.Result) {
	if names := credentialsOf(p); len(names) > 0 {
		result.Outputs = map[string]string{spec.OutputCredentials: strings.Join(names, " ")}
	}
	return result
}
