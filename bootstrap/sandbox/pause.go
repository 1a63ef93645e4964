//go:build linux

package sandbox

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/sandbox/control"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/sandbox/events"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/sandbox/evidence"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/sandbox/snapshot"
)

// pause answers once the sandbox is on disk and its processes are gone.
func (d *Daemon) pause(ctx context.Context, c *call) error {
	result := control.Done()
	d.mu.Lock()
	t, err := d.findLocked(c)
	if err == nil {
		err = d.awaitSettledLocked(ctx, t)
	}
	if err == nil && t.state == paused {
		result.Reason = control.ReasonPaused
		err = t.keepPaused()
	} else if err == nil {
		asked := control.Snapshot{Cause: control.PausedOnRequest, FilesOnly: c.FilesOnly}
		err = d.pauseLocked(ctx, t, control.Save{Snapshot: asked, SecretsOnDisk: c.SecretsOnDisk}, &c.who)
	}
	d.mu.Unlock()
	if err != nil {
		return err
	}
	return c.answer(control.Reply{Result: result})
}

// keepPaused makes a pause that the host chose into one that the owner asked
// for, which neither an undrain nor a request to a port ends.
func (t *tracked) keepPaused() error {
	record := snapshot.Paused.Read(string(t.ID))
	if record.Damage != "" || record.Cause == control.PausedOnRequest {
		return nil
	}
	record.Cause = control.PausedOnRequest
	if err := snapshot.Paused.Rewrite(record); err != nil {
		return err
	}
	t.paused = &record.Snapshot
	return nil
}

// awaitSettledLocked waits while a sandbox is starting, pausing or waking.
func (d *Daemon) awaitSettledLocked(ctx context.Context, t *tracked) error {
	if !d.awaitLocked(ctx, saveTimeout, func() bool { return t.state != pausing && !states[t.state].booting }) {
		return fmt.Errorf("sandbox %s is still %s: read `journalctl -u %s`", t.ID, states[t.state].shown, t.ID.Unit())
	}
	return nil
}

// pauseLocked gives up the lock meanwhile. After an error the sandbox runs on,
// unless it has ended for another reason.
func (d *Daemon) pauseLocked(ctx context.Context, t *tracked, save control.Save, by *control.Caller) error {
	save.ID, save.Name = string(t.ID), t.Claim.Name
	pauses := t.pauses
	_, err := d.saveLocked(ctx, t, save, by)
	if t.state == pausing {
		err = cmp.Or(d.awaitSettledLocked(ctx, t), err)
	}
	// It may have woken again before this goroutine had the lock.
	if t.state == paused || t.pauses > pauses {
		return nil
	} else if err == nil && t.over() {
		return d.explainEndLocked(ctx, t, save.ID)
	}
	return err
}

// pauseUnasked pauses a sandbox that is idle, or whose deadline has come.
func (d *Daemon) pauseUnasked(ctx context.Context, t *tracked, cause control.PauseCause) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if _, err := currentRecipe(t.Recipe); err != nil && cause == control.PausedWhenIdle {
		return // without its profile it could not wake
	}
	if t.pauseDue && cause == control.PausedWhenIdle || d.awaitSettledLocked(ctx, t) != nil || t.state != running {
		return
	}
	t.pauseDue = true
	filesOnly := cause == control.PausedAtDeadline && t.Claim.PauseFilesOnly
	err := d.pauseLocked(ctx, t, control.Save{Snapshot: control.Snapshot{Cause: cause, FilesOnly: filesOnly}}, nil)
	switch t.pauseDue = false; {
	case err == nil || ctx.Err() != nil:
	case cause == control.PausedAtDeadline:
		d.retireLocked(ctx, t, control.Endf(control.Expired, "the sandbox reached the end of its lifetime, and could not be paused: %v", err), nil)
	case control.ResultOf(err).Reason != control.ReasonConflict: // which is a sandbox in use again
		slog.Warn("could not pause an idle sandbox", "sandbox", t.ID, "error", err)
	}
}

