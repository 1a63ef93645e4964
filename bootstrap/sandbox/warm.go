//go:build linux

package sandbox

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"os"
	"runtime"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/egress"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/host/layout"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/host/store"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/sandbox/control"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/sandbox/evidence"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/sandbox/ledger"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/spec"
)

const (
	// refillDelay lets a short command finish before a boot competes with it.
	refillDelay   = 100 * time.Millisecond
	sweepInterval = 10 * time.Second
)

func (d *Daemon) nudge() {
	select {
	case d.wake <- struct{}{}:
	default:
	}
}

// maintain keeps the warm pools as the profiles ask, and sweeps.
func (d *Daemon) maintain(ctx context.Context) {
	sweeps := time.Tick(sweepInterval)
	for err := d.sweep(ctx); ; {
		if err = errors.Join(err, d.refill(ctx)); err != nil && ctx.Err() == nil {
			log.Print(err)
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

func (d *Daemon) sweep(ctx context.Context) error {
	err := errors.Join(d.adopt(ctx), ledger.RemoveStrays())
	d.mu.Lock()
	pruned := d.pruned
	d.pruned = true
	d.mu.Unlock()
	if pruned {
		return err
	}
	return errors.Join(err, evidence.Host().Prune(func(id string) bool { return ledger.ID(id).Exists() }))
}

func (d *Daemon) refill(ctx context.Context) error {
	recipes, room, err := readWishes()
	if err != nil {
		return err
	}
	var starts []func() error
	d.mu.Lock()
	d.trim(ctx, recipes, room.Total)
	for err == nil {
		recipe, ok := d.neediest(recipes, room.Total)
		if !ok {
			break
		}
		t := track(ledger.NewEntry(recipe))
		t.Warm = true
		d.roster = append(d.roster, t)
		var start func() error
		if start, err = d.launch(ctx, t, nil); err == nil {
			starts = append(starts, start)
		}
	}
	d.mu.Unlock()
	for _, start := range starts {
		err = errors.Join(err, start())
	}
	return err
}

// readWishes returns the profiles that may have warm sandboxes, and the room
// for them. A host that is draining or in no pool has neither.
func readWishes() ([]ledger.Recipe, spec.Capacity, error) {
	room, err := measure()
	if errors.Is(err, os.ErrNotExist) || room.Drained {
		return nil, spec.Capacity{}, nil
	} else if err != nil {
		return nil, room, err
	}
	records, err := store.Records(spec.KindProfile)
	var recipes []ledger.Recipe
	for _, record := range records {
		if recipe, err := ledger.RecipeOf(record); err == nil { // its callers are told the error
			recipes = append(recipes, recipe)
		}
	}
	return recipes, room, err
}

// trim retires the warm sandboxes that are out of date or no longer fit. It
// needs the lock.
func (d *Daemon) trim(ctx context.Context, recipes []ledger.Recipe, total spec.Shape) {
	for _, t := range d.roster.where((*tracked).spare) {
		if !slices.ContainsFunc(recipes, t.Recipe.Same) || t.cutOff() {
			d.retire(ctx, t, control.Done())
		}
	}
	for _, t := range d.roster.evictions(total) {
		d.retire(ctx, t, control.Done())
	}
}

// cutOff says whether a sandbox has lost its link to the egress gateway.
func (t *tracked) cutOff() bool {
	return t.booted && t.Recipe.Profile.Policy != nil && !egress.IsAttached(string(t.ID))
}

// neediest picks the profile to start a warm sandbox for, if any: the one with
// the fewest, so that profiles share a tight host. It needs the lock.
func (d *Daemon) neediest(recipes []ledger.Recipe, total spec.Shape) (best ledger.Recipe, found bool) {
	warming := d.roster.where(func(t *tracked) bool { return t.state() == control.Warming })
	if len(warming) >= runtime.NumCPU() {
		return best, false
	}
	fewest := 0
	for _, recipe := range recipes {
		have := len(d.roster.sparesOf(recipe))
		wanted := have < recipe.Profile.Warm && time.Now().After(d.profile(recipe.Name).notBefore)
		if wanted && (!found || have < fewest) && d.roster.fits(recipe.Profile.Limits.Shape, total, func(*tracked) bool { return true }) {
			best, fewest, found = recipe, have, true
		}
	}
	return best, found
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
	events := os.NewFile(uintptr(fd), "inotify")
	if _, err := unix.InotifyAddWatch(fd, layout.Records, unix.IN_MOVED_TO|unix.IN_DELETE); err != nil {
		return nil, errors.Join(fmt.Errorf("watch %s: %w", layout.Records, err), events.Close())
	}
	go func() {
		buffer := make([]byte, 4096)
		for _, err := events.Read(buffer); err == nil; _, err = events.Read(buffer) {
			d.nudge()
		}
	}()
	return events, nil
}
