//go:build linux

package cli

import (
	"fmt"
	"io"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/spec"
)

// metrics is text in Prometheus's exposition format. Label values are printable,
// so Go's quoting of them is also Prometheus's.
type metrics struct{ strings.Builder }

// family starts a metric, and returns the function that adds its samples. Labels
// come in pairs of name and value.
func (m *metrics) family(name, kind, help string) func(suffix string, value float64, labels ...string) {
	name = "sandfleet_" + name
	fmt.Fprintf(m, "# HELP %s %s\n# TYPE %s %s\n", name, help, name, kind)
	return func(suffix string, value float64, labels ...string) {
		var pairs []string
		for pair := range slices.Chunk(labels, 2) {
			pairs = append(pairs, fmt.Sprintf("%s=%q", pair[0], pair[1]))
		}
		fmt.Fprintf(m, "%s%s{%s} %s\n", name, suffix, strings.Join(pairs, ","), strconv.FormatFloat(value, 'f', -1, 64))
	}
}

func (s hostStatus) printMetrics(w io.Writer) error {
	var m metrics
	s.hostMetrics(&m)
	s.profileMetrics(&m)
	s.tenantMetrics(&m)
	egress := m.family("egress_verdicts_total", "counter", "Lookups and connections that an egress policy has judged.")
	for _, name := range slices.Sorted(maps.Keys(s.Policies)) {
		egress("", float64(s.Policies[name].Allowed), "policy", name, "verdict", "allowed")
		egress("", float64(s.Policies[name].Refused), "policy", name, "verdict", "refused")
	}
	_, err := io.WriteString(w, m.String())
	return err
}

func (s hostStatus) hostMetrics(m *metrics) {
	const mib = 1 << 20
	one := map[bool]float64{true: 1}
	state := m.family("host_state", "gauge", "1 for the state that the host is in.")
	for _, name := range []string{stateReady, stateDrained, stateDrifted} {
		state("", one[s.State == name], "pool", s.Pool, "state", name)
	}
	ready := m.family("resource_ready", "gauge", "1 while a resource is as Terraform left it.")
	for _, r := range s.Resources {
		ready("", one[r.State == stateReady], "kind", string(r.Kind), "name", r.Name)
	}
	capacity := func(name, help string, of func(amounts) float64) {
		sample := m.family("capacity_"+name, "gauge", help)
		sample("", of(s.Capacity.Total), "part", "total")
		sample("", of(s.Capacity.Used), "part", "used")
		sample("", of(s.Capacity.Free), "part", "free")
	}
	capacity("cpus", "CPUs for sandboxes. The total is the host's less the pool's reserve, and used is what they have reserved.", func(a amounts) float64 { return a.CPUs })
	capacity("memory_bytes", "Memory for sandboxes. The total is the host's less the pool's reserve, and used is the sum of their limits.", func(a amounts) float64 { return float64(a.MemoryMiB * mib) })
	capacity("disk_bytes", "Disk space for sandboxes. The total is the disk's free space less the pool's reserve, and used is the sum of their limits.", func(a amounts) float64 { return float64(a.DiskMiB * mib) })
}

func (s hostStatus) profileMetrics(m *metrics) {
	names := slices.Sorted(maps.Keys(s.Profiles))
	fits := m.family("sandboxes_fitting", "gauge", "How many more sandboxes of a profile fit.")
	for _, name := range names {
		fits("", float64(s.Profiles[name].Fits), "profile", name)
	}
	faults := m.family("start_fault", "gauge", "1 while the host cannot start a profile, with the cause.")
	for _, name := range names {
		if fault := s.Profiles[name].Fault; fault != "" {
			faults("", 1, "profile", name, "cause", spec.Printable(fault))
		}
	}
	sandboxes := m.family("sandboxes", "gauge", "Sandboxes on the host.")
	for _, name := range names {
		sandboxes("", float64(s.Profiles[name].Running), "profile", name, "state", "running")
		sandboxes("", float64(s.Profiles[name].Warm), "profile", name, "state", "warm")
	}
	starts := m.family("start_seconds", "summary", "Time from a caller's request to a sandbox that is ready.")
	for _, name := range names {
		p := s.Profiles[name]
		starts("_sum", p.ColdStarts.Seconds, "profile", name, "start", "cold")
		starts("_count", float64(p.ColdStarts.Count), "profile", name, "start", "cold")
		starts("_sum", p.WarmStarts.Seconds, "profile", name, "start", "warm")
		starts("_count", float64(p.WarmStarts.Count), "profile", name, "start", "warm")
	}
	refusals := m.family("refusals_total", "counter", "Callers that were turned away.")
	for _, name := range names {
		for _, reason := range slices.Sorted(maps.Keys(s.Profiles[name].Refusals)) {
			refusals("", float64(s.Profiles[name].Refusals[reason]), "profile", name, "reason", reason)
		}
	}
}

func (s hostStatus) tenantMetrics(m *metrics) {
	family := func(name, kind, help string, of func(tenantStatus) float64) {
		sample := m.family("tenant_"+name, kind, help+" Those of Unix users have an empty tenant.")
		for _, tenant := range slices.Sorted(maps.Keys(s.Tenants)) {
			sample("", of(s.Tenants[tenant]), "tenant", tenant)
		}
	}
	family("sandboxes", "gauge", "Running sandboxes.", func(t tenantStatus) float64 { return float64(t.Running) })
	family("cpu_seconds_total", "counter", "CPU time that sandboxes have used.", func(t tenantStatus) float64 { return t.CPUSeconds })
	family("memory_bytes", "gauge", "Memory that sandboxes really use.", func(t tenantStatus) float64 { return float64(t.MemoryBytes) })
	family("reserved_cpus", "gauge", "CPUs that sandboxes have reserved.", func(t tenantStatus) float64 { return t.Reserved.CPUs })
	family("reserved_memory_bytes", "gauge", "The sum of sandboxes' memory limits.", func(t tenantStatus) float64 { return float64(t.Reserved.MemoryMiB << 20) })
}
