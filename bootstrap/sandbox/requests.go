//go:build linux

package sandbox

import (
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/host/store"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/sandbox/control"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/sandbox/snapshot"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/spec"
)

// findLocked looks among the sandboxes that exist and those that ended recently.
func (d *Daemon) findLocked(c *call) (*tracked, error) {
	if c.only != nil {
		d.noticeEndsLocked(roster{c.only})
		return c.only, nil
	}
	live := d.roster.named(c.Target, c.rights)
	d.noticeEndsLocked(live)
	return append(d.ended.named(c.Target, c.rights), live...).choose(c.Target, c.rights)
}

func (d *Daemon) byPublicIDLocked(id string) *tracked {
	for _, sandboxes := range []roster{d.roster, d.ended} {
		if i := slices.IndexFunc(sandboxes, func(t *tracked) bool { return t.hasPublicID(id) }); i >= 0 {
			return sandboxes[i]
		}
	}
	return nil
}

// findStartedLocked finds a sandbox that has a supervisor to talk to, and wakes
// it for that if it is paused.
func (d *Daemon) findStartedLocked(ctx context.Context, c *call) (*tracked, error) {
	t, err := d.findLocked(c)
	if err == nil {
		err = d.wakeForLocked(ctx, t, c)
	}
	switch {
	case err != nil:
		return nil, err
	case t.over():
		return nil, d.explainEndLocked(ctx, t, c.Target)
	case !t.present():
		return nil, fmt.Errorf("sandbox %q has not started yet: wait for `sandfleet create` to return", c.Target)
	}
	return t, nil
}

// explainEndLocked says why a sandbox that is ending has ended.
func (d *Daemon) explainEndLocked(ctx context.Context, t *tracked, target string) error {
	if !d.awaitLocked(ctx, endTimeout, func() bool { return t.end != nil }) {
		return slowToEnd(t)
	}
	result := control.ResultOf(t.end)
	if result.Outcome == control.Exited || result.Outcome == control.Signaled || result.Outcome == control.NotStarted {
		result = control.Endf(control.Failed, "its command is over")
	}
	result.ID, result.Name = string(t.ID), t.Claim.Name
	result.Message = fmt.Sprintf("sandbox %q has ended: %s", target, result.Message)
	return result.Because(control.ReasonEnded)
}

func (d *Daemon) awaitGoneLocked(ctx context.Context, t *tracked) error {
	if !d.awaitLocked(ctx, endTimeout, func() bool { return t.state == gone }) {
		return slowToEnd(t)
	}
	return nil
}

func slowToEnd(t *tracked) error {
	return fmt.Errorf("sandbox %s is slow to end: read `journalctl -u %s`", t.ID, t.ID.Unit())
}

