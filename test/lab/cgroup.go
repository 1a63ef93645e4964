//go:build linux

package lab

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

const cgroupRoot = "/sys/fs/cgroup"

// cgroups is one place in every hierarchy: a directory by controller list
// ("memory", "cpu,cpuacct", "name=systemd"), with "" for cgroup v2.
type cgroups map[string]string

func unifiedCgroups() bool {
	var info unix.Statfs_t
	return unix.Statfs(cgroupRoot, &info) == nil && info.Type == unix.CGROUP2_SUPER_MAGIC
}

// cgroupsOf returns where a process is, in the hierarchies that are mounted.
func cgroupsOf(pid string) (cgroups, error) {
	data, err := os.ReadFile(filepath.Join("/proc", pid, "cgroup"))
	if err != nil {
		return nil, err
	}
	found := cgroups{}
	for _, line := range strings.Split(strings.TrimSpace(string(data)), "\n") {
		fields := strings.SplitN(line, ":", 3)
		hierarchy := strings.TrimPrefix(fields[1], "name=")
		if hierarchy == "" && !unifiedCgroups() {
			hierarchy = "unified"
		}
		dir := filepath.Join(cgroupRoot, hierarchy, fields[2])
		if _, err := os.Stat(filepath.Join(dir, "cgroup.procs")); err == nil {
			found[fields[1]] = dir
		}
	}
	return found, nil
}

// newLabCgroups makes the lab's cgroups beneath the caller's. Under v2 a cgroup
// with processes cannot hand controllers down, so there the parent is the
// nearest ancestor that does.
func newLabCgroups(name string) (cgroups, error) {
	parent, err := cgroupsOf("self")
	if err != nil {
		return nil, err
	}
	if unifiedCgroups() {
		dir := parent[""]
		for dir != cgroupRoot && !delegates(dir) {
			dir = filepath.Dir(dir)
		}
		parent = cgroups{"": dir}
	}
	return parent.child(name)
}

func delegates(dir string) bool {
	data, _ := os.ReadFile(filepath.Join(dir, "cgroup.subtree_control"))
	enabled := strings.Fields(string(data))
	return slices.Contains(enabled, "cpu") && slices.Contains(enabled, "memory") && slices.Contains(enabled, "pids")
}

func (c cgroups) child(name string) (cgroups, error) {
	if unifiedCgroups() && !delegates(c[""]) {
		if err := os.WriteFile(filepath.Join(c[""], "cgroup.subtree_control"), []byte("+cpu +memory +pids"), 0); err != nil {
			return nil, fmt.Errorf("enable the cpu, memory and pids controllers: %w", err)
		}
	}
	made := cgroups{}
	for controllers, parent := range c {
		dir := filepath.Join(parent, name)
		if err := os.Mkdir(dir, 0o755); err != nil {
			return made, err
		}
		made[controllers] = dir
		if controllers != "cpuset" {
			continue
		}
		// A v1 cpuset starts empty, and admits no process like that.
		for _, file := range []string{"cpuset.cpus", "cpuset.mems"} {
			value, err := os.ReadFile(filepath.Join(parent, file))
			if err != nil {
				return made, err
			}
			if err := os.WriteFile(filepath.Join(dir, file), value, 0); err != nil {
				return made, err
			}
		}
	}
	return made, nil
}

// limit caps memory and CPU time. Zero leaves either alone.
func (c cgroups) limit(memoryMiB int, cpus float64) error {
	const period = 100_000
	memory, quota := strconv.Itoa(memoryMiB<<20), strconv.Itoa(int(cpus*period))
	var errs []error
	set := func(wanted bool, dir, file, value string) {
		if wanted {
			errs = append(errs, os.WriteFile(filepath.Join(dir, file), []byte(value), 0))
		}
	}
	for controllers, dir := range c {
		names := strings.Split(controllers, ",")
		set(memoryMiB > 0 && slices.Contains(names, "memory"), dir, "memory.limit_in_bytes", memory)
		set(cpus > 0 && slices.Contains(names, "cpu"), dir, "cpu.cfs_quota_us", quota)
		set(memoryMiB > 0 && unifiedCgroups(), dir, "memory.max", memory)
		set(cpus > 0 && unifiedCgroups(), dir, "cpu.max", quota)
	}
	return errors.Join(errs...)
}

// wrap returns a command line that joins these cgroups and then becomes argv.
func (c cgroups) wrap(argv ...string) []string {
	line := []string{"sh", "-ec", `while [ "$1" != -- ]; do echo 0 >"$1"; shift; done; shift; exec "$@"`, "sh"}
	for controllers, dir := range c {
		// Moving one thread skips a global lock that costs milliseconds per hierarchy.
		file := "tasks"
		if controllers == "" {
			file = "cgroup.procs"
		}
		line = append(line, filepath.Join(dir, file))
	}
	return append(append(line, "--"), argv...)
}

// cgroupTree lists dir and the cgroups beneath it, parents first.
func cgroupTree(dir string) []string {
	var dirs []string
	_ = filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.IsDir() {
			dirs = append(dirs, path)
		}
		return nil
	})
	return dirs
}

// remove retries, because a cgroup stays busy while its last processes exit.
func (c cgroups) remove() error {
	return poll(30*time.Second, func() error {
		var errs []error
		for _, top := range c {
			for _, dir := range slices.Backward(cgroupTree(top)) {
				if err := unix.Rmdir(dir); err != nil && !errors.Is(err, unix.ENOENT) {
					errs = append(errs, fmt.Errorf("remove cgroup %s: %w", dir, err))
				}
			}
		}
		return errors.Join(errs...)
	})
}
