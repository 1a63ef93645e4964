//go:build linux

package supervisor

import (
	"context"
	"reflect"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/egress"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/sandbox/ledger"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/spec"
)

// EnforceNetworkRules gives an attached sandbox the network rules in its ledger
// entry. The daemon and the supervisor may both be doing so, so each repeats it
// until the entry still holds what it has set. replace is false if the sandbox
// is known to have had no rules.
func EnforceNetworkRules(ctx context.Context, id ledger.ID, replace bool) error {
	for set := (spec.NetworkRules{}); ; replace = false {
		entry, err := ledger.Read(id)
		if err != nil || entry.Claim == nil || entry.Recipe.Profile.Policy == nil {
			return err
		}
		if !replace && reflect.DeepEqual(set, entry.Claim.Network) {
			return nil
		}
		set = entry.Claim.Network
		if err := egress.Narrow(ctx, string(id), set); err != nil {
			return err
		}
	}
}
