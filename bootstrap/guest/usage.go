//go:build linux

package guest

import (
	"fmt"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/guest/wire"
)

// freeingTime bounds the wait for a killed process to give up its memory.
const freeingTime = 2 * time.Second

func (s *sandbox) usage(commands int) wire.Usage {
	usage := wire.Usage{
		Commands:   commands,
		Work:       workOf(s.processes()),
		MemoryUsed: memoryInfo("MemTotal:") - memoryInfo("MemAvailable:"),
		Hits:       s.limits.hitsSince(tally{}),
	}
	for _, pid := range s.processes() {
		if residentBytes(pid) > 0 { // not a zombie, nor one of the kernel's threads
			usage.Processes++
		}
	}
	var disk unix.Statfs_t
	if unix.Statfs("/", &disk) == nil {
		usage.DiskUsed = int64(disk.Blocks-disk.Bfree) * disk.Bsize
	}
	return usage
}

// freeMemory returns the process that it killed, or zero.
func (s *sandbox) freeMemory(atLeast int64) (largest int) {
	for _, pid := range s.processes() {
		if size := residentBytes(pid); size >= atLeast {
			largest, atLeast = pid, size
		}
	}
	if largest == 0 {
		return 0
	}
	s.limits.freed.Add(1)
	_ = unix.Kill(largest, unix.SIGKILL) // it may have just ended
	for end := time.Now().Add(freeingTime); residentBytes(largest) > 0 && time.Now().Before(end); {
		time.Sleep(time.Millisecond)
	}
	return largest
}

func residentBytes(pid int) int64 {
	var virtual, resident int64
	statm, _ := os.ReadFile(fmt.Sprintf("/proc/%d/statm", pid))
	_, _ = fmt.Sscan(string(statm), &virtual, &resident) // zero for a process that is gone
	return resident * int64(os.Getpagesize())
}
