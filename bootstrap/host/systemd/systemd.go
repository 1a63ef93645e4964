//go:build linux

// Package systemd installs, checks and removes our units. It talks to systemd
// over its private socket, so a host needs no D-Bus daemon.
package systemd

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/coreos/go-systemd/v22/dbus"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/host/layout"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/host/store"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/spec"
)

// Connect opens a connection to systemd, as root. The caller closes it.
func Connect(ctx context.Context) (*dbus.Conn, error) {
	conn, err := dbus.NewSystemdConnectionContext(ctx)
	if err != nil {
		return nil, spec.Fail("connect to systemd", err, "A host must run systemd as its init.")
	}
	return conn, nil
}

// Unit is a service that starts at boot. Its text is ours alone: no user's
// words go into it.
type Unit struct{ Name, Text string }

func (u Unit) path() string { return filepath.Join(layout.Units, u.Name) }
func (u Unit) link() string { return filepath.Join(layout.Units, "multi-user.target.wants", u.Name) }

func (u Unit) written() bool {
	text, err := os.ReadFile(u.path())
	return err == nil && string(text) == u.Text
}

// Install writes and enables the unit, and returns once it has started. A unit
// that is running is restarted only if its text changes or restart is set.
func (u Unit) Install(ctx context.Context, restart bool) error {
	conn, err := Connect(ctx)
	if err != nil {
		return err
	}
	defer conn.Close()
	changed := !u.written()
	if changed {
		if err := store.WriteFile(u.path(), []byte(u.Text), 0o644); err != nil {
			return err
		}
	}
	if err := store.Link(u.path(), u.link()); err != nil {
		return err
	}
	// Asking systemd also covers an earlier try that wrote the file and died.
	properties, err := conn.GetUnitPropertiesContext(ctx, u.Name)
	if err != nil || properties["NeedDaemonReload"] == true || properties["LoadState"] != "loaded" {
		if err := conn.ReloadContext(ctx); err != nil {
			return fmt.Errorf("reload systemd: %w", err)
		}
		changed = true
	}
	_ = conn.ResetFailedUnitContext(ctx, u.Name) // clears the start limit; fails if there is nothing to clear
	start := conn.StartUnitContext
	if changed || restart {
		start = conn.RestartUnitContext
	}
	if err := Await(ctx, u.Name, start); err != nil {
		return spec.Fail("start "+u.Name, err, fmt.Sprintf("Read `journalctl -u %s` on the host.", u.Name))
	}
	return nil
}

// Differences says how the unit's files differ from what Install leaves.
// It does not check that the service works: the caller must.
func (u Unit) Differences() []string {
	switch {
	case !u.written():
		return []string{u.path() + " is missing or has changed"}
	case !store.LinksTo(u.path(), u.link()):
		return []string{u.Name + " is not enabled"}
	}
	return nil
}

// Remove stops the unit and deletes it.
func (u Unit) Remove(ctx context.Context) error {
	conn, err := Connect(ctx)
	if err != nil {
		return err
	}
	defer conn.Close()
	_, statErr := os.Lstat(u.path())
	absent := errors.Is(statErr, fs.ErrNotExist)
	if err := Await(ctx, u.Name, conn.StopUnitContext); err != nil && !absent {
		return fmt.Errorf("stop %s: %w", u.Name, err)
	}
	_ = conn.ResetFailedUnitContext(ctx, u.Name)
	if err := errors.Join(store.Remove(u.link()), store.Remove(u.path()), store.RemoveStaged(u.link(), u.path())); err != nil || absent {
		return err
	}
	return conn.ReloadContext(ctx)
}

// Job is a method of dbus.Conn that queues a job, such as StartUnitContext.
type Job func(ctx context.Context, unit, mode string, done chan<- string) (int, error)

// Await queues a job for a unit and waits for its end.
func Await(ctx context.Context, unit string, job Job) error {
	done := make(chan string, 1)
	if _, err := job(ctx, unit, "replace", done); err != nil {
		return err
	}
	select {
	case result := <-done:
		if result != "done" {
			return fmt.Errorf("systemd's job ended as %q", result)
		}
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}
