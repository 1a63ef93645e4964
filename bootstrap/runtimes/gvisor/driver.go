//go:build linux

// Package gvisor installs gVisor on a host, and boots sandboxes with it.
package gvisor

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/runtimes/containers"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/runtimes/gvisor/trace"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/runtimes/machine"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/spec"
)

// Driver boots machines with runsc.
type Driver struct{}

// Boot implements machine.Driver.
func (Driver) Boot(_ context.Context, config machine.Config) (machine.Machine, error) {
	if config.HasFirstInit() {
		return launch(config, "run", firstInitFlag)
	}
	return launch(config, "run")
}

// launch starts runsc with a command that runs a sandbox, and that command's flags.
func launch(config machine.Config, command ...string) (machine.Machine, error) {
	settings, err := spec.Decode[spec.GVisor](config.Runtime)
	if err != nil {
		return nil, err
	}
	endpoint := filepath.Join(config.Dir, "trace.sock")
	if err := writeConfigs(config, endpoint); err != nil {
		return nil, fmt.Errorf("describe the sandbox to runsc: %w", err)
	}
	if err := mountState(config); err != nil {
		return nil, fmt.Errorf("make runsc's state directory: %w", err)
	}
	sink, err := trace.Listen(endpoint, config.Evidence)
	if err != nil {
		return nil, err
	}
	mounts, program := mountsFor(config)
	cmd := exec.Command(program, slices.Concat(globalFlags(config, settings.Platform), command, []string{"--bundle=" + config.Dir, config.ID})...)
	m, err := start(cmd, config, mounts, sink)
	if err != nil {
		sink.Close()
		return nil, fmt.Errorf("start gVisor: %w", err)
	}
	return m, nil
}

// Clean implements machine.Driver. runsc keeps its files in the machine's
// directory, and all mounts outside its state in namespaces that end with it.
func (Driver) Clean(config machine.Config) error {
	state := filepath.Join(config.Dir, stateDir)
	// A sandbox of an earlier agent has its state on the disk, with a mount inside.
	if err := unix.Unmount(state, unix.MNT_DETACH); errors.Is(err, unix.EINVAL) || errors.Is(err, unix.ENOENT) {
		return containers.UnmountNullNetns(state)
	} else if err != nil {
		return fmt.Errorf("unmount %s: %w", state, err)
	}
	return nil
}

// mountState keeps runsc's state in memory. runsc rewrites it to freeze and to thaw
// a sandbox, which must work when a snapshot has just filled the disk.
func mountState(config machine.Config) error {
	state := filepath.Join(config.Dir, stateDir)
	if err := os.Mkdir(state, 0o700); err != nil {
		return err
	}
	return unix.Mount("tmpfs", state, "tmpfs", unix.MS_NOSUID|unix.MS_NODEV|unix.MS_NOEXEC, "mode=0711,size=16m")
}

const (
	sessionFile = "trace.json"
	stateDir    = "state"
	// firstInitFlag passes the connection where an init of version 1 looks for it.
	firstInitFlag = "--pass-fd=3:3"
)

func rootFlag(config machine.Config) string { return "--root=" + filepath.Join(config.Dir, stateDir) }

// writeConfigs writes the OCI configuration and that of the trace.
func writeConfigs(config machine.Config, endpoint string) (err error) {
	// runsc refuses to mount on a path that leads through a symbolic link.
	if config.Dir, err = filepath.EvalSymlinks(config.Dir); err != nil {
		return err
	}
	description, err := json.Marshal(describe(config))
	if err != nil {
		return err
	}
	session, err := trace.Session(endpoint, config.Evidence != nil)
	if err != nil {
		return err
	}
	return errors.Join(
		os.Mkdir(filepath.Join(config.Dir, emptyDir), 0o755),
		os.WriteFile(filepath.Join(config.Dir, "config.json"), description, 0o600),
		os.WriteFile(filepath.Join(config.Dir, sessionFile), session, 0o600),
	)
}

// globalFlags spells out every flag that isolation rests on, so that a new
// default upstream cannot weaken it.
func globalFlags(config machine.Config, platform string) []string {
	network := "none"
	if config.Link != nil {
		network = "sandbox"
	}
	flags := []string{
		rootFlag(config),
		"--platform=" + platform,
		"--network=" + network,
		"--net-raw=false",
		"--host-uds=none",
		"--host-fifo=none",
		// The sandbox's kernel then runs as nobody, and can open no host file.
		// That costs nothing for the image, which it maps whole.
		"--directfs=false",
		"--overlay2=root:" + overlay(config),
		"--pod-init-config=" + filepath.Join(config.Dir, sessionFile),
		"--panic-log=/dev/stderr",
	}
	if config.AllowRoot {
		flags = append(flags, "--allow-suid") // an error to releases before September 2025
	}
	if recordedFeatures(config.Runtime).has(featureExactTimes) {
		flags = append(flags, "--"+featureExactTimes+"=nanoseconds")
	}
	return flags
}
