//go:build linux

package sandbox

import (
	"context"
	"errors"
	"maps"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/host/capacity"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/host/store"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/sandbox/control"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/spec"
)

// measure returns the host's room for sandboxes, without Used. What running
// sandboxes have written counts both in their limits and as taken disk space:
// gVisor keeps it in a file that has no name to measure, and erring this way
// protects the reserve.
func measure() (spec.Capacity, error) {
	pool, err := store.Pool()
	if err != nil {
		return spec.Capacity{}, err
	}
	host, shapeErr := capacity.Shape()
	_, host.DiskMiB, err = capacity.Disk()
	return spec.Capacity{Total: host.Minus(pool.Reserve), Drained: pool.Drain}, errors.Join(shapeErr, err)
}

// Load says what the sandboxes are doing, by the sums that admission uses.
func (d *Daemon) Load(context.Context) (spec.Load, error) {
	room, err := measure()
	if err != nil {
		return spec.Load{}, err
	}
	records, err := store.Records(spec.KindProfile)
	if err != nil {
		return spec.Load{}, err
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	d.refresh()
	room.Used = d.roster.sum((*tracked).inUse)
	load := spec.Load{Capacity: room, Profiles: map[string]spec.ProfileLoad{}}
	for _, record := range records {
		profile := d.profile(record.Name).ProfileLoad
		profile.Refusals = maps.Clone(profile.Refusals)
		wanted, _ := spec.Decode[spec.Profile](record) // a damaged profile shows in the report
		profile.Shape = wanted.Limits.Shape
		own := d.roster.where(func(t *tracked) bool { return t.Recipe.Name == record.Name })
		profile.Running = len(own.where((*tracked).inUse))
		profile.Warm = len(own.where(func(t *tracked) bool { return t.state() == control.Warm }))
		load.Profiles[record.Name] = profile
	}
	return load, nil
}
