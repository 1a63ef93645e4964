//go:build linux

// Package fleet_test measures plan and apply on many hosts, beside Ansible and
// parallel ssh. The guide "Benchmarks" gives the method.
package fleet_test

import (
	"fmt"
	"os"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/sandfleet/terraform-provider-sandfleet/test/harness"
	"github.com/sandfleet/terraform-provider-sandfleet/test/lab"
)

func TestMain(m *testing.M) {
	if !harness.Benchmarking() {
		return
	}
	if os.Geteuid() == 0 && !lab.Entered() {
		installAnsible()
	}
	harness.Main(m, lab.Python, lab.Tools, lab.OldGVisor)
}

// size reads a count from the environment.
func size(b *testing.B, variable string, usual int) int {
	b.Helper()
	text := os.Getenv(variable)
	if text == "" {
		return usual
	}
	count, err := strconv.Atoi(text)
	if err != nil || count < 1 {
		b.Fatalf("%s=%s is not a count", variable, text)
	}
	return count
}

func timed(work func()) time.Duration {
	start := time.Now()
	work()
	return time.Since(start)
}

// medians runs the contenders in turn, so that a slow moment hits all alike.
func medians(rounds int, contenders ...func()) []time.Duration {
	times := make([][]time.Duration, len(contenders))
	for range rounds {
		for i, contender := range contenders {
			times[i] = append(times[i], timed(contender))
		}
	}
	result := make([]time.Duration, len(contenders))
	for i := range times {
		slices.Sort(times[i])
		result[i] = times[i][rounds/2]
	}
	return result
}

// The rows below print a figure beside its target. A miss is a result too, and
// does not fail the run.

func atLeast(what string, figure, target float64) {
	row(what, figure, "at least", target, figure >= target)
}
func atMost(what string, figure, target float64) {
	row(what, figure, "at most", target, figure <= target)
}

func row(what string, figure float64, relation string, target float64, met bool) {
	verdict := "met"
	if !met {
		verdict = "MISSED"
	}
	fmt.Printf("%-76s %7.2f  target: %s %g, %s\n", what, figure, relation, target, verdict)
}

// versus describes and divides two times.
func versus(work, a string, timeA time.Duration, b string, timeB time.Duration) (string, float64) {
	return fmt.Sprintf("%s: %s %.2f s / %s %.2f s", work, a, timeA.Seconds(), b, timeB.Seconds()), timeA.Seconds() / timeB.Seconds()
}

func must(b *testing.B, err error) {
	b.Helper()
	if err != nil {
		b.Fatal(err)
	}
}
