//go:build linux

package capacity

import (
	"cmp"
	"io/fs"
	"os"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/host/layout"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/spec"
)

// What one sandbox takes at most, of the things that no limit of its own covers.
const (
	runBytesEach = 64 << 10
	filesEach    = 32
	threadsEach  = 64
	// spareSandboxes is how many sandboxes' worth of each stays free, so that an
	// apply and its proofs work on a host that admits no more.
	spareSandboxes = 16
)

// Scarcest says which of process IDs, inodes and space in /run runs out first, and
// after how many more sandboxes. The number is negative once the share that
// spareSandboxes keeps free is in use too.
func Scarcest() spec.Scarcity {
	all := []spec.Scarcity{{What: "process IDs", Sandboxes: freeThreads(os.DirFS("/")) / threadsEach}}
	var stat unix.Statfs_t
	// A filesystem reports a total of zero for what it does not limit.
	if unix.Statfs(layout.Run, &stat) == nil {
		if stat.Blocks > 0 {
			all = append(all, spec.Scarcity{What: "space in /run", Sandboxes: int64(stat.Bavail) * stat.Frsize / runBytesEach})
		}
		if stat.Files > 0 {
			all = append(all, spec.Scarcity{What: "inodes in /run", Sandboxes: int64(stat.Ffree / filesEach)})
		}
	}
	if unix.Statfs(layout.Data, &stat) == nil && stat.Files > 0 {
		all = append(all, spec.Scarcity{What: "inodes in " + layout.Data, Sandboxes: int64(stat.Ffree / filesEach)})
	}
	scarcest := slices.MinFunc(all, func(a, b spec.Scarcity) int { return cmp.Compare(a.Sandboxes, b.Sandboxes) })
	scarcest.Sandboxes -= spareSandboxes
	return scarcest
}

// freeThreads is how many more threads the kernel allows, also within the
// cgroup of a host that is a container.
func freeThreads(root fs.FS) int64 {
	const kernelMaximum = 1 << 22
	// The fourth field of loadavg is RUNNABLE/ALL.
	_, rest, _ := strings.Cut(read(root, "proc/loadavg"), "/")
	threads, _, _ := strings.Cut(rest, " ")
	free := int64(kernelMaximum)
	within := func(limit, used string) {
		if positive(limit) > 0 {
			free = min(free, positive(limit)-positive(used))
		}
	}
	within(read(root, "proc/sys/kernel/pid_max"), threads)
	within(read(root, "proc/sys/kernel/threads-max"), threads)
	for _, dir := range initCgroups(root, "pids") {
		within(read(root, dir+"/pids.max"), read(root, dir+"/pids.current"))
	}
	return free
}
