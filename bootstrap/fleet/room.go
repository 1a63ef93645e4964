package fleet

import (
	"context"
	"fmt"
	"slices"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/spec"
)

// Room is a host's capacity and load at this moment, which are none if it cannot be asked.
type Room struct {
	spec.Capacity
	Load    spec.Load
	Status  Status
	failure *spec.Failure
}

// Rooms asks every host. The failures are the hosts that could not be read.
func (f *Fleet) Rooms(ctx context.Context, pool Pool) (map[string]Room, Failures) {
	rooms := Each(f, pool, pool.Names(), func(h *Host) Room {
		load, err := h.load(ctx, pool.UID)
		if err != nil {
			failure := spec.AsFailure(err)
			return Room{Status: statusOf(failure), failure: failure}
		}
		capacity := load.Capacity
		capacity.Drained = capacity.Drained || h.drain // a plan may be about to drain it
		if capacity.Fault != "" {
			return Room{Capacity: capacity, Load: load, Status: Status{State: Failed, Reason: spec.Printable(capacity.Fault)}}
		}
		return Room{Capacity: capacity, Load: load, Status: UpToDate(capacity.Drained)}
	})
	unread := Failures{}
	for name, room := range rooms {
		if room.failure != nil && room.failure.Code != spec.Waiting {
			unread[name] = room.failure
		}
	}
	return rooms, unread
}

func (h *Host) load(ctx context.Context, uid string) (spec.Load, error) {
	var load spec.Load
	report, err := h.Report(ctx)
	switch {
	case spec.CodeOf(err) == spec.NoAgent || err == nil && !report.InPool(uid):
		return load, spec.NotInPool()
	case err != nil:
		return load, err
	}
	err = h.get(ctx, spec.PathLoad, &load)
	shapes := []spec.Shape{load.Capacity.Total, load.Capacity.Used}
	for _, tenant := range load.Tenants {
		shapes = append(shapes, tenant.Reserved)
	}
	if err == nil && slices.ContainsFunc(shapes, func(s spec.Shape) bool { return !plausible(s) }) {
		err = brokenAgent(fmt.Errorf("%w: its capacity is out of range", spec.ErrGarbage))
	}
	return load, err
}

// Fits says how many sandboxes of a shape fit, with the spare hosts that have
// the most room taken away.
func Fits(rooms map[string]Room, shape spec.Shape, spare int) int64 {
	var each []int64
	for _, room := range rooms {
		each = append(each, room.Fits(shape))
	}
	slices.Sort(each)
	var sum int64
	for _, fits := range each[:max(len(each)-spare, 0)] {
		sum += fits
	}
	return sum
}
