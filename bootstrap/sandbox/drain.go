//go:build linux

package sandbox

import (
	"context"
	"errors"
	"fmt"
	"os"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/host/layout"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/host/store"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/sandbox/control"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/sandbox/events"
)

// drainFile outlives a reboot, so a host that is being patched stays closed
// until someone opens it.
func drainFile() string { return layout.Data + "/drained" }

func drainedByHand() bool {
	_, err := os.Lstat(drainFile())
	return err == nil
}

// drain closes the host to new sandboxes, or opens it again, with no apply.
func (d *Daemon) drain(ctx context.Context, c *call) error {
	if err := needsRoot(c); err != nil {
		return err
	}
	if err := d.setDrained(c.Op == control.OpDrain, c.who); err != nil {
		return err
	}
	if c.Op == control.OpDrain && c.PauseAll {
		if err := d.pauseAll(ctx, c.who); err != nil {
			return fmt.Errorf("the host is drained, but not every sandbox could be paused: %w", err)
		}
	}
	if pool, err := store.Pool(); c.Op == control.OpUndrain && err == nil && pool.Drain {
		return errors.New("the host stays drained, because its pool says so: set drain = false for it, and apply")
	}
	return c.answer(control.Reply{})
}

func (d *Daemon) setDrained(drained bool, by control.Caller) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	if drained == d.drained {
		return nil
	}
	kind, save := events.Undrain, func() error { return store.Remove(drainFile()) }
	if drained {
		kind, save = events.Drain, func() error { return store.WriteFile(drainFile(), nil, 0o644) }
	}
	if err := save(); err != nil {
		return err
	}
	d.drained = drained
	events.Record(events.Event{Kind: kind, By: &by})
	d.nudge()
	return nil
}
