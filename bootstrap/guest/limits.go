//go:build linux

package guest

import (
	"errors"
	"fmt"
	"os"
	"strconv"
	"strings"
	"sync/atomic"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/guest/system"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/guest/wire"
)

const (
	// initReserve is memory that the workload cannot take from the init and the
	// kernel, so that its exit is still reported when it runs out.
	initReserve = 8 << 20
	// diskFull allows for the blocks that a filesystem cannot hand out.
	diskFull = 1 << 20
)

// limits is the workload's cgroup inside the guest. It is reachable only
// through a descriptor, so a root workload cannot edit or leave it.
type limits struct {
	kind  wire.Cgroup
	group *os.Root
	// freed counts the processes that freeMemory has killed.
	freed atomic.Int64
}

// tally counts the times that a limit has been enforced.
type tally struct{ memory, pids int64 }

func newLimits(kind wire.Cgroup, pids int64) (l *limits, err error) {
	l = &limits{kind: kind}
	switch kind {
	case "":
		return l, nil
	case wire.CgroupHost:
		for fd := wire.ThreadsDescriptor; fd <= wire.MemoryEventsDescriptor; fd++ {
			unix.CloseOnExec(fd)
		}
		return l, nil
	case wire.CgroupV1Pids:
		if pids > 0 {
			pids++ // the launcher's thread
		}
		l.group, err = createCgroup("cgroup", "pids", "")
	case wire.CgroupV2:
		// nsdelegate keeps the limits from a workload that mounts its cgroup itself.
		l.group, err = createCgroup("cgroup2", "nsdelegate", "+pids +memory")
	default:
		return nil, fmt.Errorf("the init knows no cgroup of kind %q", kind)
	}
	if err != nil {
		return nil, fmt.Errorf("create the workload's cgroup (the kernel needs CONFIG_CGROUP_PIDS and CONFIG_MEMCG): %w", err)
	}
	if pids > 0 {
		err = l.write("pids.max", pids)
	}
	if kind == wire.CgroupV2 {
		err = errors.Join(err, l.limitMemory())
	}
	return l, err
}

func (l *limits) limitMemory() error {
	available := memoryInfo("MemAvailable:")
	if available < 2*initReserve {
		return fmt.Errorf("the kernel leaves only %d MiB for the workload: raise limits.memory_mib", available>>20)
	}
	// The limit is on memory that is used, not reserved. By default a kernel
	// this small would refuse large reservations, and count no hit.
	return errors.Join(l.write("memory.max", available-initReserve), os.WriteFile("/proc/sys/vm/overcommit_memory", []byte("1"), 0))
}

func createCgroup(filesystem, options, controllers string) (*os.Root, error) {
	const top, group = system.StagingDir, system.StagingDir + "/workload"
	if err := system.Mount("cgroup", top, filesystem, 0, options); err != nil {
		return nil, err
	}
	if controllers != "" {
		if err := os.WriteFile(top+"/cgroup.subtree_control", []byte(controllers), 0); err != nil {
			return nil, err
		}
	}
	if err := os.Mkdir(group, 0o755); err != nil {
		return nil, err
	}
	root, err := os.OpenRoot(group)
	if err != nil {
		return nil, err
	}
	return root, unix.Unmount(top, unix.MNT_DETACH)
}

// enter arranges for children of the calling thread, started with the
// attributes returned, to be born in the cgroup.
func (l *limits) enter() (syscall.SysProcAttr, error) {
	switch l.kind {
	case "":
		return syscall.SysProcAttr{}, nil
	case wire.CgroupHost:
		_, err := unix.Write(wire.ThreadsDescriptor, []byte("0"))
		if err = errors.Join(err, unix.Close(wire.ThreadsDescriptor)); err != nil {
			err = fmt.Errorf("enter the workload's cgroup: %w", err)
		}
		return syscall.SysProcAttr{}, err
	case wire.CgroupV1Pids:
		return syscall.SysProcAttr{}, l.write("tasks", int64(unix.Gettid()))
	}
	dir, err := l.group.Open(".")
	if err != nil {
		return syscall.SysProcAttr{}, err
	}
	defer dir.Close()
	fd, err := unix.FcntlInt(dir.Fd(), unix.F_DUPFD_CLOEXEC, 0)
	return syscall.SysProcAttr{UseCgroupFD: true, CgroupFD: fd}, err
}

// freeze stops or continues the workload, where the cgroup can. A process that
// is inside a system call runs none of its own code from then on.
func (l *limits) freeze(frozen bool) error {
	switch {
	case l.kind != wire.CgroupV2:
		return nil
	case frozen:
		return l.write("cgroup.freeze", 1)
	default:
		return l.write("cgroup.freeze", 0)
	}
}

func (l *limits) write(name string, value int64) error {
	file, err := l.group.OpenFile(name, os.O_WRONLY, 0)
	if err == nil {
		_, err = file.WriteString(strconv.FormatInt(value, 10))
		err = errors.Join(err, file.Close())
	}
	if err != nil {
		return fmt.Errorf("set %s in the workload's cgroup: %w", name, err)
	}
	return nil
}

func (l *limits) tally() tally {
	t := tally{memory: l.freed.Load()}
	if l.kind == wire.CgroupV2 || l.kind == wire.CgroupHost {
		t.memory += counter(l.read, "memory.events", "oom_kill")
		t.pids = counter(l.read, "pids.events", "max")
	}
	return t
}

func (l *limits) read(name string) ([]byte, error) {
	if l.kind != wire.CgroupHost {
		return l.group.ReadFile(name)
	}
	text := make([]byte, 512)
	size, err := unix.Pread(map[string]int{"pids.events": wire.PIDEventsDescriptor, "memory.events": wire.MemoryEventsDescriptor}[name], text, 0)
	return text[:max(size, 0)], err
}

// hitsSince judges the disk by how full it is now: no kernel counts ENOSPC.
func (l *limits) hitsSince(before tally) wire.Hits {
	now := l.tally()
	hits := wire.Hits{Memory: now.memory > before.memory, Pids: now.pids > before.pids}
	var disk unix.Statfs_t
	if unix.Statfs("/", &disk) == nil {
		hits.Disk = disk.Blocks > 0 && disk.Bavail < diskFull/uint64(disk.Bsize) || disk.Files > 0 && disk.Ffree == 0
	}
	return hits
}

// memoryInfo is a line of /proc/meminfo, in bytes.
func memoryInfo(key string) int64 { return counter(os.ReadFile, "/proc/meminfo", key) << 10 }

// counter finds "key number" in a kernel file, and is zero without it.
func counter(read func(string) ([]byte, error), name, key string) int64 {
	text, _ := read(name)
	for line := range strings.Lines(string(text)) {
		if fields := strings.Fields(line); len(fields) > 1 && fields[0] == key {
			value, _ := strconv.ParseInt(fields[1], 10, 64)
			return value
		}
	}
	return 0
}
