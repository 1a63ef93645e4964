//go:build linux

// Package cgroup confines a machine to a child of the calling process's own
// cgroup, which systemd must have delegated. The caller stays outside that
// child, so it outlives a machine that runs out of memory and is never
// throttled with it. Both cgroup versions work.
package cgroup

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"strconv"
)

// Controllers are those that must be delegated.
var Controllers = []string{"cpu", "memory", "pids"}

const (
	machineName    = "machine"
	supervisorName = "supervisor"

	periodMicros   = 100_000
	minQuotaMicros = 1000
)

// Limits bound a Group.
type Limits struct {
	MemoryBytes int64
	// Tasks counts the host's threads, not the guest's.
	Tasks int64
}

// A Group is the cgroup of one machine.
type Group struct {
	parent location
}

// Create makes the group, with no CPU limit yet. The calling process must be
// alone in the cgroup of the given unit.
func Create(unit string, limits Limits) (*Group, error) {
	parent, err := locate(unit)
	if err != nil {
		return nil, err
	}
	g := &Group{parent: parent}
	if parent.unified {
		if err := g.vacateParent(); err != nil {
			return nil, err
		}
	}
	for _, dir := range parent.distinctDirs() {
		if err := os.Mkdir(filepath.Join(dir, machineName), 0o755); err != nil {
			return nil, err
		}
	}
	for _, s := range settings(parent.unified, limits) {
		err := write(g.file(s.controller, s.file), s.value)
		if err != nil && (!s.optional || !errors.Is(err, fs.ErrNotExist)) {
			return nil, err
		}
	}
	return g, nil
}

// LimitCPU changes the group's CPU limit.
func (g *Group) LimitCPU(cpus float64) error {
	quota := max(int64(cpus*periodMicros), minQuotaMicros)
	if g.parent.unified {
		return write(g.file("cpu", "cpu.max"), fmt.Sprintf("%d %d", quota, periodMicros))
	}
	return write(g.file("cpu", "cpu.cfs_quota_us"), strconv.FormatInt(quota, 10))
}

// vacateParent obeys the rule of version 2 that a cgroup holds either
// processes or children with controllers.
func (g *Group) vacateParent() error {
	parent := g.parent.dirs["memory"]
	leaf := filepath.Join(parent, supervisorName)
	if err := os.Mkdir(leaf, 0o755); err != nil {
		return err
	}
	if err := write(filepath.Join(leaf, "cgroup.procs"), "0"); err != nil {
		return err
	}
	return write(filepath.Join(parent, "cgroup.subtree_control"), "+cpu +memory +pids")
}

type setting struct {
	controller, file, value string
	// optional files are absent from kernels that do not account for swap.
	optional bool
}

// settings forbid swap, which would both stretch the memory limit and put
// secrets on disk.
func settings(unified bool, limits Limits) []setting {
	memory := strconv.FormatInt(limits.MemoryBytes, 10)
	tasks := setting{"pids", "pids.max", strconv.FormatInt(limits.Tasks, 10), false}
	if unified {
		return []setting{
			{"memory", "memory.max", memory, false},
			{"memory", "memory.swap.max", "0", true},
			{"memory", "memory.oom.group", "1", false},
			tasks,
		}
	}
	return []setting{
		{"cpu", "cpu.cfs_period_us", strconv.Itoa(periodMicros), false},
		{"memory", "memory.limit_in_bytes", memory, false},
		{"memory", "memory.memsw.limit_in_bytes", memory, true},
		{"memory", "memory.swappiness", "0", false},
		tasks,
	}
}

// OCIPath names the group as the cgroupsPath of an OCI runtime that is started
// inside it. Under version 1 every controller may have a path of its own, so
// only a relative one can name them all.
func (g *Group) OCIPath() string {
	if g.parent.unified {
		return path.Join(g.parent.path, machineName)
	}
	return "."
}

func (g *Group) file(controller, name string) string {
	return filepath.Join(g.parent.dirs[controller], machineName, name)
}

func write(file, value string) error {
	f, err := os.OpenFile(file, os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	_, err = f.WriteString(value)
	return errors.Join(err, f.Close())
}
