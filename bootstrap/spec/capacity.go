package spec

import "math"

// Shape is an amount of each resource that sandboxes compete for. CPUs are
// counted in thousandths, so that sums are exact.
type Shape struct {
	MilliCPUs int64 `json:"millicpus"`
	MemoryMiB int64 `json:"memory_mib"`
	DiskMiB   int64 `json:"disk_mib"`
}

// MilliCPUs converts a number of CPUs, as users write it.
func MilliCPUs(cpus float64) int64 { return int64(math.Round(cpus * 1000)) }

// CPUs is the number of CPUs, as users write it.
func (s Shape) CPUs() float64 { return float64(s.MilliCPUs) / 1000 }

// Plus adds two shapes.
func (s Shape) Plus(o Shape) Shape {
	return Shape{s.MilliCPUs + o.MilliCPUs, s.MemoryMiB + o.MemoryMiB, s.DiskMiB + o.DiskMiB}
}

// Minus subtracts o, stopping at zero.
func (s Shape) Minus(o Shape) Shape {
	return Shape{max(s.MilliCPUs-o.MilliCPUs, 0), max(s.MemoryMiB-o.MemoryMiB, 0), max(s.DiskMiB-o.DiskMiB, 0)}
}

// Facts are what stays the same about a host from one minute to the next.
type Facts struct {
	Architecture string `json:"architecture"`
	Kernel       string `json:"kernel"`
	KVM          bool   `json:"kvm"`
	// Shape is all that the host has, within its cgroup's limits.
	Shape
	// Advisories lists what Firecracker's production checklist advises against.
	Advisories []string `json:"advisories,omitempty"`
}

// Capacity is a host's room for sandboxes at one moment. Admission on the host
// and the capacity data source both decide through Fits.
type Capacity struct {
	// Total is what sandboxes may take in all: the host, less the pool's
	// reserve and less the disk space that other files have taken.
	Total Shape `json:"total"`
	// Used is the sum of what running sandboxes have reserved. Warm ones give
	// way, so they do not count.
	Used    Shape `json:"used"`
	Drained bool  `json:"drained"`
	// Fault is why the host can start no sandbox at all, if that is so.
	Fault string `json:"fault,omitempty"`
	// Scarce bounds the number of new sandboxes, whatever their shape. An older
	// agent does not report it.
	Scarce *Scarcity `json:"scarce,omitempty"`
}

// Scarcity names the scarcest of the things that every sandbox needs a little
// of, such as space in /run, and says for how many more sandboxes it lasts.
type Scarcity struct {
	What      string `json:"what"`
	Sandboxes int64  `json:"sandboxes"`
}

// Free is what is left for new sandboxes.
func (c Capacity) Free() Shape {
	if c.Drained || c.Fault != "" {
		return Shape{}
	}
	return c.Total.Minus(c.Used)
}

// Fits says how many more sandboxes of a shape fit. A shape that asks for
// nothing fits nowhere.
func (c Capacity) Fits(s Shape) int64 {
	free, fits := c.Free(), int64(-1)
	for _, r := range [][2]int64{{free.MilliCPUs, s.MilliCPUs}, {free.MemoryMiB, s.MemoryMiB}, {free.DiskMiB, s.DiskMiB}} {
		if have, need := r[0], r[1]; need > 0 && (fits < 0 || have/need < fits) {
			fits = have / need
		}
	}
	if c.Scarce != nil {
		fits = min(fits, c.Scarce.Sandboxes)
	}
	return max(fits, 0)
}

// Load is what the sandboxes on a host are doing.
type Load struct {
	Capacity Capacity `json:"capacity"`
	// Profiles has an entry for each profile on the host.
	Profiles map[string]ProfileLoad `json:"profiles"`
	// Tenants has an entry for each tenant on the host. The one named "" sums
	// up the sandboxes of Unix users.
	Tenants map[string]TenantLoad `json:"tenants,omitempty"`
	// Policies has an entry for each egress policy that has seen traffic.
	Policies map[string]PolicyLoad `json:"policies"`
}

// PolicyLoad counts one egress policy's lookups and connections.
type PolicyLoad struct {
	Allowed uint64 `json:"allowed"`
	Refused uint64 `json:"refused"`
}

// ProfileLoad counts one profile's sandboxes. Starts and refusals count from
// the start of the daemon.
type ProfileLoad struct {
	// Shape is what one of them reserves, and Fits how many more would be admitted.
	Shape Shape `json:"shape,omitzero"`
	Fits  int64 `json:"fits"`
	// Fault is why the host cannot start them, if that is so.
	Fault      string `json:"fault,omitempty"`
	Running    int    `json:"running"`
	Warm       int    `json:"warm"`
	ColdStarts Timing `json:"cold_starts"`
	WarmStarts Timing `json:"warm_starts"`
	OnDisk
	// Refusals counts callers that were turned away, by reason.
	Refusals map[string]int64 `json:"refusals,omitempty"`
}

// TenantLoad sums up one tenant's sandboxes.
type TenantLoad struct {
	Running  int   `json:"running"`
	Reserved Shape `json:"reserved"`
	OnDisk
	// SnapshotMiB is the disk that its paused sandboxes and snapshots take.
	SnapshotMiB int64 `json:"snapshot_mib"`
	// Usage also has the CPU time of the sandboxes that have ended since the
	// daemon started, so that it does not fall.
	Usage
}

// OnDisk counts paused sandboxes and snapshots, which take disk but no memory.
type OnDisk struct {
	Paused    int `json:"paused"`
	Snapshots int `json:"snapshots"`
}

// Timing sums up how long something took.
type Timing struct {
	Count   int64   `json:"count"`
	Seconds float64 `json:"seconds"`
}

// Usage is what sandboxes really use, the runtime's own cost included.
type Usage struct {
	// CPUSeconds counts from the boot.
	CPUSeconds  float64 `json:"cpu_seconds"`
	MemoryBytes int64   `json:"memory_bytes"`
}
