//go:build linux

package guest

import (
	"errors"
	"fmt"
	"os"
	"strconv"
	"strings"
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
	kernel kernel
	group  *os.Root
}

// tally counts the times that the kernel has enforced a limit.
type tally struct{ memory, pids int64 }

func newLimits(on kernel, pids int) (*limits, error) {
	l := &limits{kernel: on}
	var err error
	if l.group, err = createCgroup(on); err != nil {
		return nil, fmt.Errorf("create the workload's cgroup (the kernel needs CONFIG_CGROUP_PIDS and CONFIG_MEMCG): %w", err)
	}
	if pids > 0 {
		if on == gVisor {
			pids++ // the launcher's thread
		}
		err = l.write("pids.max", int64(pids))
	}
	if on == linux {
		available := counter(os.ReadFile, "/proc/meminfo", "MemAvailable:") << 10
		if available < 2*initReserve {
			return nil, fmt.Errorf("the kernel leaves only %d MiB for the workload: raise limits.memory_mib", available>>20)
		}
		err = errors.Join(err, l.write("memory.max", available-initReserve))
		// The limit is on memory that is used, as under gVisor. By default a
		// kernel this small would refuse large reservations, and count no hit.
		err = errors.Join(err, os.WriteFile("/proc/sys/vm/overcommit_memory", []byte("1"), 0))
	}
	return l, err
}

func createCgroup(on kernel) (*os.Root, error) {
	const top, group = system.StagingDir, system.StagingDir + "/workload"
	// nsdelegate keeps the limits from a workload that mounts its cgroup itself.
	filesystem, options := "cgroup2", "nsdelegate"
	if on == gVisor {
		filesystem, options = "cgroup", "pids"
	}
	if err := system.Mount("cgroup", top, filesystem, 0, options); err != nil {
		return nil, err
	}
	if on == linux {
		if err := os.WriteFile(top+"/cgroup.subtree_control", []byte("+pids +memory"), 0); err != nil {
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
	if l.kernel == gVisor {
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

// tally is zero under gVisor, whose cgroups count no events.
func (l *limits) tally() tally {
	if l.kernel == gVisor {
		return tally{}
	}
	return tally{
		memory: counter(l.group.ReadFile, "memory.events", "oom_kill"),
		pids:   counter(l.group.ReadFile, "pids.events", "max"),
	}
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
