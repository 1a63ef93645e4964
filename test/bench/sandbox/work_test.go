//go:build linux

package sandbox_test

import (
	"cmp"
	_ "embed"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/sandfleet/terraform-provider-sandfleet/test/harness"
	"github.com/sandfleet/terraform-provider-sandfleet/test/lab"
)

//go:embed work.sh
var workScript string

// BenchmarkWork measures commands, streams and copies in a sandbox that runs,
// each beside its peer, and how often a greedy command ends alone.
func BenchmarkWork(b *testing.B) {
	host := lab.NewHost(b, lab.Engines, lab.Tools, lab.Enable("docker.service"))
	image := lab.SaveImage(b, lab.Busybox(b))
	harness.New(b, harness.Provider(b), harness.Pool([]*lab.Host{host}, "reserve = { cpus = 0 }"),
		harness.GVisor(b, `register = { docker = { name = "runsc", unfiltered = true } }`), harness.ImageFrom(image),
		harness.Profile("limits = { cpus = 2, memory_mib = 1024, disk_mib = 1024 }"), harness.NamedProfile("small", gvisor),
	).Apply(b)
	archive, err := os.ReadFile(image)
	if err != nil {
		b.Fatal(err)
	}
	host.WriteFile(b, "/root/image.tar", string(archive), 0o644)

	for _, work := range []struct {
		name  string
		pairs [][3]string // ours, the peer, the target
	}{
		{"round_trip", [][3]string{{"exec", "docker-exec", "at most 0.2 of the time"}}},
		{"streams", [][3]string{{"stdin", "docker-stdin", "at most 1 of the time"}, {"dial", "docker-stdin", "at most 1 of the time"}, {"stdout", "docker-stdout", "none"}}},
		{"copies", [][3]string{{"cp-in", "tar-in", "at most 1.2 of the CPU"}, {"cp-out", "tar-out", "at most 1.2 of the CPU"}}},
		{"greedy", nil},
	} {
		b.Run(work.name, func(b *testing.B) {
			wall, cpu := measureWork(b, host, work.name, "50")
			b.ReportMetric(0, "ns/op")
			for _, pair := range work.pairs {
				ours, peer := pair[0], pair[1]
				for _, name := range pair[:2] {
					fmt.Printf("%-14s median %9.1f ms, CPU %9.1f ms\n", name, percentile(wall[name], 50)/1000, percentile(cpu[name], 50)/1000)
				}
				timeShare, cpuShare := percentile(wall[ours], 50)/percentile(wall[peer], 50), percentile(cpu[ours], 50)/percentile(cpu[peer], 50)
				fmt.Printf("%s takes %.2f of the time of %s, and %.2f of the CPU (target: %s)\n", ours, timeShare, peer, cpuShare, pair[2])
				b.ReportMetric(timeShare, ours+"/"+peer)
			}
			for _, name := range slices.Sorted(maps.Keys(wall)) {
				if strings.HasPrefix(name, "greedy-") {
					runs := len(wall[name])
					survived := len(slices.DeleteFunc(wall[name], func(v float64) bool { return v == 0 }))
					fmt.Printf("%-16s the sandbox survived %d of %d times\n", name, survived, runs)
				}
			}
		})
	}
}

func measureWork(b *testing.B, host *lab.Host, what, rounds string) (wall, cpu map[string][]float64) {
	b.Helper()
	cmd := host.Command("bash", "-c", workScript, "work.sh", what, cmp.Or(os.Getenv("SANDFLEET_BENCH_FILES"), "100000"),
		cmp.Or(os.Getenv("SANDFLEET_BENCH_MIB"), "1024"), cmp.Or(os.Getenv("SANDFLEET_BENCH_ROUNDS"), rounds))
	cmd.Stderr = os.Stderr
	output, err := cmd.Output()
	if err != nil {
		b.Fatal(err)
	}
	wall, cpu = map[string][]float64{}, map[string][]float64{}
	for line := range strings.Lines(string(output)) {
		var name string
		var took, spent float64
		if _, err := fmt.Sscan(line, &name, &took, &spent); err != nil {
			b.Fatalf("%q: %v", line, err)
		}
		wall[name], cpu[name] = append(wall[name], took), append(cpu[name], spent)
	}
	return wall, cpu
}
