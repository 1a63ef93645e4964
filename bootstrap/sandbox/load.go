//go:build linux

package sandbox

import (
	"context"
	"maps"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/sandbox/ledger"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/sandbox/snapshot"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/spec"
)

// Load says what the sandboxes are doing, by the sums that admission uses.
func (d *Daemon) Load(context.Context) (spec.Load, error) {
	room, err := d.measure()
	if err != nil {
		return spec.Load{}, err
	}
	recipes, err := readRecipes()
	if err != nil {
		return spec.Load{}, err
	}
	tenants, err := readTenants(func(spec.Record, spec.Tenant) bool { return true })
	if err != nil {
		return spec.Load{}, err
	}
	tokens, err := ledger.ProfileTokens()
	if err != nil {
		return spec.Load{}, err
	}
	usage, saved := d.readUsage(), snapshot.Saved.All()

	d.mu.Lock()
	defer d.mu.Unlock()
	d.noticeEndsLocked(d.roster)
	total, used := room.total(d.roster), d.roster.sum((*tracked).inUse)
	free := total.minus(used)
	load := spec.Load{Profiles: map[string]spec.ProfileLoad{}, Tenants: d.tenantLoadsLocked(tenants, usage)}
	load.Capacity = spec.Capacity{
		Total: total.shape(), Used: used.shape(), Drained: room.pool.Drain || d.drained,
		Fault:  d.hostFaultLocked(recipes),
		Scarce: &spec.Scarcity{What: room.scarce.What, Sandboxes: max(free[places], 0)},
	}
	if free[links] < free[places] {
		load.Capacity.Scarce = &spec.Scarcity{What: "links of network.subnet", Sandboxes: max(free[links], 0)}
	}
	for name, size := range snapshotMiB(d.roster, saved) {
		if tenant, known := load.Tenants[name]; known {
			tenant.SnapshotMiB, tenant.OnDisk = size, onDisk(d.roster, saved, func(e ledger.Entry) bool { return e.Claim.Tenant == name })
			load.Tenants[name] = tenant
		}
	}
	for _, recipe := range recipes {
		state := d.profileLocked(recipe.Name)
		profile := state.ProfileLoad
		profile.Refusals, profile.Shape, profile.Fault = maps.Clone(profile.Refusals), recipe.Profile.Reserved(), state.faultOf(recipe)
		own := d.roster.where(func(t *tracked) bool { return t.Recipe.Name == recipe.Name })
		profile.Running = len(own.where((*tracked).inUse))
		profile.Warm = len(own.where(func(t *tracked) bool { return t.state == warm }))
		profile.OnDisk = onDisk(d.roster, saved, func(e ledger.Entry) bool { return e.Recipe.OfProfile(recipe.Name, recipe.Token, tokens) })
		if !load.Capacity.Drained && profile.Fault == "" {
			profile.Fits, _ = free.holds(needs(recipe))
		}
		load.Profiles[recipe.Name] = profile
	}
	return load, nil
}

// readUsage measures the claimed sandboxes. It reads several files for each, so
// it does not hold the lock meanwhile.
func (d *Daemon) readUsage() map[*tracked]spec.Usage {
	d.mu.Lock()
	claimed := d.roster.where(func(t *tracked) bool { return t.Claim != nil && t.present() })
	d.mu.Unlock()
	usage := make(map[*tracked]spec.Usage, len(claimed))
	for _, t := range claimed {
		usage[t] = d.host.usage(t.ID)
	}
	return usage
}

func (d *Daemon) tenantLoadsLocked(tenants map[string]spec.Tenant, usage map[*tracked]spec.Usage) map[string]spec.TenantLoad {
	tenants[""] = spec.Tenant{}
	loads := map[string]spec.TenantLoad{}
	for name := range tenants {
		load := spec.TenantLoad{Usage: spec.Usage{CPUSeconds: d.spentCPU[name]}}
		reserved := d.roster.sum(usedBy(name))
		load.Running, load.Reserved = int(reserved[places]), reserved.shape()
		for _, t := range d.roster.where(func(t *tracked) bool { return t.Claim != nil && t.Claim.Tenant == name }) {
			t.cpuSeconds = max(t.cpuSeconds, usage[t].CPUSeconds)
			load.CPUSeconds += t.cpuSeconds
			load.MemoryBytes += usage[t].MemoryBytes
		}
		loads[name] = load
	}
	return loads
}

func onDisk(sandboxes roster, saved []snapshot.Record, matches func(ledger.Entry) bool) spec.OnDisk {
	count := spec.OnDisk{Paused: len(sandboxes.where(func(t *tracked) bool { return t.state == paused && matches(t.Entry) }))}
	for _, record := range saved {
		if !record.ForFork && matches(record.Entry) {
			count.Snapshots++
		}
	}
	return count
}
