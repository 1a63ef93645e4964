//go:build linux && kvm

package kvm

import (
	"fmt"
	"slices"
	"testing"
	"time"
)

const (
	speedRounds = 7
	warmTarget  = 10
)

// measureStarts times "sandfleet run PROFILE -- true" on the host, warm and cold
// in turns, each with the host otherwise idle.
func (f *fleet) measureStarts(t *testing.T) {
	profiles := map[string]string{"warm": "warm", "cold": "plain"}
	samples := map[string][]time.Duration{}
	for range speedRounds {
		for _, start := range []string{"cold", "warm"} {
			f.host.Await(t, `[ "$(sandfleet ps --all | awk 'NR > 1 { print $4 }')" = warm ]`)
			var elapsed time.Duration
			_, err := fmt.Sscan(f.host.Run(t, fmt.Sprintf(`set -e; result=$(mktemp); begin=$(date +%%s%%N)
				sandfleet run %s --result-file "$result" -- true
				echo $(($(date +%%s%%N) - begin)); grep -q '"start": "%s"' "$result"; rm "$result"`, profiles[start], start)), &elapsed)
			must(t, err)
			samples[start] = append(samples[start], elapsed.Round(time.Millisecond))
		}
	}
	median := map[string]time.Duration{}
	for start, times := range samples {
		slices.Sort(times)
		median[start] = times[len(times)/2]
		t.Logf("%s start: median %s, slowest of %d %s", start, median[start], len(times), slices.Max(times))
	}
	t.Logf("warm is %.1f times faster than cold (target: %d)", float64(median["cold"])/float64(median["warm"]), warmTarget)

	f.Script(t, `eventually warm_ids warm
		unit=$(find /sys/fs/cgroup -name "*$(warm_ids warm)*" -print -quit)
		echo "memory per idle sandbox: $(($(cat "$unit/memory.current") >> 20)) MiB"`)
}