// pauseAll pauses every sandbox that was created to stay, and names those that it could not.
func (d *Daemon) pauseAll(ctx context.Context, by control.Caller) error {
	d.mu.Lock()
	sandboxes := d.roster.where((*tracked).inUse)
	d.mu.Unlock()
	var group errgroup.Group
	problems := make([]error, len(sandboxes))
	for i, t := range sandboxes {
		group.Go(func() error {
			d.mu.Lock()
			defer d.mu.Unlock()
			err := d.awaitSettledLocked(ctx, t)
			if err == nil && t.state == running {
				err = d.pauseLocked(ctx, t, control.Save{Snapshot: control.Snapshot{Cause: control.PausedByDrain}}, &by)
			}
			// The sandbox of a `run` ends with its command.
			if err != nil && !t.over() && control.ResultOf(err).Reason != control.ReasonInvalid {
				problems[i] = fmt.Errorf("sandbox %s runs on: %v", t.ID, err) //nolint:errorlint // its exit code is not the drain's
			}
			return nil
		})
	}
	_ = group.Wait() // the errors are in problems
	return errors.Join(problems...)
}

// beginEndLocked notes that a sandbox's supervisor is about to exit by itself. If
// it has left a snapshot, that is a pause.
func (d *Daemon) beginEndLocked(t *tracked) {
	next := ending
	if !t.stopping && snapshot.Paused.Has(string(t.ID)) {
		next = pausing
	}
	if t.state != next && t.state != ending {
		d.setStateLocked(t, next)
	}
}

// finishLocked settles a sandbox that has no supervisor.
func (d *Daemon) finishLocked(t *tracked) {
	id := string(t.ID)
	if !snapshot.Paused.Has(id) {
		d.setStateLocked(t, gone)
		return
	}
	if t.stopping {
		if err := snapshot.Paused.Remove(id); err != nil {
			slog.Error("could not remove a paused sandbox", "sandbox", id, "error", err)
		}
		if t.Recipe.Profile.Evidence {
			if recorder, err := evidence.Host().Reopen(id, nil); err == nil {
				_ = recorder.Close(t.end.Error()) // the report shows if its end is missing
			}
		}
		d.setStateLocked(t, gone)
		return
	}
	record := snapshot.Paused.Read(id)
	if t.wakeFailure = t.end; t.end.Reason == control.ReasonPaused {
		t.wakeFailure = nil
	}
	if record.Damage == "" {
		t.Claim = record.Entry.Claim
	}
	if t.backstop != nil {
		t.backstop.Stop()
	}
	d.spentCPU[t.Claim.Tenant] += t.cpuSeconds
	t.paused, t.end, t.cpuSeconds = &record.Snapshot, nil, 0
	t.pauses++
	d.setStateLocked(t, paused)
}

// adoptPausedLocked makes the roster agree with the paused sandboxes on disk. An
// apply removes those of a profile that it destroys.
func (d *Daemon) adoptPausedLocked(ctx context.Context) {
	listed := map[string]bool{}
	for _, t := range d.roster.where(func(*tracked) bool { return true }) {
		switch listed[string(t.ID)] = true; {
		case t.state != paused:
		case !snapshot.Paused.Has(string(t.ID)):
			d.retireLocked(ctx, t, control.Endf(control.Killed, "its profile was destroyed while it was paused"), nil)
		case t.paused.Damage != "":
			if record := snapshot.Paused.Read(string(t.ID)); record.Damage == "" { // it has been restored from a backup
				t.Entry, t.paused = record.Entry, &record.Snapshot
			}
		case !t.paused.Expires.IsZero() && time.Now().After(t.paused.Expires):
			d.retireLocked(ctx, t, control.Endf(control.Expired, "it was paused for longer than its profile's keep_paused"), nil)
		}
	}
	for _, id := range snapshot.Paused.IDs() {
		if !listed[id] {
			record := snapshot.Paused.Read(id)
			d.setStateLocked(&tracked{Entry: record.Entry, paused: &record.Snapshot, started: true}, paused)
		}
	}
}

func (t *tracked) recordSave(saved control.Snapshot, by *control.Caller) {
	event := t.event(events.Snapshot, by)
	if event.Message = saved.ID; saved.Cause != "" {
		event.Kind, event.Message = events.Pause, string(saved.Cause)
	}
	events.Record(event)
}