// use hands a caller to one of its sandboxes, or says why that has ended.
func (d *Daemon) use(ctx context.Context, c *call) error {
	d.mu.Lock()
	t, err := d.findStartedLocked(ctx, c)
	if err == nil && c.Protocol > max(t.Protocol, 1) {
		err = tooOld(c.Target)
	}
	if err != nil {
		d.mu.Unlock()
		return err
	}
	pauses := t.pauses
	d.mu.Unlock()
	switch err := sendCaller(t.ID, c.conn, control.Order{Kind: control.OrderServe, Caller: c.who}); {
	case err == nil:
		return nil
	case !isDead(err):
		return refusal(control.ReasonBusy, "sandbox %q is too busy to be reached: %v: try again", c.Target, err)
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	if !d.awaitLocked(ctx, endTimeout, func() bool { return t.over() || t.state == paused || t.pauses > pauses }) {
		return slowToEnd(t)
	} else if !t.over() {
		return nil // it has just paused, and a caller that gets no answer asks again
	}
	return d.explainEndLocked(ctx, t, c.Target)
}

// kill answers when nothing is left of the sandbox. One that has already ended
// is no error, so that a script's clean-up need not know.
func (d *Daemon) kill(ctx context.Context, c *call) error {
	result := control.Done()
	why := control.Endf(control.Killed, "the sandbox was killed by user %d", c.who.UID)
	if c.Auth != nil {
		why.Message = "the sandbox was killed through the API"
	}
	d.mu.Lock()
	t, err := d.findLocked(c)
	if err == nil {
		if t.over() {
			result.Reason = control.ReasonEnded
		}
		d.retireLocked(ctx, t, why, &c.who)
		if err = d.awaitGoneLocked(ctx, t); err == nil && snapshot.Paused.Has(string(t.ID)) {
			err = fmt.Errorf("paused sandbox %s is still on this host's disk: read the agent's journal, and kill it again", t.ID)
		}
	}
	d.mu.Unlock()
	if err != nil {
		return err
	}
	return c.answer(control.Reply{Result: result})
}

// list answers with the sandboxes that the caller may touch, and the warm ones
// of the profiles that it may use.
func (d *Daemon) list(_ context.Context, c *call) error {
	d.mu.Lock()
	visible := d.roster.where(func(t *tracked) bool {
		if t.Claim == nil {
			return len(c.Labels) == 0 && c.mayUse(t.Recipe.Name)
		}
		return c.mayTouch(t.Claim.Owner) && hasLabels(t.Claim.Labels, c.Labels)
	})
	d.noticeEndsLocked(visible)
	sandboxes := make([]control.Sandbox, len(visible))
	for i, t := range visible {
		sandboxes[i] = t.describe()
	}
	d.mu.Unlock()
	if c.Usage {
		for i, t := range visible {
			sandboxes[i].Usage = new(d.host.usage(t.ID))
		}
	}
	return c.answer(control.Reply{Sandboxes: sandboxes})
}

func hasLabels(labels, wanted map[string]string) bool {
	for key, value := range wanted {
		if have, ok := labels[key]; !ok || have != value {
			return false
		}
	}
	return true
}

// info answers with one sandbox. Whoever may only reach its ports learns no
// more than the API needs to serve them.
func (d *Daemon) info(ctx context.Context, c *call) error {
	d.mu.Lock()
	t, err := d.findLocked(c)
	if err == nil && t.over() {
		err = d.explainEndLocked(ctx, t, c.Target)
	}
	if err != nil {
		d.mu.Unlock()
		return err
	}
	sandbox, tokens := t.describe(), t.Tokens
	d.mu.Unlock()
	if c.who.Via == control.AuthKey && sandbox.Public != nil {
		sandbox.Tokens = &tokens
	}
	if c.who.Via == control.AuthTraffic {
		public := control.Public{ID: sandbox.Public.ID, Notes: sandbox.Public.Notes}
		sandbox = control.Sandbox{ID: sandbox.ID, State: sandbox.State, Claim: &control.Claim{Public: &public}}
	} else if c.Usage {
		sandbox.Usage = new(d.host.usage(t.ID))
	}
	return c.answer(control.Reply{Sandboxes: []control.Sandbox{sandbox}})
}

// tenant tells a caller what it may use. The name is empty unless the caller
// acts for exactly one tenant.
func (d *Daemon) tenant(_ context.Context, c *call) error {
	records, err := store.Records(spec.KindProfile)
	if err != nil {
		return err
	}
	tenant := control.Tenant{Profiles: map[string]spec.Limits{}}
	if names := slices.Collect(maps.Keys(c.tenants)); len(names) == 1 {
		own := c.tenants[names[0]]
		tenant.Name, tenant.PublicPorts, tenant.PoolProfiles = names[0], own.PublicPorts, own.Profiles
	}
	for _, record := range records {
		if profile, err := spec.Decode[spec.Profile](record); err == nil && c.mayUse(record.Name) {
			tenant.Profiles[record.Name] = profile.Limits
		}
	}
	return c.answer(control.Reply{Tenant: &tenant})
}
