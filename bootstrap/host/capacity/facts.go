//go:build linux

// Package capacity measures a host: what it has, and what Firecracker's
// production checklist advises against. It changes nothing.
package capacity

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/host/layout"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/spec"
)

const mib = 1 << 20

// Facts measures this host.
func Facts() (spec.Facts, error) {
	shape, err := Shape()
	var name unix.Utsname
	if err := errors.Join(err, unix.Uname(&name)); err != nil {
		return spec.Facts{}, fmt.Errorf("measure the host: %w", err)
	}
	return spec.Facts{
		Architecture: runtime.GOARCH,
		Kernel:       unix.ByteSliceToString(name.Release[:]),
		KVM:          CheckKVM(KVMDevice) == nil,
		Shape:        shape,
		Advisories:   advisories(os.DirFS("/")),
	}, nil
}

// Shape is all that the host has, within the limits of its cgroup.
func Shape() (spec.Shape, error) {
	var info unix.Sysinfo_t
	diskMiB, _, err := Disk()
	if err := errors.Join(err, unix.Sysinfo(&info)); err != nil {
		return spec.Shape{}, err
	}
	// The CPUs of init, because ours may be narrowed by a login's or a unit's settings.
	cpus := runtime.NumCPU()
	var set unix.CPUSet
	if unix.SchedGetaffinity(1, &set) == nil {
		cpus = set.Count()
	}
	machine := spec.Shape{MilliCPUs: int64(cpus) * 1000, MemoryMiB: int64(info.Totalram * uint64(info.Unit) / mib), DiskMiB: diskMiB}
	return withinCgroup(os.DirFS("/"), machine), nil
}

// Disk returns the size of the filesystem that holds our data, and its free space.
func Disk() (totalMiB, freeMiB int64, err error) {
	var stat unix.Statfs_t
	if err = unix.Statfs(layout.Data, &stat); errors.Is(err, fs.ErrNotExist) {
		err = unix.Statfs(filepath.Dir(layout.Data), &stat)
	}
	return int64(stat.Blocks) * stat.Frsize / mib, int64(stat.Bavail) * stat.Frsize / mib, err
}

// KVMDevice is where a host has KVM.
const KVMDevice = "/dev/kvm"

// CheckKVM says why a device cannot be used as KVM. Only a boot finds other
// faults: nested virtualisation can pass these checks and still not work.
func CheckKVM(device string) error {
	const getAPIVersion, onlyVersion = 0xae00, 12
	f, err := os.OpenFile(device, os.O_RDWR, 0)
	if err != nil {
		return err
	}
	defer f.Close()
	if version, _ := unix.IoctlRetInt(int(f.Fd()), getAPIVersion); version != onlyVersion {
		return fmt.Errorf("%s is not a KVM device", device)
	}
	return nil
}

// Boot identifies this machine until it reboots.
func Boot() string {
	root := os.DirFS("/")
	return spec.Hash([]string{read(root, "etc/machine-id"), read(root, "proc/sys/kernel/random/boot_id")})
}

// read returns a kernel file's text, or "" if this kernel does not have it.
func read(root fs.FS, name string) string {
	data, _ := fs.ReadFile(root, name)
	return strings.TrimSpace(string(data))
}
