//go:build linux

package capacity

import (
	"strings"
	"testing"
	"testing/fstest"

	"github.com/google/go-cmp/cmp"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/spec"
)

func tree(files map[string]string) fstest.MapFS {
	root := fstest.MapFS{}
	for name, text := range files {
		root[name] = &fstest.MapFile{Data: []byte(text + "\n")}
	}
	return root
}

func TestCgroupLimitsLowerTheShape(t *testing.T) {
	machine := spec.Shape{MilliCPUs: 8000, MemoryMiB: 16384, DiskMiB: 100}
	for name, test := range map[string]struct {
		files map[string]string
		want  spec.Shape
	}{
		"version 2 without limits": {map[string]string{
			"proc/1/cgroup":                       "0::/init.scope",
			"sys/fs/cgroup/memory.max":            "max",
			"sys/fs/cgroup/cpu.max":               "max 100000",
			"sys/fs/cgroup/init.scope/memory.max": "1048576",
		}, machine},
		"version 2, limited above init": {map[string]string{
			"proc/1/cgroup":                "0::/a/b/init.scope",
			"sys/fs/cgroup/a/memory.max":   "1073741824",
			"sys/fs/cgroup/a/b/memory.max": "2147483648",
			"sys/fs/cgroup/a/b/cpu.max":    "150000 100000",
		}, spec.Shape{MilliCPUs: 1500, MemoryMiB: 1024, DiskMiB: 100}},
		"version 1": {map[string]string{
			"proc/1/cgroup":                               "4:memory:/\n2:cpu,cpuacct:/\n1:name=systemd:/init.scope",
			"sys/fs/cgroup/memory/memory.stat":            "cache 0\nhierarchical_memory_limit 536870912\nrss 1",
			"sys/fs/cgroup/cpu,cpuacct/cpu.cfs_quota_us":  "50000",
			"sys/fs/cgroup/cpu,cpuacct/cpu.cfs_period_us": "100000",
		}, spec.Shape{MilliCPUs: 500, MemoryMiB: 512, DiskMiB: 100}},
	} {
		if got := withinCgroup(tree(test.files), machine); got != test.want {
			t.Errorf("%s: got %+v, want %+v", name, got, test.want)
		}
	}
}

func TestAdvisories(t *testing.T) {
	const flaws = "sys/devices/system/cpu/vulnerabilities/"
	clean := map[string]string{
		"sys/devices/system/cpu/smt/active": "0", "sys/kernel/mm/ksm/run": "0", "proc/swaps": "Filename Type",
		flaws + "meltdown": "Not affected", flaws + "mds": "Mitigation: Clear CPU buffers; SMT vulnerable",
	}
	if got := advisories(tree(clean)); got != nil {
		t.Errorf("a clean host has advisories: %q", got)
	}
	var topics []string
	for _, advisory := range advisories(tree(map[string]string{
		"sys/devices/system/cpu/smt/active": "1", "sys/kernel/mm/ksm/run": "1", "proc/swaps": "Filename Type\n/swap file",
		flaws + "retbleed": "Vulnerable",
	})) {
		topic, _, _ := strings.Cut(advisory, ":")
		topics = append(topics, topic)
	}
	if diff := cmp.Diff([]string{"smt", "ksm", "swap", "cpu"}, topics); diff != "" {
		t.Error(diff)
	}
}
