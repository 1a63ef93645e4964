//go:build linux

package bubblewrap

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/image/tree"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/runtimes/machine"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/runtimes/scratch"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/spec"
)

// A loop is a loop device. The kernel detaches it once it is neither open nor
// mounted, so a crash leaves none.
type loop struct {
	*os.File
	number int
}

// disks are a machine's image and its scratch disk.
type disks struct{ image, scratch loop }

func (d disks) close() { _, _ = d.image.Close(), d.scratch.Close() }

func attachDisks(config machine.Config) (d disks, err error) {
	devices, err := mountDevices()
	if err != nil {
		return d, err
	}
	defer devices.Close()
	if d.image, err = attach(devices, filepath.Join(config.ImageDir, spec.ImageExt4), os.O_RDONLY, unix.LO_FLAGS_READ_ONLY); err == nil {
		// Direct I/O keeps what the sandbox writes from being cached twice.
		d.scratch, err = attach(devices, filepath.Join(config.Dir, scratch.File), os.O_RDWR, unix.LO_FLAGS_DIRECT_IO)
	}
	if err != nil {
		d.close()
		return d, spec.Fail("attach a loop device", err, "The host needs the kernel module loop. A host that is a container must be a privileged one.")
	}
	return d, nil
}

// mountDevices returns the kernel's own /dev. The host's may lack new loop
// devices, as in a container.
func mountDevices() (*os.File, error) { return newMount("devtmpfs", 0) }

func openIn(dir *os.File, name string, flags int) (*os.File, error) {
	return os.OpenFile(filepath.Join(pathOf(dir), name), flags, 0)
}

func openLoop(devices *os.File, number, mode int) (loop, error) {
	device, err := openIn(devices, fmt.Sprint("loop", number), mode)
	return loop{device, number}, err
}

func attach(devices *os.File, path string, mode int, flags uint32) (loop, error) {
	file, err := os.OpenFile(path, mode, 0)
	if err != nil {
		return loop{}, err
	}
	defer file.Close()
	controller, err := openIn(devices, "loop-control", os.O_RDWR)
	if err != nil {
		return loop{}, err
	}
	defer controller.Close()
	settings := &unix.LoopConfig{Fd: uint32(file.Fd()), Size: tree.BlockSize, Info: unix.LoopInfo64{Flags: flags | unix.LO_FLAGS_AUTOCLEAR}}
	// Another process can take the free device between the two calls.
	for deadline := time.Now().Add(time.Minute); ; time.Sleep(time.Millisecond) {
		number, err := unix.IoctlRetInt(int(controller.Fd()), unix.LOOP_CTL_GET_FREE)
		if err != nil {
			return loop{}, err
		}
		device, err := openLoop(devices, number, os.O_RDWR)
		if err == nil {
			if err = unix.IoctlLoopConfigure(int(device.Fd()), settings); err == nil {
				// Some kernels refuse to mount a device that is open for writing.
				defer device.Close()
				return openLoop(devices, number, os.O_RDONLY)
			}
			_ = device.Close()
		}
		if taken := errors.Is(err, unix.EBUSY) || errors.Is(err, unix.ENXIO); !taken || time.Now().After(deadline) {
			return loop{}, err
		}
	}
}

// The sandboxes' IDs lie between those of Firecracker's jails and those that
// systemd keeps for foreign images. Each sandbox has the usual 16 bits of them.
const (
	firstID       = 0x7100_0000
	endID         = 0x7ffe_0000
	idsPerSandbox = 1 << 16
)

// idsFor gives a machine its user and group IDs. The number of its scratch disk's
// device is its alone until its last process has ended, so the range is too.
func idsFor(disk loop) (syscall.SysProcIDMap, error) {
	ids := syscall.SysProcIDMap{HostID: firstID + disk.number*idsPerSandbox, Size: idsPerSandbox}
	if ids.HostID >= endID {
		return ids, fmt.Errorf("the host has %d loop devices in use, which leaves no user IDs for another sandbox", disk.number)
	}
	return ids, nil
}
