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

	"golang.org/x/sys/unix"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/runtimes/gvisor/trace"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/runtimes/machine"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/spec"
)

// Driver boots machines with runsc.
type Driver struct{}

// Boot implements machine.Driver.
func (Driver) Boot(_ context.Context, config machine.Config) (machine.Machine, error) {
	settings, err := spec.Decode[spec.GVisor](config.Runtime)
	if err != nil {
		return nil, err
	}
	endpoint := filepath.Join(config.Dir, "trace.sock")
	if err := writeBundle(config, endpoint); err != nil {
		return nil, fmt.Errorf("describe the sandbox to runsc: %w", err)
	}
	sink, err := trace.Listen(endpoint, config.Evidence)
	if err != nil {
		return nil, err
	}
	cmd := exec.Command(filepath.Join(config.Runtime.Outputs[outputDir], runsc), arguments(config, settings.Platform)...)
	m, err := start(cmd, config.Start, sink)
	if err != nil {
		sink.Close()
		return nil, fmt.Errorf("start runsc: %w", err)
	}
	return m, nil
}

// Clean implements machine.Driver. runsc keeps its files in the machine's
// directory, and all but one of its mounts in namespaces that end with it.
func (Driver) Clean(config machine.Config) error {
	pin := filepath.Join(config.Dir, stateDir, goferNetns)
	err := unix.Unmount(pin, unix.MNT_DETACH|unix.UMOUNT_NOFOLLOW)
	if err != nil && !errors.Is(err, unix.ENOENT) && !errors.Is(err, unix.EINVAL) {
		return fmt.Errorf("unmount %s: %w", pin, err)
	}
	return nil
}

const (
	sessionFile = "trace.json"
	stateDir    = "state"
	// goferNetns is where releases since August 2026 mount the file server's
	// network namespace and leave it, for later sandboxes to share. The flag
	// that turns this off is an error to older releases.
	goferNetns = "null-netns"
	// firstInitFlag passes the connection where an init of version 1 looks for it.
	firstInitFlag = "--pass-fd=3:3"
)

func writeBundle(config machine.Config, endpoint string) error {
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

// arguments spells out every flag that isolation rests on, so that a new
// default upstream cannot weaken it.
func arguments(config machine.Config, platform string) []string {
	network := "none"
	if config.Link != nil {
		network = "sandbox"
	}
	flags := []string{
		"--root=" + filepath.Join(config.Dir, stateDir),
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
	flags = append(flags, "run", "--bundle="+config.Dir)
	if config.HasFirstInit() {
		flags = append(flags, firstInitFlag)
	}
	return append(flags, config.ID)
}
