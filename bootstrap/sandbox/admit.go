//go:build linux

package sandbox

import (
	"context"
	"errors"
	"fmt"
	"syscall"
	"time"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/sandbox/control"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/sandbox/events"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/sandbox/ledger"
)

const (
	// endTimeout bounds a wait for sandboxes that are ending.
	endTimeout = 2 * stopGrace
	// repeatTimeout bounds the wait of a repeated start for the first one's boot.
	repeatTimeout = 2 * time.Minute
)

const drainingMessage = "this host is draining: try another"

// admit finds a sandbox for the claim of t, which is unlisted. It decides under
// one lock, which is what makes admission and quotas atomic. The function that
// it returns, if any, does the slow rest without the lock.
func (d *Daemon) admit(ctx context.Context, c *call, t *tracked) (func() error, error) {
	room, roomErr := d.measure()
	d.mu.Lock()
	defer d.mu.Unlock()
	defer func() {
		if t.state == unlisted {
			unpin(t.pins)
		}
	}()
	if roomErr != nil {
		return nil, roomErr
	}
	d.awaitVerdictLocked(ctx, t.Recipe.Name)
	if first, err := d.firstOfRepeatLocked(ctx, t.Claim); err != nil {
		return nil, err
	} else if first != nil {
		return func() error { return c.answer(control.Reply{Result: first}) }, nil
	}
	if err := d.checkUniqueLocked(t.Claim); err != nil {
		return nil, err
	}
	if err := d.checkRoomLocked(t, room, c.rights); err != nil {
		return nil, err
	}
	if t.From == "" && d.claimWarmLocked(ctx, c, t) {
		return nil, nil
	}
	d.setStateLocked(t, queued)
	t.recordStart(c)
	if err := d.makeRoomLocked(ctx, t, room); err != nil {
		return nil, err
	}
	return d.launchLocked(ctx, t, c)
}

// firstOfRepeatLocked returns the answer to a start that repeats an earlier one,
// once that one's sandbox runs. It returns nil if there is no such sandbox.
func (d *Daemon) firstOfRepeatLocked(ctx context.Context, claim *control.Claim) (*control.Result, error) {
	if claim.Public == nil || claim.Public.IdempotencyKey == "" {
		return nil, nil
	}
	var first roster
	settled := d.awaitLocked(ctx, repeatTimeout, func() bool {
		first = d.liveLocked(func(t *tracked) bool {
			return t.Claim.Is(claim.Owner) && t.Claim.Public != nil && t.Claim.Public.IdempotencyKey == claim.Public.IdempotencyKey
		})
		return len(first) == 0 || !states[first[0].state].booting
	})
	switch {
	case !settled: // not a refusal, which would send the caller to another host
		return nil, failure(control.ReasonConflict, "the sandbox of an earlier request with this idempotency key is still starting: ask again")
	case len(first) == 0:
		return nil, nil
	}
	result := control.Done()
	result.ID, result.Name = string(first[0].ID), first[0].Claim.Name
	return result, nil
}

// liveLocked lists the claimed sandboxes that match and have not begun to end.
func (d *Daemon) liveLocked(matches func(*tracked) bool) roster {
	found := d.roster.where(func(t *tracked) bool { return t.Claim != nil && matches(t) })
	d.noticeEndsLocked(found)
	return found.where(func(t *tracked) bool { return !t.over() })
}

func (d *Daemon) checkUniqueLocked(claim *control.Claim) error {
	sameName := func(t *tracked) bool { return t.Claim.Name == claim.Name && t.Claim.Is(claim.Owner) }
	if claim.Name != "" && len(d.liveLocked(sameName)) > 0 {
		return failure(control.ReasonConflict, "you already have a sandbox named %q: choose another name, or run `sandfleet kill %s`", claim.Name, claim.Name)
	}
	if claim.Public != nil && len(d.liveLocked(func(t *tracked) bool { return t.hasPublicID(claim.Public.ID) })) > 0 {
		return failure(control.ReasonConflict, "the public ID is taken")
	}
	return nil
}

