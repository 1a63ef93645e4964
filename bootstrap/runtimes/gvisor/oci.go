//go:build linux

package gvisor

import (
	"fmt"
	"path/filepath"

	"github.com/opencontainers/runtime-spec/specs-go"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/runtimes/machine"
)

// emptyDir stands in for the root directory that an OCI bundle must name.
const emptyDir = "root"

// describe returns the OCI configuration of a machine.
func describe(config machine.Config) specs.Spec {
	return specs.Spec{
		Version: "1.0.2",
		Root:    &specs.Root{Path: filepath.Join(config.Dir, emptyDir)},
		Annotations: map[string]string{
			"dev.gvisor.spec.rootfs.type":    "erofs",
			"dev.gvisor.spec.rootfs.source":  filepath.Join(config.ImageDir, "rootfs.erofs"),
			"dev.gvisor.spec.rootfs.overlay": overlay(config),
			"dev.gvisor.spec.rootfs.options": fmt.Sprintf("size=%d", config.Limits.DiskMiB<<20),
		},
		Process: &specs.Process{
			Args: []string{"/.sandfleet/init", "serve"},
			Cwd:  "/",
			Capabilities: &specs.LinuxCapabilities{
				Bounding:  machine.InitCapabilities,
				Effective: machine.InitCapabilities,
				Permitted: machine.InitCapabilities,
			},
			NoNewPrivileges: !config.AllowRoot,
		},
		Mounts: mounts(config),
		Linux: &specs.Linux{
			// runsc reads the guest's CPU count and memory size from the cgroup.
			CgroupsPath: config.CgroupsPath,
			Namespaces:  []specs.LinuxNamespace{{Type: specs.NetworkNamespace, Path: config.Netns}},
		},
	}
}

// overlay keeps the writable layer in an unlinked file in the machine's
// directory, so that it counts as disk and ends with the sandbox's kernel.
func overlay(config machine.Config) string { return "dir=" + config.Dir }

func mounts(config machine.Config) []specs.Mount {
	binds := config.Mounts
	if len(binds) == 0 {
		// runsc makes the overlay's file only if it has a host path to serve.
		binds = []machine.Mount{{Source: filepath.Join(config.Dir, emptyDir), Target: "/.sandfleet/mnt"}}
	}
	all := []specs.Mount{{Type: "tmpfs", Destination: "/dev/shm", Options: []string{"nosuid", "nodev", "mode=1777"}}}
	for _, bind := range binds {
		all = append(all, specs.Mount{
			Type:        "bind",
			Source:      bind.Source,
			Destination: bind.Target,
			Options:     []string{"rbind", "ro", "nosuid", "nodev", "rprivate"},
		})
	}
	return all
}
