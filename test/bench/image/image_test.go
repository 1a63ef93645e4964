//go:build linux

// Package image_test measures `sandfleet image build` beside tar and mke2fs. The guide
// "Benchmarks" gives the method.
package image_test

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/sandfleet/terraform-provider-sandfleet/test/harness"
	it "github.com/sandfleet/terraform-provider-sandfleet/test/imagetest"
	"github.com/sandfleet/terraform-provider-sandfleet/test/lab"
)

const rounds = 3

func TestMain(m *testing.M) {
	// Plain `go test` runs nothing here, and should build nothing.
	if slices.ContainsFunc(os.Args, func(arg string) bool { return strings.HasPrefix(arg, "-test.bench=") }) {
		harness.Main(m, lab.Engines)
	}
}

// contender is the commands that turn a layer into ./out.ext4.
type contender [][]string

type figures struct {
	wall    time.Duration // the median
	peakMiB float64       // the highest
}

func ours(b *testing.B, layer string) contender {
	return contender{{harness.Agent(b), "image", "build", "--source", layer, "--output", "out.ext4"}}
}

func peer(b *testing.B, layer string) contender {
	return contender{
		{"mkdir", "root"},
		{it.Tool(b, "tar"), "-xzf", layer, "-C", "root"},
		{it.Tool(b, "mke2fs"), "-q", "-t", "ext4", "-d", "root", "out.ext4", "900M"},
	}
}

// race runs the contenders in turn, so that a slow moment hits all alike.
func race(b *testing.B, contenders ...contender) []figures {
	results, times := make([]figures, len(contenders)), make([][]time.Duration, len(contenders))
	for range rounds {
		for i, commands := range contenders {
			dir, start := b.TempDir(), time.Now()
			for _, argv := range commands {
				cmd := exec.CommandContext(b.Context(), argv[0], argv[1:]...)
				cmd.Dir = dir
				if out, err := cmd.CombinedOutput(); err != nil {
					b.Fatalf("%q: %v\n%s", argv, err, out)
				}
				usage, _ := cmd.ProcessState.SysUsage().(*syscall.Rusage)
				results[i].peakMiB = max(results[i].peakMiB, float64(usage.Maxrss)/1024)
			}
			times[i] = append(times[i], time.Since(start))
			it.Fsck(b, dir+"/out.ext4")
			it.Must(b, os.RemoveAll(dir))
		}
	}
	for i := range results {
		results[i].wall = slices.Sorted(slices.Values(times[i]))[rounds/2].Round(time.Millisecond)
	}
	return results
}

// row prints a figure beside its target. A miss is a result too, and does not fail the run.
func row(what string, figure float64, target string, met bool) {
	verdict := "met"
	if !met {
		verdict = "MISSED"
	}
	fmt.Printf("%-70s %7.2f  target %-12s %s\n", what, figure, target, verdict)
}

func growth(what string, small, large figures) {
	ratio := large.wall.Seconds() / small.wall.Seconds()
	row(fmt.Sprintf("time at ten times the %s (%s, then %s)", what, small.wall, large.wall), ratio, "at most 10", ratio <= 10)
}

func BenchmarkBytes(b *testing.B) {
	tenth, whole := copies(b, 1), copies(b, 10)
	synced := append(ours(b, whole), []string{"sync", "out.ext4"}) // mke2fs waits for the disk, and we do not
	r := race(b, ours(b, whole), peer(b, whole), ours(b, tenth), synced)
	speedup := r[1].wall.Seconds() / r[0].wall.Seconds()
	row(fmt.Sprintf("650 MB: tar and mke2fs (%s) over image build (%s)", r[1].wall, r[0].wall), speedup, "at least 3", speedup >= 3)
	fmt.Printf("%-70s %7.2f\n", fmt.Sprintf("650 MB: the same, with our output synced (%s)", r[3].wall), r[1].wall.Seconds()/r[3].wall.Seconds())
	row("650 MB: peak memory in MiB", r[0].peakMiB, "under 200", r[0].peakMiB < 200)
	growth("bytes", r[2], r[0])
	b.ReportMetric(float64(r[0].wall), "ns/op")
}

// BenchmarkDebian takes a root filesystem as people have them: mostly programs, which inflate slowly.
func BenchmarkDebian(b *testing.B) {
	layer := filepath.Join(b.TempDir(), "debian.tar.gz")
	host := lab.NewHost(b, lab.Engines)
	it.Run(b, "tar", "-czf", layer, "-C", host.Path("/"), "usr", "etc")
	host.Stop(b)
	r := race(b, ours(b, layer), peer(b, layer))
	speedup := r[1].wall.Seconds() / r[0].wall.Seconds()
	row(fmt.Sprintf("Debian: tar and mke2fs (%s) over image build (%s)", r[1].wall, r[0].wall), speedup, "at least 3", speedup >= 3)
	b.ReportMetric(float64(r[0].wall), "ns/op")
}

func BenchmarkEntries(b *testing.B) {
	r := race(b, ours(b, tinyFiles(b, 20_000)), ours(b, tinyFiles(b, 200_000)))
	growth("entries", r[0], r[1])
	row("200,000 files: peak memory in MiB", r[1].peakMiB, "under 200", r[1].peakMiB < 200)
	b.ReportMetric(float64(r[1].wall), "ns/op")
}