// checkRoomLocked is the test that a sandbox must pass to come into use.
func (d *Daemon) checkRoomLocked(t *tracked, room room, caller rights) error {
	name, need := t.Recipe.Name, needs(t.Recipe)
	if room.pool.Drain || d.drained {
		return d.refuseLocked(t, control.ReasonDraining, drainingMessage)
	}
	if misfit := Misfit(t.Recipe.Profile, room.shape, room.pool.Reserve); misfit != "" {
		return d.refuseLocked(t, control.ReasonNever, fmt.Sprintf("profile %q will never fit on this host: %s: lower its limits, or use a larger host", name, misfit))
	}
	if fault := d.profileLocked(name).faultOf(t.Recipe); fault != "" {
		return d.refuseLocked(t, control.ReasonUnhealthy, fmt.Sprintf("this host cannot start profile %q, so try another: %s", name, fault))
	}
	tenant, quota, total := t.Claim.Tenant, quotaOf(caller.tenants[t.Claim.Tenant]), room.total(d.roster)
	if !d.roster.free(quota, usedBy(tenant)).fits(need) || !d.roster.free(total, (*tracked).staying).fits(need) {
		d.noticeEndsLocked(d.roster)
	}
	if count, r := quota.holds(need); count == 0 {
		return d.refuseLocked(t, control.ReasonQuota, fmt.Sprintf("profile %q will never fit in the quota of tenant %q, which is %s on each host", name, tenant, r.describe(quota[r])))
	}
	if count, r := d.roster.free(quota, usedBy(tenant)).holds(need); count == 0 {
		return d.refuseLocked(t, control.ReasonQuota, fmt.Sprintf("tenant %q is at its quota of %s on this host: end one of its sandboxes, or try another host", tenant, r.describe(quota[r])))
	}
	free := d.roster.free(total, (*tracked).inUse)
	switch count, r := free.holds(need); {
	case count > 0:
		return nil
	case r == links:
		return d.refuseLocked(t, control.ReasonFull, fmt.Sprintf("this host is full: all %d links of the pool's network.subnet are in use: try another host, or later", room.links))
	case r == places:
		return d.refuseLocked(t, control.ReasonFull, fmt.Sprintf("this host is full: it is short of %s: try another host, or later", room.scarce.What))
	default:
		return d.refuseLocked(t, control.ReasonFull, fmt.Sprintf("this host is full: profile %q needs %s, and %s are free: try another host, or later",
			name, r.describe(need[r]), r.describe(max(free[r], 0))))
	}
}

func (d *Daemon) refuseLocked(t *tracked, reason control.Reason, message string) *control.Result {
	d.profileLocked(t.Recipe.Name).Refusals[string(reason)]++
	return refusal(reason, "%s", message)
}

// claimWarmLocked gives the claim of wanted to a warm sandbox of the same
// recipe. One with smaller limits finds none, since they are fixed at the boot.
func (d *Daemon) claimWarmLocked(ctx context.Context, c *call, wanted *tracked) bool {
	for _, t := range d.roster.sparesOf(wanted.Recipe) {
		if d.noticeEndsLocked(roster{t}); d.usableLocked(t) {
			entry := t.Entry
			entry.Claim, entry.Tokens = wanted.Claim, wanted.Tokens
			if entry.Update() == nil && sendCaller(entry.ID, c.conn, firstOrder(entry, c.who)) == nil {
				t.Claim, t.Tokens, t.startedWarm = entry.Claim, entry.Tokens, t.state == warm
				d.setStateLocked(t, map[state]state{warm: running, warming: starting}[t.state])
				d.armBackstopLocked(ctx, t)
				t.recordStart(c)
				return true
			}
		}
		d.retireLocked(ctx, t, control.Endf(control.Killed, "the warm sandbox could not be handed over"), nil)
	}
	return false
}

// usableLocked is false for a warm sandbox that an older agent started, and for
// one that has lost its link to the egress gateway.
func (d *Daemon) usableLocked(t *tracked) bool {
	cutOff := t.state == warm && t.Recipe.Profile.Policy != nil && !d.host.attached(t.ID)
	return t.spare() && t.Protocol == control.Protocol && !cutOff
}

func firstOrder(entry ledger.Entry, who control.Caller) control.Order {
	return control.Order{Kind: control.OrderServe, Claim: entry.Claim, Caller: who, Result: expiry(entry)}
}

func (t *tracked) recordStart(c *call) {
	event := t.event(events.Start, &c.who)
	event.Labels, event.Deadline = t.Claim.Labels, t.Claim.Deadline
	events.Record(event)
}

// makeRoomLocked evicts the warm sandboxes that are in the way of a queued one,
// and waits until they, and all that are ending, have really given up their room.
func (d *Daemon) makeRoomLocked(ctx context.Context, t *tracked, room room) error {
	total := room.total(d.roster)
	for _, evicted := range d.roster.evictions(total) {
		d.retireLocked(ctx, evicted, control.Done(), nil)
	}
	if !d.awaitLocked(ctx, endTimeout, func() bool {
		return t.state != queued || d.roster.free(total, (*tracked).present).fits(needs(t.Recipe))
	}) {
		return d.turnBackLocked(t, d.refuseLocked(t, control.ReasonFull, "this host is full of sandboxes that are slow to end: try another host, or later"))
	}
	if t.state != queued {
		return t.end
	}
	return nil
}

// explainLaunchLocked turns a lack of space that the measures missed into a refusal.
func (d *Daemon) explainLaunchLocked(t *tracked, err error) *control.Result {
	if errors.Is(err, syscall.ENOSPC) || errors.Is(err, syscall.EMFILE) || errors.Is(err, syscall.ENFILE) {
		return d.refuseLocked(t, control.ReasonFull, fmt.Sprintf("this host is full: %v: try another host, or later", err))
	}
	return control.ResultOf(err)
}
