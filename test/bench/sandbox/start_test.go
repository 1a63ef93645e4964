//go:build linux

// Package sandbox_test measures how fast a sandbox starts, beside bare runsc
// and Docker on the same host.
package sandbox_test

import (
	"cmp"
	_ "embed"
	"fmt"
	"math"
	"os"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/sandfleet/terraform-provider-sandfleet/test/harness"
	"github.com/sandfleet/terraform-provider-sandfleet/test/lab"
)

//go:embed start.sh
var script string

const gvisor, bubblewrap = "sandfleet_gvisor_runtime.test", "sandfleet_bubblewrap_runtime.test"

func TestMain(m *testing.M) {
	if harness.Benchmarking() {
		harness.Main(m, lab.Engines, lab.Tools, lab.Bubblewrap, compilers)
	}
}

func BenchmarkStart(b *testing.B) {
	host := lab.NewHost(b, lab.Engines, lab.Tools, lab.Bubblewrap, lab.Enable("docker.service"))
	image := lab.SaveImage(b, lab.Busybox(b))
	harness.New(b, harness.Provider(b), harness.Pool([]*lab.Host{host}, "reserve = { cpus = 0 }"),
		harness.GVisor(b, `register = { docker = { name = "runsc", unfiltered = true } }`), harness.ImageFrom(image),
		harness.Policy(`allow = [{ domains = ["packages.example.com"] }]`),
		harness.Profile(harness.WithPolicy), harness.NamedProfile("warm", gvisor, harness.WithPolicy, "warm_per_host = 1"),
		harness.Bubblewrap(), harness.NamedProfile("bubblewrap", bubblewrap, harness.WithPolicy),
	).Apply(b)
	archive, err := os.ReadFile(image)
	if err != nil {
		b.Fatal(err)
	}
	host.WriteFile(b, "/root/image.tar", string(archive), 0o644)

	cmd := host.Command("bash", "-c", script, "start.sh", cmp.Or(os.Getenv("SANDFLEET_BENCH_ROUNDS"), "50"))
	cmd.Stderr = os.Stderr
	output, err := cmd.Output()
	if err != nil {
		b.Fatal(err)
	}
	samples := map[string][]float64{}
	for line := range strings.Lines(string(output)) {
		name, text, _ := strings.Cut(strings.TrimSpace(line), " ")
		value, err := strconv.ParseFloat(text, 64)
		if err != nil {
			b.Fatalf("%q: %v", line, err)
		}
		samples[name] = append(samples[name], value/1000)
	}

	median := func(name string) float64 { return percentile(samples[name], 50) }
	for _, name := range []string{"runsc", "cold", "docker", "warm", "bubblewrap"} {
		fmt.Printf("%-10s median %6.1f ms   p99 %6.1f ms   %d runs\n", name, median(name), percentile(samples[name], 99), len(samples[name]))
	}
	fmt.Printf("cold takes %.2f times as long as bare runsc (target: at most 1.3)\n", median("cold")/median("runsc"))
	fmt.Printf("warm is %.1f times faster than docker (target: at least 20)\n", median("docker")/median("warm"))
	fmt.Printf("bubblewrap starts cold %.1f times faster than gVisor (target: at least 2)\n", median("cold")/median("bubblewrap"))
	const mib = 1 << 20 / 1000.0
	fmt.Printf("an idle sandbox is charged %.1f MiB, its supervisor included\n", median("idle")/mib)
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(median("cold")/median("runsc"), "cold/runsc")
	b.ReportMetric(median("docker")/median("warm"), "docker/warm")
	b.ReportMetric(median("cold")/median("bubblewrap"), "cold/bubblewrap")
	b.ReportMetric(median("idle")/mib, "MiB/idle")
}

// percentile takes the nearest rank.
func percentile(values []float64, p float64) float64 {
	return slices.Sorted(slices.Values(values))[int(math.Ceil(p/100*float64(len(values))))-1]
}
