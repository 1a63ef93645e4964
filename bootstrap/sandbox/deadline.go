//go:build linux

package sandbox

import (
	"context"
	"fmt"
	"time"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/sandbox/control"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/sandbox/events"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/sandbox/ledger"
)

// deadlineProtocol is the first control.Protocol that has OrderDeadline.
const deadlineProtocol = 2

// expiry is how a claimed sandbox ends at its deadline.
func expiry(entry ledger.Entry) *control.Result {
	// An entry that was read from the ledger has lost the clock's finer readings.
	if entry.FinalDeadline(entry.Claim).Sub(entry.LatestDeadline(entry.Claim)).Abs() < time.Millisecond {
		return control.Expiry(entry.Recipe.Profile.Limits)
	}
	return control.Endf(control.Expired, "the sandbox reached the end of its lifetime")
}

// armBackstopLocked ends a sandbox at its deadline even if its supervisor, which
// normally does, hangs.
func (d *Daemon) armBackstopLocked(ctx context.Context, t *tracked) {
	if t.backstop != nil {
		t.backstop.Stop()
	}
	claim := t.Claim
	if claim == nil || claim.Deadline.IsZero() {
		return
	}
	t.backstop = time.AfterFunc(time.Until(claim.Deadline), func() {
		d.mu.Lock()
		defer d.mu.Unlock()
		switch {
		case !t.Claim.Deadline.Equal(claim.Deadline) || ctx.Err() != nil || t.state == paused:
		case claim.Deadline.Equal(t.FinalDeadline(claim)):
			d.retireLocked(ctx, t, expiry(t.Entry), nil)
		default:
			d.background.Go(func() { d.pauseUnasked(ctx, t, control.PausedAtDeadline) })
		}
	})
}

// extend moves a sandbox's deadline, and answers once the new one is in force.
func (d *Daemon) extend(ctx context.Context, c *call) error {
	d.mu.Lock()
	t, err := d.findStartedLocked(ctx, c)
	var supervisor *control.Conn
	if err == nil {
		supervisor, err = d.moveDeadlineLocked(ctx, t, c)
	}
	d.mu.Unlock()
	if err != nil {
		return err
	}
	if supervisor != nil && !awaitClose(ctx, *supervisor) {
		return fmt.Errorf("the supervisor of sandbox %s does not answer: read `journalctl -u %s`", t.ID, t.ID.Unit())
	}
	return d.info(ctx, c) // which notices if the old deadline came first
}

// moveDeadlineLocked returns the connection on which the supervisor confirms, or
// nil if there is nothing to wait for. The order is sent under the lock, so that
// the supervisor gets concurrent changes in the same order as the ledger.
func (d *Daemon) moveDeadlineLocked(ctx context.Context, t *tracked, c *call) (*control.Conn, error) {
	deadline, err := nextDeadline(t.Entry, c.Request, time.Now())
	if err != nil || deadline.Equal(t.Claim.Deadline) {
		return nil, err
	}
	if t.Protocol < deadlineProtocol {
		return nil, tooOld(c.Target)
	}
	entry, claim := t.Entry, *t.Claim
	claim.Deadline, entry.Claim = deadline, &claim
	var conn control.Conn
	if err = entry.Update(); err == nil {
		conn, err = order(t.ID, deadlineOrder(entry))
	}
	if isDead(err) {
		return nil, nil
	} else if err != nil {
		_ = t.Update() // if this fails too, the next daemon takes the new deadline
		return nil, fmt.Errorf("move the deadline: %w", err)
	}
	t.Claim = &claim
	d.armBackstopLocked(ctx, t)
	event := t.event(events.Extend, &c.who)
	event.Deadline = deadline
	events.Record(event)
	return &conn, nil
}

func deadlineOrder(entry ledger.Entry) control.Order {
	return control.Order{Kind: control.OrderDeadline, Deadline: entry.FinalDeadline(entry.Claim), Result: expiry(entry)}
}

// resendDeadline covers a daemon that died between the ledger and the order.
func resendDeadline(entry ledger.Entry) {
	if entry.Protocol < deadlineProtocol || entry.Claim.Deadline.IsZero() {
		return
	}
	if conn, err := order(entry.ID, deadlineOrder(entry)); err == nil {
		_ = conn.Close()
	}
}

// nextDeadline works out what OpExtend asks for.
func nextDeadline(entry ledger.Entry, request control.Request, now time.Time) (time.Time, error) {
	current, latest := entry.Claim.Deadline, entry.LatestDeadline(entry.Claim)
	next := now.Add(request.Lifetime)
	switch {
	case request.Lifetime <= 0:
		return current, invalid("the lifetime must be above zero")
	case current.IsZero() && (request.Add || request.KeepLonger):
		return current, nil
	case request.Add:
		next = current.Add(request.Lifetime)
	case request.KeepLonger && current.After(next):
		return current, nil
	}
	switch {
	case latest.IsZero() || !next.After(latest):
		return next, nil
	case request.Clamp:
		return latest, nil
	}
	return current, invalid("that is %s beyond the profile's max_lifetime of %s: ask for less",
		(next.Sub(latest) + time.Second - 1).Truncate(time.Second), entry.Recipe.Profile.Limits.MaxLifetime)
}
