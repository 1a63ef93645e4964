//go:build linux

package sandbox

import (
	"context"
	"fmt"
	"runtime"
	"slices"
	"time"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/sandbox/control"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/sandbox/ledger"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/sandbox/snapshot"
)

const (
	// saveTimeout allows for a large sandbox on a slow disk.
	saveTimeout = 15 * time.Minute
	// saveProtocol is the first control.Protocol that has OrderSave.
	saveProtocol = 2
)

// saveLocked has a running sandbox's supervisor make a snapshot, and gives up the
// lock meanwhile. For a pause it leaves the sandbox in the state pausing.
func (d *Daemon) saveLocked(ctx context.Context, t *tracked, save control.Save, by *control.Caller) (control.Snapshot, error) {
	var quota *int64
	if tenant, err := readTenant(t.Claim.Tenant); err == nil {
		quota = tenant.Quota.SnapshotMiB
	}
	// A snapshot's size is known only once it is written. So those that share a
	// quota take turns, as do those that may share a name.
	owner, alone := t.Claim.Owner, quota != nil || save.Cause == "" && save.Name != ""
	turn := d.awaitLocked(ctx, saveTimeout, func() bool {
		behind := t.state == pausing || alone && slices.ContainsFunc(d.saving, owner.Is)
		return !behind && len(d.saving) < max(runtime.NumCPU(), 2)
	})
	switch {
	case !turn:
		return save.Snapshot, refusal(control.ReasonBusy, "this host is busy with other snapshots: try later")
	case t.over():
		return save.Snapshot, d.explainEndLocked(ctx, t, string(t.ID))
	case t.state != running:
		return save.Snapshot, failure(control.ReasonConflict, "sandbox %s is %s: try again", t.ID, states[t.state].shown)
	case t.Protocol < saveProtocol:
		return save.Snapshot, tooOld(string(t.ID))
	case save.Cause == control.PausedAtDeadline && time.Now().Before(t.Claim.Deadline): // it was extended meanwhile
		return save.Snapshot, nil
	}
	if err := d.boundLocked(t, &save, quota); err != nil {
		return save.Snapshot, err
	}
	if save.Cause != "" {
		t.paused = nil
		d.setStateLocked(t, pausing)
	}
	d.saving = append(d.saving, owner)
	d.mu.Unlock()
	saved, err := orderSave(ctx, t.ID, save)
	d.mu.Lock()
	i := slices.Index(d.saving, owner)
	d.saving = slices.Delete(d.saving, i, i+1)
	d.announceLocked()
	switch {
	case err == nil:
		if t.recordSave(saved, by); save.Cause != "" && t.state == pausing && t.paused == nil {
			t.paused = &saved // so that it counts against the quota of the next
		}
	case save.Cause != "" && t.state == pausing && !snapshot.Paused.Has(save.ID):
		d.setStateLocked(t, running)
	}
	return saved, err
}

// boundLocked gives a save the size that the host's disk and the tenant's quota
// leave. A drain must lose nothing, so only the disk itself bounds it.
func (d *Daemon) boundLocked(t *tracked, save *control.Save, quota *int64) error {
	if save.Cause == "" && save.Name != "" && slices.ContainsFunc(snapshot.Saved.All(), func(r snapshot.Record) bool { return r.Name == save.Name && r.Is(t.Claim.Owner) }) {
		return failure(control.ReasonConflict, "you already have a snapshot named %q: choose another name, or run `sandfleet snapshot rm %s`", save.Name, save.Name)
	}
	room, err := d.measure()
	if err != nil || save.Cause == control.PausedByDrain {
		return err
	}
	save.MaxMiB = d.roster.free(room.total(d.roster), (*tracked).inUse)[diskMiB]
	if save.Cause != "" {
		save.MaxMiB += t.Recipe.Profile.Limits.DiskMiB
	}
	save.TooLarge = refusal(control.ReasonFull, "this host is full: it has %d MiB of disk left for the snapshot: remove snapshots or end sandboxes", max(save.MaxMiB, 0))
	if quota != nil {
		if left := *quota - snapshotMiB(d.roster, snapshot.Saved.All())[t.Claim.Tenant]; left <= save.MaxMiB {
			save.MaxMiB = left
			save.TooLarge = refusal(control.ReasonQuota, "the snapshot does not fit in the %d MiB that tenant %q has left of its snapshot_mib on this host: remove snapshots or paused sandboxes",
				max(left, 0), t.Claim.Tenant)
		}
	}
	// Writing what cannot fit would fill the disk under the other sandboxes first.
	if save.MaxMiB <= 0 || !save.FilesOnly && d.host.usage(t.ID).MemoryBytes>>20 > room.freeDiskMiB {
		return save.TooLarge
	}
	return nil
}

// snapshotMiB sums up the snapshots and paused sandboxes of each tenant.
func snapshotMiB(sandboxes roster, saved []snapshot.Record) map[string]int64 {
	sums := map[string]int64{}
	for _, t := range sandboxes.where(func(t *tracked) bool { return t.paused != nil && (t.state == paused || t.state == pausing) }) {
		sums[t.Claim.Tenant] += t.paused.SizeMiB
	}
	for _, r := range saved {
		sums[r.Tenant] += r.SizeMiB
	}
	return sums
}

func orderSave(ctx context.Context, id ledger.ID, save control.Save) (control.Snapshot, error) {
	var reply control.Reply
	conn, err := order(id, control.Order{Kind: control.OrderSave, Save: &save})
	if err == nil {
		defer conn.Close()
		defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
		_ = conn.SetReadDeadline(time.Now().Add(saveTimeout))
		err = conn.Receive(&reply, control.MaxMessage)
	}
	switch {
	case err != nil:
		return save.Snapshot, fmt.Errorf("the supervisor of sandbox %s did not finish the snapshot: %w: read `journalctl -u %s`", id, err, id.Unit())
	case len(reply.Snapshots) == 0:
		return save.Snapshot, reply.Result
	}
	return reply.Snapshots[0], nil
}
