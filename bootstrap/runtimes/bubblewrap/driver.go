//go:build linux

// Package bubblewrap runs sandboxes on the host's own kernel, behind four
// layers: bubblewrap's namespaces, a range of user IDs for each sandbox, a
// seccomp allow-list, and Landlock.
//
// The driver prepares the root filesystem as root, and starts bwrap as the
// sandbox's first user ID, which has no rights on the host. The guest init adds
// Landlock, and checks every layer before it runs anything.
package bubblewrap

import (
	"context"
	"errors"
	"path"
	"strconv"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/guest/system"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/guest/wire"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/runtimes/machine"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/runtimes/scratch"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/spec"
)

// Driver boots machines with bwrap.
type Driver struct{}

// Boot implements machine.Driver.
func (Driver) Boot(_ context.Context, config machine.Config) (machine.Machine, error) {
	if err := scratch.Create(config.Dir, config.Limits.DiskMiB<<20); err != nil {
		return nil, err
	}
	return launch(config)
}

// launch starts a machine on the scratch disk in its directory.
func launch(config machine.Config) (machine.Machine, error) {
	settings, err := spec.Decode[spec.Bubblewrap](config.Runtime)
	if err != nil {
		return nil, err
	}
	if config.HasFirstInit() {
		return nil, spec.Fail("", errors.New("the image's init is too old to confine commands"), "Apply again, to rebuild the image.")
	}
	return start(config, settings)
}

// The descriptors that bwrap gets after those of the init.
const (
	// bwrap reads further arguments until this one is closed, and so waits for its mounts.
	gateDescriptor = wire.MemoryEventsDescriptor + 1 + iota
	filterDescriptor
)

// arguments builds the sandbox from what is on the stage.
func arguments(settings spec.Bubblewrap) []string {
	const processors = "/sys/devices/system/cpu"
	own := path.Dir(wire.InitPath)
	args := []string{
		"--args", strconv.Itoa(gateDescriptor), "--seccomp", strconv.Itoa(filterDescriptor),
		"--unshare-pid", "--unshare-ipc", "--unshare-uts", "--unshare-cgroup",
		"--as-pid-1", "--die-with-parent", "--new-session", "--cap-drop", "ALL",
	}
	for _, capability := range machine.InitCapabilities {
		args = append(args, "--cap-add", capability)
	}
	if settings.SELinux != nil {
		args = append(args, "--file-label", settings.SELinux.File)
	}
	return append(args,
		"--bind", staged(rootDir), "/", "--proc", "/proc", "--dev", "/dev", "--bind", staged(memoryDir), "/dev/shm",
		// Of /sys, programs get only what tells them the number of processors.
		"--tmpfs", "/sys", "--dir", path.Dir(processors), "--ro-bind", processors, processors, "--remount-ro", "/sys",
		// The init comes from the image itself, so that no snapshot's files can replace it.
		"--tmpfs", own,
		"--ro-bind", staged(imageDir, wire.InitPath), wire.InitPath,
		"--ro-bind", staged(imageDir, own, spec.ImageConfigFile), path.Join(own, spec.ImageConfigFile),
		"--bind", staged(sharesDir), system.StagingDir,
		"--", wire.InitPath, "serve")
}
