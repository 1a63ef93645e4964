//go:build linux

package cgroup

import (
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
)

const hybridMounts = `30 25 0:26 / /sys/fs/cgroup/unified rw - cgroup2 cgroup2 rw
31 25 0:27 / /sys/fs/cgroup/cpu,cpuacct rw shared:9 - cgroup cgroup rw,cpu,cpuacct
32 25 0:28 / /sys/fs/cgroup/cpuset rw - cgroup cgroup rw,cpuset
33 25 0:29 /outer /sys/fs/cgroup/memory rw - cgroup cgroup rw,memory
34 25 0:30 / /sys/fs/cgroup/pids rw - cgroup cgroup rw,pids
`

func TestResolve(t *testing.T) {
	const unifiedDir = "/sys/fs/cgroup/system.slice/a.service"
	for name, c := range map[string]struct {
		memberships, mounts string
		want                map[string]string
		wantError           string
	}{
		"version 2": {
			memberships: "0::/system.slice/a.service\n",
			mounts:      "30 25 0:26 / /sys/fs/cgroup rw - cgroup2 cgroup2 rw,nsdelegate\n",
			want:        map[string]string{"cpu": unifiedDir, "memory": unifiedDir, "pids": unifiedDir},
		},
		"version 1, partly mounted": {
			memberships: "3:pids:/a.service\n2:memory:/outer/a.service\n1:cpu,cpuacct:/a.service\n0::/a.service\n",
			mounts:      hybridMounts,
			want: map[string]string{
				"cpu":    "/sys/fs/cgroup/cpu,cpuacct/a.service",
				"memory": "/sys/fs/cgroup/memory/a.service",
				"pids":   "/sys/fs/cgroup/pids/a.service",
			},
		},
		"not delegated": {
			memberships: "3:pids:/a.service\n2:memory:/outer/a.service\n1:cpu,cpuacct:/\n",
			mounts:      hybridMounts,
			wantError:   "did not delegate the cpu controller",
		},
		"not mounted": {
			memberships: "3:pids:/a.service\n2:memory:/elsewhere/a.service\n1:cpu:/a.service\n",
			mounts:      hybridMounts,
			wantError:   "memory controller is not mounted",
		},
	} {
		t.Run(name, func(t *testing.T) {
			got, err := resolve("a.service", c.memberships, c.mounts)
			if (err != nil) != (c.wantError != "") || err != nil && !strings.Contains(err.Error(), c.wantError) {
				t.Fatalf("got error %v, want %q", err, c.wantError)
			}
			if diff := cmp.Diff(c.want, got.dirs); diff != "" {
				t.Error(diff)
			}
		})
	}
}
