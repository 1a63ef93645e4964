//go:build linux

package sandbox

import (
	"context"
	"errors"
	"io/fs"
	"log/slog"
	"slices"
	"syscall"
	"time"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/sandbox/control"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/sandbox/ledger"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/sandbox/snapshot"
)

const (
	maxWarmBackoff = 5 * time.Minute
	// redialInterval is the pause before another try at a supervisor that is too
	// busy to be reached.
	redialInterval = 100 * time.Millisecond
)

// launchLocked starts the supervisor of a queued sandbox for a caller, or of an
// unlisted one for a warm pool. The caller is put in the supervisor's socket
// first, so a supervisor that runs always finds who it is for. The returned
// function does the slow part, without the lock.
func (d *Daemon) launchLocked(ctx context.Context, t *tracked, c *call) (func() error, error) {
	socket, err := t.Create()
	switch {
	case err != nil && t.Claim == nil:
		return nil, err
	case err != nil:
		return nil, d.turnBackLocked(t, d.explainLaunchLocked(t, err))
	case t.Claim == nil:
		d.setStateLocked(t, warming)
	case c == nil: // it wakes, and its supervisor has the claim from the entry
		d.setStateLocked(t, starting)
	default:
		d.setStateLocked(t, starting)
		err = sendCaller(t.ID, c.conn, firstOrder(t.Entry, c.who))
	}
	d.followLocked(ctx, t)
	entry := t.Entry
	return func() error {
		defer socket.Close() // with no supervisor, this ends the watch
		if err != nil {
			return err
		}
		return d.host.start(ctx, entry, socket)
	}, nil
}

// turnBackLocked gives up on a queued sandbox. One that was waking stays paused.
func (d *Daemon) turnBackLocked(t *tracked, why *control.Result) error {
	t.end = why
	d.finishLocked(t)
	return why
}

func (d *Daemon) followLocked(ctx context.Context, t *tracked) {
	d.armBackstopLocked(ctx, t)
	claimed := t.Warm && t.Claim != nil
	d.background.Go(func() { d.watch(ctx, t, claimed) })
}

// watch follows a sandbox until its supervisor has exited, and removes what
// that left.
func (d *Daemon) watch(ctx context.Context, t *tracked, claimed bool) {
	if conn, alive := subscribe(ctx, t.ID, claimed); alive {
		stop := context.AfterFunc(ctx, func() { _ = conn.Close() })
		for {
			var status control.Status
			if conn.Receive(&status, control.MaxMessage) != nil {
				break
			}
			d.applyStatus(ctx, t, status)
		}
		stop()
		_ = conn.Close()
	}
	if ctx.Err() != nil {
		return
	}
	d.applyStatus(ctx, t, control.Status{End: control.Endf(control.Failed, "the sandbox's supervisor died")})
	// If this fails, the entry stays and the next sweep finds it.
	if err := d.host.reap(ctx, t.ID); err != nil && ctx.Err() == nil {
		slog.Error("could not remove a sandbox", "sandbox", t.ID, "error", err)
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	d.finishLocked(t)
}

// subscribe asks a supervisor for its reports. It keeps trying while the
// supervisor may be alive, such as when this process is out of descriptors.
func subscribe(ctx context.Context, id ledger.ID, claimed bool) (_ control.Conn, alive bool) {
	for {
		conn, err := order(id, control.Order{Kind: control.OrderWatch, Claimed: claimed})
		if err == nil || isDead(err) {
			return conn, err == nil
		}
		select {
		case <-ctx.Done():
			return conn, false
		case <-time.After(redialInterval):
		}
	}
}

// isDead says whether the failure of an order shows that nothing listens.
func isDead(err error) bool {
	return errors.Is(err, syscall.ECONNREFUSED) || errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.EPIPE) || errors.Is(err, syscall.ECONNRESET)
}

func (d *Daemon) applyStatus(ctx context.Context, t *tracked, status control.Status) {
	var cpuSeconds float64
	if status.End != nil { // the last moment at which its cgroup exists
		cpuSeconds = d.host.usage(t.ID).CPUSeconds
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	t.cpuSeconds = max(t.cpuSeconds, cpuSeconds)
	profile := d.profileLocked(t.Recipe.Name)
	switch {
	case status.Booted:
		if next, booting := map[state]state{starting: running, warming: warm}[t.state]; booting {
			d.setStateLocked(t, next)
		}
		if t.Claim == nil {
			t.started, profile.warmFailures = true, 0
		}
	case status.Startup > 0 && !t.Proof:
		t.started = true
		timing := &profile.ColdStarts
		if t.startedWarm {
			timing = &profile.WarmStarts
		}
		timing.Count++
		timing.Seconds += status.Startup.Seconds()
	case status.Idle:
		d.background.Go(func() { d.pauseUnasked(ctx, t, control.PausedWhenIdle) })
	case status.End != nil && t.end == nil:
		t.end = status.End
		d.beginEndLocked(t)
		if !t.Proof {
			d.learnFromEndLocked(t, profile)
		}
	}
}

// learnFromEndLocked reacts to a sandbox that ended without the daemon's asking.
func (d *Daemon) learnFromEndLocked(t *tracked, profile *profileState) {
	if t.Claim == nil {
		profile.warmAfter = time.Now().Add(min(time.Second<<profile.warmFailures, maxWarmBackoff))
		profile.warmFailures = min(profile.warmFailures+1, 10)
	}
	if t.end.Outcome == control.Failed && !t.started {
		d.suspectLocked(profile)
	}
}

// retireLocked starts to end a sandbox. by is nil if the host decided that.
func (d *Daemon) retireLocked(ctx context.Context, t *tracked, why *control.Result, by *control.Caller) {
	if t.state == gone || t.stopping {
		return
	}
	// If it has begun to end by itself, its supervisor is about to say why.
	if t.end == nil && (t.state != ending || t.Claim == nil) || t.state == pausing {
		t.end, t.endedBy = why, by
	}
	if t.stopping = true; !t.present() {
		d.finishLocked(t)
		return
	}
	if t.state != ending {
		d.setStateLocked(t, ending)
	}
	d.background.Go(func() {
		if err := stop(ctx, d.host, t.ID, why); err != nil && ctx.Err() == nil {
			slog.Error("could not stop a sandbox", "sandbox", t.ID, "error", err)
		}
	})
}

// noticeEndsLocked looks in the ledger for sandboxes that have begun to end. A
// caller may know of that before the supervisor's report has arrived here.
func (d *Daemon) noticeEndsLocked(sandboxes roster) {
	for _, t := range sandboxes {
		if t.present() && t.state != ending && t.ID.Ending() {
			d.beginEndLocked(t)
		}
	}
}

// adopt puts on the roster what is in the ledger and was not started by this
// daemon: its predecessor's sandboxes, proofs, and what a crash left.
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
		t := &tracked{Entry: entry}
		if snapshot.Paused.Has(string(id)) { // it is pausing or waking
			record := snapshot.Paused.Read(string(id))
			if t.paused = &record.Snapshot; err != nil {
				t.Entry = record.Entry
			}
		}
		// The supervisor repeats its reports, which moves one that has booted on.
		switch {
		case err != nil || id.Ending():
			d.beginEndLocked(t)
		case t.Claim == nil:
			d.setStateLocked(t, warming)
		default:
			d.setStateLocked(t, starting)
			resendDeadline(t.Entry)
		}
		d.followLocked(ctx, t)
	}
	d.adoptPausedLocked(ctx)
	slices.SortStableFunc(d.roster, func(a, b *tracked) int { return a.Created.Compare(b.Created) })
	return nil
}
