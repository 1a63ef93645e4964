//go:build linux

package containers

import (
	"context"
	"errors"
	"fmt"
	"os/exec"
	"path/filepath"
	"strings"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/runtimes/containers/config"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/spec"
)

const podmanConfig = "/etc/containers/containers.conf"

// podman has no daemon, and reads a drop-in file for each runtime.
type podman struct{ runtime string }

func (p podman) file() configFile {
	return configFile{podmanConfig + ".d/sandfleet-" + p.runtime + ".conf", config.Podman{}}
}

func (p podman) check(_ context.Context, entry config.Entry, _ spec.Registration) error {
	if _, err := exec.LookPath("podman"); err != nil {
		return notInstalled("podman")
	}
	dropIns, _ := filepath.Glob(podmanConfig + ".d/*.conf")
	for _, path := range append(dropIns, podmanConfig) {
		if path == p.file().path {
			continue
		}
		data, err := readOptional(path)
		if err == nil {
			err = config.Podman{}.Check(data, entry.Name)
		}
		if err != nil {
			return refusal(path, err)
		}
	}
	return nil
}

func (podman) load(ctx context.Context, entry config.Entry, _ bool) error {
	said, err := output(ctx, "podman", "--runtime="+entry.Name, "info", "--format={{.Host.OCIRuntime.Path}}")
	if err == nil && !strings.Contains(said, entry.Program) {
		err = errors.New("it would run " + said)
	}
	if err != nil {
		return spec.Fail("ask podman", fmt.Errorf("it does not offer %q: %w", entry.Name, err), "Check that `podman info` works for root.")
	}
	return nil
}

func (p podman) unload(_ context.Context, _ string, edited []byte) error {
	return p.file().write(edited)
}

func (podman) run(ctx context.Context, t trial) error {
	defer func() {
		ctx, cancel := cleanupContext(ctx)
		defer cancel()
		_, _ = output(ctx, "podman", "rm", "--force", "--time=0", trialName) // fails if there is none
	}()
	_, err := output(ctx, "podman", append([]string{
		"--runtime=" + t.entry.Name, "run", "--replace", "--name=" + trialName, "--network=none",
		"--volume=" + t.agent + ":" + trialProgram + ":ro", "--rootfs", t.root,
	}, t.command()...)...)
	return err
}
