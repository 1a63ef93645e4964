//go:build linux

package capacity

import (
	"io/fs"
	"path"
	"slices"
	"strconv"
	"strings"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/spec"
)

// withinCgroup lowers a shape to the limits on init's cgroup and those above
// it, which is how a host that is a container is bounded.
func withinCgroup(root fs.FS, shape spec.Shape) spec.Shape {
	for _, dir := range initCgroups(root, "cpu", "memory") {
		shape = withinGroup(root, dir, shape)
	}
	return shape
}

// initCgroups lists the directories of init's cgroup and of those above it, in
// the hierarchies that may have one of the controllers.
func initCgroups(root fs.FS, controllers ...string) []string {
	var dirs []string
	for line := range strings.Lines(read(root, "proc/1/cgroup")) {
		fields := strings.SplitN(strings.TrimSpace(line), ":", 3)
		if len(fields) != 3 {
			continue
		}
		// Version 2 has no controller names, and is mounted at the top.
		wanted := func(controller string) bool { return slices.Contains(controllers, controller) }
		if fields[1] != "" && !slices.ContainsFunc(strings.Split(fields[1], ","), wanted) {
			continue
		}
		// init.scope holds init alone, so its own limits bound no sandbox.
		for group := path.Clean(strings.TrimSuffix("/"+fields[2], "init.scope")); ; group = path.Dir(group) {
			dirs = append(dirs, path.Join("sys/fs/cgroup", fields[1], group))
			if group == "/" {
				break
			}
		}
	}
	return dirs
}

func withinGroup(root fs.FS, dir string, shape spec.Shape) spec.Shape {
	file := func(name string) string { return read(root, path.Join(dir, name)) }
	// Version 1 also tells the limit of groups that this namespace cannot see.
	_, inherited, _ := strings.Cut(file("memory.stat"), "hierarchical_memory_limit ")
	inherited, _, _ = strings.Cut(inherited, "\n")
	for _, text := range []string{file("memory.max"), inherited} {
		if bytes := positive(text); bytes > 0 {
			shape.MemoryMiB = min(shape.MemoryMiB, bytes/mib)
		}
	}
	quota, period, v2 := strings.Cut(file("cpu.max"), " ")
	if !v2 {
		quota, period = file("cpu.cfs_quota_us"), file("cpu.cfs_period_us")
	}
	if q, p := positive(quota), positive(period); q > 0 && p > 0 {
		shape.MilliCPUs = min(shape.MilliCPUs, q*1000/p)
	}
	return shape
}

// positive returns zero for the kernel's ways to say "no limit".
func positive(text string) int64 {
	n, _ := strconv.ParseInt(text, 10, 64)
	return max(n, 0)
}
