//go:build linux

package sandbox

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"log/slog"
	"os"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/host/layout"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/sandbox/control"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/sandbox/evidence"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/sandbox/ledger"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/sandbox/snapshot"
)

const (
	// refillDelay lets a short command finish before a boot competes with it.
	refillDelay   = 100 * time.Millisecond
	sweepInterval = 10 * time.Second
)

// nudge has maintain look at the records and the warm pools soon.
func (d *Daemon) nudge() {
	select {
	case d.wake <- struct{}{}:
	default:
	}
}

// maintain keeps the sandboxes as the records ask, and cleans up.
func (d *Daemon) maintain(ctx context.Context) {
	d.recordMissedEnds(ctx)
	sweeps := time.Tick(sweepInterval)
	for err := d.sweep(ctx); ; {
		d.endRevoked(ctx)
		d.mu.Lock()
		d.adoptPausedLocked(ctx)
		d.wakeInterruptedLocked(ctx)
		d.mu.Unlock()
		if err = errors.Join(err, d.refill(ctx)); err != nil && ctx.Err() == nil {
			slog.Error("could not maintain the sandboxes", "error", err)
		}
		select {
		case <-ctx.Done():
			return
		case <-sweeps:
			err = d.sweep(ctx)
		case <-d.wake:
			err = nil
			time.Sleep(refillDelay)
		}
	}
}

// sweep finds what crashes have left, and bounds the evidence.
func (d *Daemon) sweep(ctx context.Context) error {
	err := errors.Join(d.adopt(ctx), ledger.RemoveStrays(), sweepSnapshots())
	d.mu.Lock()
	pruned := d.pruned
	d.pruned = true
	d.mu.Unlock()
	if pruned {
		return err
	}
	return errors.Join(err, evidence.Host().Prune(func(id string) bool { return ledger.ID(id).Exists() || snapshot.Paused.Has(id) }))
}

// endRevoked ends the sandboxes of a tenant that has been removed, or has lost
// their profile. A record that is damaged gives no rights, but ends nothing.
func (d *Daemon) endRevoked(ctx context.Context) {
	// They are listed first, so that each was admitted before its record is read.
	byTenant := map[string]roster{}
	d.mu.Lock()
	for _, t := range d.roster.where(func(t *tracked) bool { return t.Claim != nil && t.Claim.Tenant != "" && !t.over() }) {
		byTenant[t.Claim.Tenant] = append(byTenant[t.Claim.Tenant], t)
	}
	d.mu.Unlock()
	for name, sandboxes := range byTenant {
		tenant, err := readTenant(name)
		if err != nil && !isRemoved(err) {
			continue
		}
		d.mu.Lock()
		for _, t := range sandboxes {
			if !slices.Contains(tenant.Profiles, t.Recipe.Name) {
				d.retireLocked(ctx, t, control.Endf(control.Killed, "tenant %q may no longer use the profile %q", name, t.Recipe.Name), nil)
			}
		}
		d.mu.Unlock()
	}
}

// isRemoved tells a record that is gone from one that is damaged.
func isRemoved(err error) bool {
	missing, ok := errors.AsType[*fs.PathError](err)
	return ok && os.IsNotExist(missing)
}

// watchRecords has every change to the host's records looked at, until the
// returned file is closed.
func (d *Daemon) watchRecords() (io.Closer, error) {
	if err := os.MkdirAll(layout.Records, 0o755); err != nil {
		return nil, err
	}
	fd, err := unix.InotifyInit1(unix.IN_CLOEXEC | unix.IN_NONBLOCK)
	if err != nil {
		return nil, fmt.Errorf("watch the records: %w", err)
	}
	changes := os.NewFile(uintptr(fd), "inotify")
	if _, err := unix.InotifyAddWatch(fd, layout.Records, unix.IN_MOVED_TO|unix.IN_DELETE); err != nil {
		return nil, errors.Join(fmt.Errorf("watch %s: %w", layout.Records, err), changes.Close())
	}
	go func() {
		buffer := make([]byte, 4096)
		for _, err := changes.Read(buffer); err == nil; _, err = changes.Read(buffer) {
			d.nudge()
		}
	}()
	return changes, nil
}
