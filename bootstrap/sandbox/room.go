//go:build linux

package sandbox

import (
	"fmt"
	"math"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/host/store"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/sandbox/ledger"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/spec"
)

// A resource is something that sandboxes compete for.
type resource int

const (
	milliCPUs resource = iota
	memoryMiB
	diskMiB
	// links are those of the egress gateway's subnet.
	links
	// places count sandboxes. On a host they stand for the scarcest of the small
	// things that each needs, such as space in /run.
	places
	resourceCount
)

// An amount is so much of each resource.
type amount [resourceCount]int64

const unbounded = math.MaxInt64

func amountOf(s spec.Shape, linkCount, placeCount int64) amount {
	return amount{s.MilliCPUs, s.MemoryMiB, s.DiskMiB, linkCount, placeCount}
}

// needs is what one sandbox of a recipe reserves.
func needs(recipe ledger.Recipe) amount {
	need := amountOf(recipe.Profile.Reserved(), 0, 1)
	if recipe.Profile.Policy != nil {
		need[links] = 1
	}
	return need
}

func (a amount) shape() spec.Shape {
	return spec.Shape{MilliCPUs: a[milliCPUs], MemoryMiB: a[memoryMiB], DiskMiB: a[diskMiB]}
}

func (a amount) plus(other amount) amount {
	for r := range a {
		a[r] += other[r]
	}
	return a
}

func (a amount) minus(other amount) amount {
	for r := range a {
		a[r] -= other[r]
	}
	return a
}

// holds says how many times need fits into a, and which resource runs out first.
func (a amount) holds(need amount) (count int64, first resource) {
	count = unbounded
	for r := range resourceCount {
		if need[r] > 0 && max(a[r], 0)/need[r] < count {
			count, first = max(a[r], 0)/need[r], r
		}
	}
	return count, first
}

func (a amount) fits(need amount) bool {
	count, _ := a.holds(need)
	return count > 0
}

// describe gives a quantity of the resource as users write it.
func (r resource) describe(quantity int64) string {
	if r == milliCPUs {
		return fmt.Sprintf("%g CPUs", spec.Shape{MilliCPUs: quantity}.CPUs())
	}
	units := map[resource]string{memoryMiB: "MiB of memory", diskMiB: "MiB of disk", links: "links", places: "sandboxes"}
	return fmt.Sprintf("%d %s", quantity, units[r])
}

// room is what the host offers to sandboxes at one moment.
type room struct {
	measures
	pool spec.Pool
}

func (d *Daemon) measure() (r room, err error) {
	if r.pool, err = store.Pool(); err == nil {
		r.measures, err = d.host.measure()
	}
	return r, err
}

// total is what the sandboxes on a roster may take in all. What they have
// written counts both in their limits and as taken disk space: gVisor keeps it
// in a file that has no name to measure, and erring this way protects the reserve.
func (r room) total(sandboxes roster) amount {
	shape := r.shape
	shape.DiskMiB = r.freeDiskMiB
	total := amountOf(shape.Minus(r.pool.Reserve), int64(r.links), r.scarce.Sandboxes)
	ours := make(map[string]bool, len(sandboxes))
	for _, t := range sandboxes {
		if ours[string(t.ID)] = !t.Proof; t.present() && !states[t.state].booting {
			total[places]++ // the measure is of what these have left
		}
	}
	for _, id := range r.linked {
		if !ours[id] {
			total[links]--
		}
	}
	return total
}

// quotaOf is a tenant's quota as an amount.
func quotaOf(tenant spec.Tenant) amount {
	quota := amount{}
	q := tenant.Quota
	for r, bound := range [resourceCount]*int64{milliCPUs: q.MilliCPUs, memoryMiB: q.MemoryMiB, diskMiB: q.DiskMiB, places: q.Sandboxes} {
		if quota[r] = unbounded; bound != nil {
			quota[r] = *bound
		}
	}
	return quota
}

// Misfit says why a sandbox of a profile would not fit even on the empty host.
// It is empty if one would.
func Misfit(profile spec.Profile, host, reserve spec.Shape) string {
	most, need := amountOf(host.Minus(reserve), 0, 0), amountOf(profile.Reserved(), 0, 0)
	if count, r := most.holds(need); count == 0 {
		return fmt.Sprintf("one sandbox needs %s, and the host has %s in all after the pool's reserve", r.describe(need[r]), r.describe(most[r]))
	}
	return ""
}
