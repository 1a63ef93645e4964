//go:build linux

package system

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"
)

// SealKernel closes the ways in which uid 0, with no capability at all, could
// have the kernel run a program outside the workload's cgroup or with the
// init's privileges.
func SealKernel() error {
	errs := []error{
		// The workload's root can replace /sbin/modprobe and the like.
		os.WriteFile("/proc/sys/kernel/usermodehelper/bset", []byte("0 0"), 0),
		os.WriteFile("/proc/sys/kernel/usermodehelper/inheritable", []byte("0 0"), 0),
		os.WriteFile("/proc/sys/kernel/modprobe", []byte("\n"), 0),
	}
	for _, name := range []string{"/proc/sys", "/proc/sysrq-trigger", "/proc/irq", "/proc/bus", "/sys"} {
		err := unix.Mount(name, name, "", unix.MS_BIND, "")
		if err == nil {
			err = unix.Mount("", name, "", unix.MS_BIND|unix.MS_REMOUNT|unix.MS_RDONLY|inert, "")
		}
		errs = append(errs, err)
	}
	disks, _ := filepath.Glob("/dev/vd*") // the pattern is well formed
	for _, disk := range disks {
		errs = append(errs, os.Remove(disk))
	}
	for _, err := range errs {
		// What this kernel was built without needs no sealing.
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return fmt.Errorf("make the kernel's settings read-only: %w", err)
		}
	}
	return nil
}
