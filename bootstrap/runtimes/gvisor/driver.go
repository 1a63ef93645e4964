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

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/host/layout"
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

// Clean implements machine.Driver. runsc keeps its other files in the machine's
// directory, and all but one of its mounts in namespaces that end with it.
func (Driver) Clean(config machine.Config) error {
	// The last release kept the state in the machine's directory.
	if err := errors.Join(containers.UnmountNullNetns(stateDir(config)), containers.UnmountNullNetns(filepath.Join(config.Dir, "state"))); err != nil {
		return err
	}
	return os.RemoveAll(stateDir(config))
}

const (
	sessionFile = "trace.json"
	// firstInitFlag passes the connection where an init of version 1 looks for it.
	firstInitFlag = "--pass-fd=3:3"
)

// stateDir is in memory, because runsc rewrites its state to freeze and to thaw
// a sandbox, and that must work when a snapshot has just filled the disk.
func stateDir(config machine.Config) string { return filepath.Join(layout.Run, "runsc-"+config.ID) }

func rootFlag(config machine.Config) string { return "--root=" + stateDir(config) }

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
