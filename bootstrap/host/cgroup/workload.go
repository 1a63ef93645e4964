//go:build linux

package cgroup

import (
	"errors"
	"os"
	"path/filepath"
	"strconv"
)

const workloadName = "workload"

// A Workload is a child of a Group, for a sandbox whose commands are processes of
// the host. It limits them apart from the init, which must never be refused a
// thread. The init gets these files, and no path to any cgroup.
type Workload struct {
	// Threads moves the thread that writes 0 to it into the child.
	Threads *os.File
	// PIDEvents counts refused forks as "max", and MemoryEvents kills as "oom_kill".
	PIDEvents, MemoryEvents *os.File
}

// AddWorkload makes the child. At the memory limit the kernel then kills the
// largest process, and not the whole group.
func (g *Group) AddWorkload(pids int64) (w Workload, err error) {
	dir := g.file("pids", workloadName)
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return w, err
	}
	threads := "tasks"
	if g.parent.unified {
		// Only a threaded cgroup can hold one thread of a process.
		threads = "cgroup.threads"
		err = errors.Join(write(filepath.Join(dir, "cgroup.type"), "threaded"),
			write(g.file("pids", "cgroup.subtree_control"), "+pids"), write(g.file("memory", "memory.oom.group"), "0"))
	}
	open := func(file string, flags int) *os.File {
		opened, failure := os.OpenFile(file, flags, 0)
		err = errors.Join(err, failure)
		return opened
	}
	w = Workload{open(filepath.Join(dir, threads), os.O_WRONLY), open(filepath.Join(dir, "pids.events"), os.O_RDONLY), open(g.memoryEvents(), os.O_RDONLY)}
	// The thread that starts commands counts too.
	return w, errors.Join(err, write(filepath.Join(dir, "pids.max"), strconv.FormatInt(pids+1, 10)))
}
