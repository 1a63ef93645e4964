//go:build linux

package cgroup

import (
	"os"
	"path"
	"path/filepath"
	"strconv"
	"strings"
	"sync"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/spec"
)

// serviceDirs maps a controller to the directory of system.slice, where systemd
// makes the cgroups of services. Under version 2 the only key is "".
var serviceDirs = sync.OnceValue(func() map[string]string {
	memberships, _ := os.ReadFile("/proc/1/cgroup") // without them, all usage reads as zero
	mounts, _ := os.ReadFile("/proc/self/mountinfo")
	paths, dirs := parseMemberships(string(memberships)), map[string]string{}
	hierarchies := []string{""}
	if _, legacy := paths["memory"]; legacy {
		hierarchies = []string{"cpuacct", "memory"}
	}
	for _, hierarchy := range hierarchies {
		slice := path.Join("/", strings.TrimSuffix(paths[hierarchy], "init.scope"), "system.slice")
		if dir, ok := mountedAt(string(mounts), hierarchy, slice); ok {
			dirs[hierarchy] = dir
		}
	}
	return dirs
})

// ServiceUsage reads what a service of systemd uses. Memory leaves out the page
// cache that the kernel would drop first. What cannot be read is zero.
func ServiceUsage(unit string) spec.Usage {
	dirs := serviceDirs()
	file := func(hierarchy, name string) string { return filepath.Join(dirs[hierarchy], unit, name) }
	if _, unified := dirs[""]; unified {
		return spec.Usage{
			CPUSeconds:  float64(counters(file("", "cpu.stat"))["usage_usec"]) / 1e6,
			MemoryBytes: max(number(file("", "memory.current"))-int64(counters(file("", "memory.stat"))["inactive_file"]), 0),
		}
	}
	return spec.Usage{
		CPUSeconds:  float64(number(file("cpuacct", "cpuacct.usage"))) / 1e9,
		MemoryBytes: max(number(file("memory", "memory.usage_in_bytes"))-int64(counters(file("memory", "memory.stat"))["total_inactive_file"]), 0),
	}
}

func number(file string) int64 {
	content, _ := os.ReadFile(file)
	n, _ := strconv.ParseInt(strings.TrimSpace(string(content)), 10, 64)
	return n
}
