//go:build linux

package sandbox_test

import (
	"cmp"
	_ "embed"
	"fmt"
	"os"
	"strconv"
	"strings"
	"testing"

	"github.com/sandfleet/terraform-provider-sandfleet/test/harness"
	"github.com/sandfleet/terraform-provider-sandfleet/test/lab"
)

//go:embed load.sh
var loadScript string

// BenchmarkLoad measures what starts and idle sandboxes cost the whole host.
func BenchmarkLoad(b *testing.B) {
	const crowd = 100
	rounds, err := strconv.Atoi(cmp.Or(os.Getenv("SANDFLEET_BENCH_ROUNDS"), "20"))
	if err != nil {
		b.Fatal(err)
	}
	host := lab.NewHost(b, lab.Tools)
	harness.New(b, harness.Provider(b), harness.Pool([]*lab.Host{host}, "reserve = { cpus = 0, memory_mib = 0 }"),
		harness.GVisor(b), harness.Image(b), harness.Policy(`allow = [{ domains = ["packages.example.com"] }]`),
		harness.Profile(harness.WithPolicy, "limits = { cpus = 1, memory_mib = 128, disk_mib = 16 }", "reserve = { cpus = 0.01 }"),
	).Apply(b)
	cmd := host.Command("bash", "-c", loadScript, "load.sh", strconv.Itoa(rounds), strconv.Itoa(crowd))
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
		samples[name] = append(samples[name], value)
	}

	median := func(name string) float64 { return percentile(samples[name], 50) }
	for _, name := range []string{"bare", "cold", "first", "last"} {
		fmt.Printf("%-6s median %6.1f ms, and %6.1f ms of the host's CPU\n", name, median(name+".wall")/1000, median(name+".cpu")/1000)
	}
	starts := float64(rounds) * median("loops")
	rate := func(name string) float64 { return starts / (median(name+".wall") / 1e6) }
	cores := func(name string) float64 { return median(name+".cpu") / median(name+".wall") }
	report := func(value float64, unit, format string) {
		fmt.Printf(format+"\n", value)
		b.ReportMetric(value, unit)
	}
	fmt.Printf("sustained starts a second: %.1f, and %.1f for bare runsc\n", rate("sustained"), rate("sustained-bare"))
	b.ReportMetric(0, "ns/op")
	report(median("cold.cpu")/median("bare.cpu"), "cold-cpu/runsc", "a cold run takes %.2f times the CPU of bare runsc (target: at most 1.3)")
	report(rate("sustained")/rate("sustained-bare"), "sustained/runsc", "sustained starts reach %.2f of bare runsc's rate (target: at least 0.8)")
	report(median("sustained-bare.cpu")/median("sustained.cpu"), "sustained-by-cpu/runsc", "by CPU time, they reach %.2f")
	report(median("last.wall")/median("first.wall"), "100th/first", "the 100th start takes %.2f times as long as the first (target: at most 1.3)")
	report(cores("idle")-cores("quiet"), "cores/100-idle", "100 idle sandboxes take %.3f cores (target: at most 0.2)")
	report(cores("waiting")-cores("quiet"), "cores/100-waiting", "with a sleeping process in each, they take %.3f")
}
