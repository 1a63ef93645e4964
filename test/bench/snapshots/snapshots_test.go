//go:build linux

// Package snapshots_test measures pause, resume and fork beside bare runsc.
package snapshots_test

import (
	_ "embed"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/sandfleet/terraform-provider-sandfleet/test/bench/bare"
	"github.com/sandfleet/terraform-provider-sandfleet/test/harness"
	"github.com/sandfleet/terraform-provider-sandfleet/test/lab"
)

//go:embed snapshots.sh
var script string

func TestMain(m *testing.M) {
	if harness.Benchmarking() {
		harness.Main(m, lab.Clients, lab.Tools)
	}
}

const packPython = `mkdir -p /root/python/tmp && cd /root/python &&
	cp --parents -rL /usr/bin/python3 /usr/lib/python3.* $(ldd /usr/bin/python3 | grep -o '/[^ ]*') . && tar -cf /root/python.tar .`

func BenchmarkSnapshots(b *testing.B) {
	host := lab.NewHost(b, lab.Clients, lab.Tools)
	host.Run(b, packPython)
	harness.New(b, harness.Provider(b), harness.Pool([]*lab.Host{host}, "reserve = { cpus = 0 }"), harness.GVisor(b),
		harness.ImageFrom(host.Path("/root/python.tar")), harness.Policy(`allow = [{ domains = ["packages.example.com"] }]`),
		harness.Profile(harness.WithPolicy, "limits = { cpus = 2 }", "reserve = { cpus = 0.1 }")).Apply(b)
	cmd := host.Command("bash", "-c", bare.Functions+script, "snapshots.sh", "3")
	result := lab.Capture(b, cmd)
	if result.Code != 0 {
		b.Fatal(result)
	}
	samples := map[string][]float64{}
	for line := range strings.Lines(result.Stdout) {
		name, text, _ := strings.Cut(strings.TrimSpace(line), " ")
		microseconds, err := strconv.ParseFloat(text, 64)
		if err != nil {
			b.Fatalf("%q: %v", line, err)
		}
		samples[name] = append(samples[name], microseconds/1000)
	}
	median := func(name string) float64 { return slices.Sorted(slices.Values(samples[name]))[len(samples[name])/2] }
	b.ReportMetric(0, "ns/op")
	for _, ratio := range [][3]string{
		{"pause", "bare_checkpoint", "at most 1.3"}, {"pause", "checkpoint_to_disk", "none"}, {"resume", "restore", "at most 1.3"},
		{"afresh", "resume", "at least 3"}, {"fork", "restore_ten", "at most 1.3"},
	} {
		ours, theirs := median(ratio[0]), median(ratio[1])
		fmt.Printf("%s %.0f ms, %s %.0f ms: %.2f times (target: %s)\n", ratio[0], ours, ratio[1], theirs, ours/theirs, ratio[2])
		b.ReportMetric(ours/theirs, ratio[0]+"/"+ratio[1])
	}
}
