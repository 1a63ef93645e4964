//go:build linux

package firecracker

import (
	"context"
	"fmt"
	"math"
	"path/filepath"
	"runtime"
	"strings"
	"time"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/guest/wire"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/runtimes/machine"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/runtimes/scratch"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/spec"
)

// Names of files, the same in the jail as in the directory they come from.
const (
	firecrackerFile = "firecracker"
	jailerFile      = "jailer"
	kernelFile      = "kernel"
	initrdFile      = "initrd"
	imageFile       = "rootfs.ext4"
	scratchFile     = scratch.File
	mountsFile      = "mounts.ext4"
	stateFile       = "vmstate"
	memoryFile      = "memory"
	// outputDir is where Firecracker writes those two.
	outputDir   = "output"
	apiSocket   = "api.sock"
	vsockSocket = "vsock.sock"
)

const maxVCPUs = 32 // Firecracker's limit

// A design is everything that is decided about a microVM before it starts.
type design struct {
	machine.Config
	bundle      string
	bootTimeout time.Duration

	vcpus, guestMiB int64
	commandLine     string
	// boot holds the kernel and any initrd, or else a snapshot's state and memory.
	// drives holds vda, vdb and so on.
	boot, drives []file
}

// file is a host file that the microVM gets in its jail.
type file struct {
	source   string
	writable bool
}

func (f file) name() string { return filepath.Base(f.source) }

func newDesign(config machine.Config, installed spec.Firecracker, from machine.Snapshot) design {
	d := design{
		Config:      config,
		bundle:      config.Runtime.Outputs[dirOutput],
		bootTimeout: installed.BootTimeout,
		vcpus:       min(int64(math.Ceil(config.Limits.CPUs)), int64(runtime.NumCPU()), maxVCPUs),
		guestMiB:    guestMemory(config.Limits.MemoryMiB),
		commandLine: commandLine(config, installed.KernelArgs),
		drives: []file{
			{source: filepath.Join(config.ImageDir, imageFile)},
			{source: filepath.Join(config.Dir, scratchFile), writable: true},
		},
	}
	d.boot = []file{{source: filepath.Join(d.bundle, kernelFile)}}
	if _, ok := installed.Initrd[runtime.GOARCH]; ok || config.Runtime.Outputs[initrdOutput] != "" {
		d.boot = append(d.boot, file{source: filepath.Join(d.bundle, initrdFile)})
	}
	if from.Content == machine.Memory {
		d.boot = []file{{source: filepath.Join(from.Dir, stateFile)}, {source: filepath.Join(from.Dir, memoryFile)}}
	}
	if len(config.Mounts) > 0 {
		d.drives = append(d.drives, file{source: filepath.Join(config.Dir, mountsFile)})
	}
	return d
}

func (d design) withBootTimeout(ctx context.Context) (context.Context, context.CancelFunc) {
	return context.WithTimeoutCause(ctx, d.bootTimeout, fmt.Errorf("the guest did not start within the boot_timeout of %s", d.bootTimeout))
}

// guestMemory leaves room inside the limit for Firecracker, for the host's page
// tables and for disk writes on their way out. A guest that fills its memory
// then meets its own kernel's OOM killer, not the host's.
func guestMemory(limitMiB int64) int64 {
	return limitMiB - 24 - limitMiB/64
}

func commandLine(config machine.Config, extra string) string {
	args := []string{
		"console=ttyS0 quiet reboot=k panic=-1",
		// There is no keyboard or mouse, and probing for them takes half a second.
		"i8042.noaux i8042.nomux i8042.nopnp i8042.nokbd",
		// No device needs bounce buffers, which would take 64 MiB.
		"swiotlb=noforce",
		"root=/dev/vda ro rootfstype=ext4 init=" + wire.InitPath,
		fmt.Sprintf("sandfleet.port=%d sandfleet.scratch=/dev/vdb", wire.VsockPort),
	}
	if len(config.Mounts) > 0 {
		args = append(args, "sandfleet.mounts=/dev/vdc")
	}
	if link := config.Link; link != nil {
		args = append(args, fmt.Sprintf("sandfleet.mtu=%d", link.MTU))
		for _, address := range link.Addresses {
			args = append(args, "sandfleet.address="+address.String())
		}
		for _, gateway := range link.Gateways {
			args = append(args, "sandfleet.gateway="+gateway.String())
		}
	}
	return strings.TrimSpace(strings.Join(append(args, extra), " "))
}
