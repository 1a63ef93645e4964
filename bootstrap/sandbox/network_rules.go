//go:build linux

package sandbox

import (
	"context"
	"errors"
	"fmt"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/egress"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/sandbox/ledger"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/sandbox/supervisor"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/spec"
)

// networkProtocol is the first control.Protocol whose supervisor knows Claim.Network.
const networkProtocol = 2

func checkNetworkRules(recipe ledger.Recipe, rules spec.NetworkRules) error {
	var policy string
	if recipe.Profile.Policy != nil {
		policy = recipe.Profile.Policy.Name
	}
	err := egress.CheckRules(policy, rules)
	if errors.Is(err, egress.ErrUnenforceable) {
		return invalid("%v", err)
	}
	return err
}

// setNetwork replaces a sandbox's own network rules, and answers once the
// connections that they deny have been cut.
func (d *Daemon) setNetwork(ctx context.Context, c *call) error {
	d.mu.Lock()
	entry, saveErr, err := d.changeNetworkLocked(ctx, c)
	d.mu.Unlock()
	switch {
	case err != nil, entry.Recipe.Profile.Policy == nil:
	case saveErr != nil: // a full /run must not keep the rules from taking effect
		err = egress.Narrow(ctx, string(entry.ID), c.Network)
	default:
		err = supervisor.EnforceNetworkRules(ctx, entry.ID, true)
	}
	if err != nil {
		return err
	} else if saveErr != nil {
		return fmt.Errorf("the network rules are in force, but would not outlast a pause: %w", saveErr)
	}
	return d.info(ctx, c)
}

func (d *Daemon) changeNetworkLocked(ctx context.Context, c *call) (entry ledger.Entry, saveErr, err error) {
	t, err := d.findLocked(c)
	switch {
	case err != nil:
	case t.over():
		err = d.explainEndLocked(ctx, t, c.Target)
	case t.state != running:
		err = invalid("sandbox %q is %s: its network rules can be changed only while it runs", c.Target, states[t.state].shown)
	case t.Protocol < networkProtocol:
		err = tooOld(c.Target)
	default:
		err = checkNetworkRules(t.Recipe, c.Network)
	}
	if err != nil {
		return entry, nil, err
	}
	claim := *t.Claim
	claim.Network, t.Claim = c.Network, &claim
	return t.Entry, t.Update(), nil
}
