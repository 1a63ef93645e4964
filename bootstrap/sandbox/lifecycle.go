//go:build linux

package sandbox

import (
	"context"
	"log"
	"slices"
	"time"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/sandbox/control"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/sandbox/ledger"
)

const (
	maxDeparted = 1024
	maxBackoff  = 5 * time.Minute
)

// launch starts the supervisor of a sandbox that is on the roster. The caller,
// if there is one, is queued in its socket first, so a supervisor that runs
// always finds who it is for. It needs the lock, and the returned function
// does the slow part without it.
func (d *Daemon) launch(ctx context.Context, t *tracked, caller *control.Conn) (func() error, error) {
	socket, err := t.Create()
	if err != nil {
		d.forget(t)
		return nil, err
	}
	t.launched = true
	if caller != nil {
		err = handOver(t.ID, *caller, t.Claim)
	}
	d.follow(ctx, t)
	entry := t.Entry
	return func() error {
		defer socket.Close()
		if err != nil {
			return err
		}
		return d.units.start(ctx, entry, socket)
	}, nil
}

// follow starts to watch a sandbox. It needs the lock.
func (d *Daemon) follow(ctx context.Context, t *tracked) {
	d.armBackstop(ctx, t)
	go d.watch(ctx, t, t.Warm && t.Claim != nil)
}

// watch follows a sandbox until its supervisor has exited, and removes what
// that left.
func (d *Daemon) watch(ctx context.Context, t *tracked, claimed bool) {
	if conn, err := order(t.ID, control.Order{Kind: control.OrderWatch, Claimed: claimed}); err == nil {
		for {
			var status control.Status
			if conn.Receive(&status, control.MaxMessage) != nil {
				break
			}
			d.hear(t, status)
		}
		_ = conn.Close()
	}
	d.hear(t, control.Status{End: control.Endf(control.Failed, "the sandbox's supervisor died")})
	// If this fails, the entry stays and the next sweep finds it.
	if err := d.units.reap(ctx, t.ID); err != nil {
		log.Print(err)
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	d.forget(t)
}

func (d *Daemon) hear(t *tracked, status control.Status) {
	d.mu.Lock()
	defer d.mu.Unlock()
	profile := d.profile(t.Recipe.Name)
	switch {
	case t.Proof:
	case status.Booted:
		t.booted, profile.failures = true, 0
		d.nudge()
	case status.Startup > 0:
		timing := &profile.ColdStarts
		if t.Warm {
			timing = &profile.WarmStarts
		}
		timing.Count++
		timing.Seconds += status.Startup.Seconds()
	case status.End != nil && t.end == nil:
		t.ending, t.end = true, status.End
		if t.Claim == nil { // nobody asked a warm sandbox to end
			profile.notBefore = time.Now().Add(min(time.Second<<profile.failures, maxBackoff))
			profile.failures = min(profile.failures+1, 10)
		}
	}
}

// armBackstop ends a sandbox at its deadline even if its supervisor, which
// normally does, hangs. It needs the lock.
func (d *Daemon) armBackstop(ctx context.Context, t *tracked) {
	if t.Claim == nil || t.Claim.Deadline.IsZero() || t.backstop != nil {
		return
	}
	t.backstop = time.AfterFunc(time.Until(t.Claim.Deadline), func() {
		d.mu.Lock()
		defer d.mu.Unlock()
		d.retire(ctx, t, control.Expiry(t.Recipe.Profile.Limits))
	})
}

// retire starts to end a sandbox. It needs the lock.
func (d *Daemon) retire(ctx context.Context, t *tracked, why *control.Result) {
	t.ending = true
	if t.end == nil {
		t.end = why
	}
	if t.launched {
		go func() {
			if err := d.units.stop(ctx, t.ID, why); err != nil {
				log.Print(err)
			}
		}()
	}
}

// refresh notices the sandboxes that have begun to end. It needs the lock.
func (d *Daemon) refresh() {
	for _, t := range d.roster {
		t.ending = t.ending || t.launched && t.ID.Ending()
	}
}

// forget takes a sandbox off the roster. It needs the lock.
func (d *Daemon) forget(t *tracked) {
	d.roster = slices.DeleteFunc(d.roster, func(other *tracked) bool { return other == t })
	if t.backstop != nil {
		t.backstop.Stop()
	}
	if t.Claim != nil && t.end != nil && !t.Proof {
		grave := &tracked{Entry: ledger.Entry{ID: t.ID, Claim: t.Claim}, ending: true, end: t.end, gone: t.gone}
		d.departed = append(d.departed[max(len(d.departed)-maxDeparted+1, 0):], grave)
	}
	d.pruned = d.pruned && !t.Recipe.Profile.Evidence
	close(t.gone)
	close(d.left)
	d.left = make(chan struct{})
	d.nudge()
}

// adopt puts on the roster what is in the ledger and was not started by this
// daemon: its predecessor's sandboxes, proofs, and remains.
func (d *Daemon) adopt(ctx context.Context) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	ids, err := ledger.List()
	if err != nil {
		return err
	}
	for _, id := range ids {
		if slices.ContainsFunc(d.roster, func(t *tracked) bool { return t.ID == id }) {
			continue
		}
		entry, err := ledger.Read(id)
		t := track(entry)
		t.launched, t.ending = true, err != nil || id.Ending()
		d.roster = append(d.roster, t)
		d.follow(ctx, t)
	}
	slices.SortStableFunc(d.roster, func(a, b *tracked) int { return a.Created.Compare(b.Created) })
	return nil
}
