//go:build linux

package cli

import (
	"fmt"
	"io"
	"maps"
	"slices"
	"strconv"
	"strings"
)

// metrics is text in Prometheus's exposition format. Label values are names that
// spec.CheckName has passed, or words of ours, so none needs more than quotes.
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
	capacity("cpus", "CPUs for sandboxes.", func(a amounts) float64 { return a.CPUs })
	capacity("memory_bytes", "Memory for sandboxes.", func(a amounts) float64 { return float64(a.MemoryMiB * mib) })
	capacity("disk_bytes", "Disk space for sandboxes.", func(a amounts) float64 { return float64(a.DiskMiB * mib) })
}

func (s hostStatus) profileMetrics(m *metrics) {
	names := slices.Sorted(maps.Keys(s.Profiles))
	fits := m.family("sandboxes_fitting", "gauge", "How many more sandboxes of a profile fit.")
	for _, name := range names {
		fits("", float64(s.Profiles[name].Fits), "profile", name)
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
