//go:build linux

package sandbox

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"time"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/sandbox/control"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/sandbox/events"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/sandbox/ledger"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/sandbox/snapshot"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/spec"
)

// wakeRetry is the pause before the host tries again to wake a sandbox by itself.
const wakeRetry = time.Minute

// resume answers once the sandbox runs.
func (d *Daemon) resume(ctx context.Context, c *call) error {
	if c.StayPaused = false; c.Lifetime > 0 {
		c.KeepLonger, c.Clamp = true, true
		return d.extend(ctx, c)
	}
	d.mu.Lock()
	_, err := d.findStartedLocked(ctx, c)
	d.mu.Unlock()
	if err != nil {
		return err
	}
	return d.info(ctx, c)
}

// wakeForLocked has a sandbox that is paused, pausing or waking run for a caller.
func (d *Daemon) wakeForLocked(ctx context.Context, t *tracked, c *call) error {
	for t.state == paused || t.state == pausing || t.Wakes() && states[t.state].booting {
		if err := d.awaitSettledLocked(ctx, t); err != nil || t.state != paused {
			return err
		}
		if c.StayPaused && (t.paused.Cause == control.PausedOnRequest || t.paused.Cause == control.PausedAtDeadline) {
			return failure(control.ReasonPaused, "sandbox %q is paused: resume it first", c.Target)
		}
		atLeast := c.Lifetime
		if c.Add { // the caller adds it afterwards, so the sandbox needs only the time to wake
			atLeast = min(atLeast, time.Minute)
		}
		if err := d.wakeLocked(ctx, t, atLeast, &c.who); err != nil {
			return err
		}
	}
	return nil
}

// wakeLocked starts a paused sandbox through admission, with at least so much of
// its lifetime left. It gives up the lock meanwhile. After an error the sandbox is
// still paused.
func (d *Daemon) wakeLocked(ctx context.Context, t *tracked, lifetime time.Duration, by *control.Caller) error {
	room, err := d.measure()
	if err != nil {
		return err
	}
	record := snapshot.Paused.Read(string(t.ID))
	if record.Damage != "" {
		return snapshot.Paused.Damaged(record)
	}
	if t.ID.Exists() { // the clean-up after its pause failed
		if err := d.host.reap(ctx, t.ID); err != nil {
			return staysPaused(err)
		}
	}
	today, err := currentRecipe(t.Recipe)
	if err != nil {
		return err
	}
	// A machine that was saved without a network cannot be given one.
	if t.Recipe.Profile.Policy = today.Profile.Policy; !record.Network {
		t.Recipe.Profile.Policy = nil
	}
	var quota rights
	if name := t.Claim.Tenant; name != "" {
		tenant, err := readTenant(name)
		if err != nil {
			return fmt.Errorf("read the sandbox's tenant: %w", err)
		}
		quota.tenants = map[string]spec.Tenant{name: tenant}
	}
	if err := d.checkRoomLocked(t, room, quota); err != nil {
		return staysPaused(err)
	}

	t.Recipe.Token = today.Token // an import changes it
	t.From, t.Protocol, t.Warm = string(t.ID), control.Protocol, false
	t.Recipe.SetupDir, t.Recipe.ServiceDir = "", "" // the snapshot has their content, and an apply may have removed them
	t.DeadEnd = record.Network && !record.FilesOnly && t.Recipe.Profile.Policy == nil
	t.Claim = awakened(t.Entry, time.Since(record.Created), lifetime)
	d.setStateLocked(t, queued)
	if err := d.makeRoomLocked(ctx, t, room); err != nil {
		return staysPaused(err)
	}
	start, err := d.launchLocked(ctx, t, nil)
	if err != nil {
		return staysPaused(err)
	}
	d.mu.Unlock()
	err = start()
	d.mu.Lock()
	if err := errors.Join(err, d.awaitSettledLocked(ctx, t)); err != nil {
		return staysPaused(err)
	}
	if t.state == paused && t.wakeFailure != nil {
		return staysPaused(t.wakeFailure)
	}
	if !t.over() {
		events.Record(t.event(events.Resume, by))
	}
	return nil
}

func staysPaused(err error) error {
	result := control.ResultOf(err)
	result.Message = "the sandbox stays paused: " + result.Message
	return result
}

// currentRecipe finds a recipe's profile as it is today, under any name.
func currentRecipe(old ledger.Recipe) (ledger.Recipe, error) {
	recipes, err := readRecipes()
	i := slices.IndexFunc(recipes, func(r ledger.Recipe) bool { return r.Token == old.Token && r.Token != "" })
	if i < 0 { // an import changes the token
		i = slices.IndexFunc(recipes, func(r ledger.Recipe) bool { return r.Name == old.Name })
	}
	if i < 0 {
		return old, cmp.Or(err, error(failure(control.ReasonNoProfile, "the sandbox stays paused, because this host lacks its profile %q: apply that again", old.Name)))
	}
	return recipes[i], nil
}

// awakened is the claim of a sandbox after a pause, which costs it none of its lifetime.
func awakened(entry ledger.Entry, pause, atLeast time.Duration) *control.Claim {
	claim := *entry.Claim
	pause = max(pause, 0) // the clock may have been set back
	if claim.TimePaused += pause; claim.Deadline.IsZero() {
		return &claim
	}
	claim.Deadline, entry.Claim = claim.Deadline.Add(pause), &claim
	if atLeast = max(atLeast, claim.Renewal); atLeast > 0 {
		claim.Deadline, _ = nextDeadline(entry, control.Request{Lifetime: atLeast, KeepLonger: true, Clamp: true}, time.Now()) // which clamps, and so cannot fail
	}
	return &claim
}

// wakeInterruptedLocked wakes a sandbox that a drain or a shutdown paused, if the
// host is open and none is waking. Each change of state brings the next one's turn.
func (d *Daemon) wakeInterruptedLocked(ctx context.Context) {
	due := d.roster.where(func(t *tracked) bool {
		return t.state == paused && time.Now().After(t.wakeAfter) &&
			(t.paused.Cause == control.PausedByDrain || t.paused.Cause == control.PausedByShutdown)
	})
	if len(due) == 0 || d.waking || d.drained {
		return
	}
	t := due[0]
	d.waking = true
	d.background.Go(func() {
		d.mu.Lock()
		defer d.mu.Unlock()
		if d.awaitVerdictLocked(ctx, t.Recipe.Name); t.state == paused {
			if err := d.wakeLocked(ctx, t, 0, nil); err != nil && ctx.Err() == nil {
				t.wakeAfter = time.Now().Add(wakeRetry)
				slog.Warn("could not wake a sandbox", "sandbox", t.ID, "error", err)
			}
		}
		d.waking = false
		d.nudge()
	})
}
