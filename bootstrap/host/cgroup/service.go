//go:build linux

package cgroup

import (
	"bytes"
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
	seconds := float64(number(file("cpuacct", "cpuacct.usage"))) / 1e9
	if seconds == 0 { // systemd makes no cpuacct cgroups unless that controller is mounted with cpu
		seconds = processSeconds(file("memory", "cgroup.procs")) + processSeconds(file("memory", machineName+"/cgroup.procs"))
	}
	return spec.Usage{
		CPUSeconds:  seconds,
		MemoryBytes: max(number(file("memory", "memory.usage_in_bytes"))-int64(counters(file("memory", "memory.stat"))["total_inactive_file"]), 0),
	}
}

// processSeconds sums up the CPU time of the processes that a file lists, and of
// the children that they have waited for.
func processSeconds(listing string) float64 {
	// In /proc/PID/stat, the four times are these fields after the program's name.
	const firstTime, lastTime, ticksPerSecond = 11, 14, 100
	pids, _ := os.ReadFile(listing)
	var ticks float64
	for pid := range strings.FieldsSeq(string(pids)) {
		stat, _ := os.ReadFile("/proc/" + pid + "/stat") // it may have just ended
		fields := strings.Fields(string(stat[bytes.LastIndexByte(stat, ')')+1:]))
		for i := firstTime; i <= lastTime && i < len(fields); i++ {
			n, _ := strconv.ParseFloat(fields[i], 64)
			ticks += n
		}
	}
	return ticks / ticksPerSecond
}

func number(file string) int64 {
	content, _ := os.ReadFile(file)
	n, _ := strconv.ParseInt(strings.TrimSpace(string(content)), 10, 64)
	return n
}
