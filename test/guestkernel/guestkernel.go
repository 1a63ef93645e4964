//go:build linux

// Package guestkernel gives tests a real kernel to boot: Debian's cloud kernel,
// prepared by the script that the examples offer to users.
package guestkernel

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"

	"github.com/prometheus/procfs"

	"github.com/sandfleet/terraform-provider-sandfleet/test/cache"
	"github.com/sandfleet/terraform-provider-sandfleet/test/lab"
)

// dirVariable carries the result of Prepare into a lab.
const dirVariable = "SANDFLEET_TEST_KERNEL"

// Kernel is a directory with a prepared kernel.
type Kernel string

// ELF is the uncompressed kernel.
func (k Kernel) ELF() string { return filepath.Join(string(k), "vmlinux") }

// Initrd loads the virtio, vsock and overlay modules, and mounts root=.
func (k Kernel) Initrd() string { return filepath.Join(string(k), "initrd") }

// Package is the .deb that holds the kernel.
func (k Kernel) Package() string { return filepath.Join(string(k), "kernel.deb") }

// Modules is the kernel's /lib/modules.
func (k Kernel) Modules() string { return filepath.Join(string(k), "package/lib/modules") }

// Prepared returns what Prepare made, in this process or before it entered a lab.
func Prepared() Kernel { return Kernel(os.Getenv(dirVariable)) }

// Prepare installs QEMU and fetches the kernel, once. It needs the machine's
// network, and root unless the programs are installed already.
func Prepare() error {
	err := lab.Install(map[string]string{
		"qemu-system-x86_64": "qemu-system-x86", "busybox": "busybox-static", "depmod": "kmod",
		"lz4": "lz4", "xz": "xz-utils", "zstd": "zstd", "mke2fs": "e2fsprogs",
	})
	if err != nil {
		return err
	}
	module, err := exec.Command("go", "env", "GOMOD").Output()
	if err != nil {
		return fmt.Errorf("find the module: %w", err)
	}
	script := filepath.Join(filepath.Dir(strings.TrimSpace(string(module))), "examples/firecracker-kernel/build.sh")
	text, err := os.ReadFile(script)
	if err != nil {
		return err
	}
	dir, err := cache.Dir(cache.Key("kernel", string(text), "with its package"), func(staging string) error {
		packages, err := kernelPackages()
		if err != nil {
			return err
		}
		const steps = `apt-get download "$@"; for deb in *.deb; do dpkg-deb -x "$deb" package; done; mv linux-image-*.deb kernel.deb; "$0" package .`
		cmd := exec.Command("sh", append([]string{"-ec", steps, script}, packages...)...)
		cmd.Dir = staging
		if out, err := cmd.CombinedOutput(); err != nil {
			return fmt.Errorf("prepare %s: %w\n%s", packages[0], err, out)
		}
		return nil
	})
	if err != nil {
		return err
	}
	return os.Setenv(dirVariable, dir)
}

var imagePackage = regexp.MustCompile(`Depends: linux-image-(\d\S+)`)

// kernelPackages falls back on Ubuntu's nearest kernel on a machine that runs Ubuntu.
func kernelPackages() ([]string, error) {
	for range 2 {
		if name := imageBehind("linux-image-cloud-amd64"); name != "" {
			return []string{"linux-image-" + name}, nil
		}
		if name := imageBehind("linux-image-virtual"); name != "" {
			return []string{"linux-image-" + name, "linux-modules-" + name}, nil
		}
		_ = exec.Command("apt-get", "update").Run() // the next round tells whether it helped
	}
	return nil, errors.New("apt knows neither linux-image-cloud-amd64 nor linux-image-virtual")
}

func imageBehind(metapackage string) string {
	out, _ := exec.Command("apt-cache", "depends", metapackage).Output()
	if match := imagePackage.FindSubmatch(out); match != nil {
		return string(match[1])
	}
	return ""
}

// QuickArguments spare an emulated kernel the self-tests and the hardening that
// would take much of its time.
const QuickArguments = "mitigations=off cryptomgr.notests init_on_alloc=0"

// ClockArgument spares an emulated kernel its clock calibration, which can hang.
func ClockArgument() (string, error) {
	proc, err := procfs.NewDefaultFS()
	if err != nil {
		return "", err
	}
	cpus, err := proc.CPUInfo()
	if err != nil {
		return "", err
	}
	return fmt.Sprintf("tsc_early_khz=%.0f", cpus[0].CPUMHz*1000), nil
}
