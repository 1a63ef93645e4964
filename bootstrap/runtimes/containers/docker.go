//go:build linux

package containers

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/runtimes/containers/config"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/spec"
)

const (
	dockerService = service("docker.service")
	dockerSocket  = "/run/docker.sock"
)

// docker is reloaded, never restarted, and is left alone while it is stopped.
type docker struct{}

func (docker) file() configFile { return configFile{"/etc/docker/daemon.json", config.Docker{}} }

func (docker) check(ctx context.Context, _ config.Entry, _ spec.Registration) error {
	_, err := dockerService.state(ctx)
	return err
}

func (d docker) load(ctx context.Context, entry config.Entry, edited bool) error {
	if state, err := dockerService.state(ctx); err != nil || state != "active" {
		return err
	}
	offered := func() error {
		name, err := d.nameOf(ctx, entry.Program)
		if err == nil && name != entry.Name {
			err = fmt.Errorf("it does not offer %q, so it has refused %s or reads another file", entry.Name, d.file().path)
		}
		return err
	}
	if !edited && offered() == nil {
		return nil
	}
	return d.reload(ctx, offered)
}

func (d docker) unload(ctx context.Context, program string, edited []byte) error {
	if state, _ := dockerService.state(ctx); state != "active" {
		return d.file().write(edited)
	}
	explicit, err := config.Docker{}.WithRuntimes(edited)
	if err == nil {
		err = d.file().write(explicit)
	}
	if err == nil {
		err = d.reload(ctx, func() error {
			name, err := d.nameOf(ctx, program)
			if name != "" {
				err = fmt.Errorf("it still offers %q", name)
			}
			return err
		})
	}
	return errors.Join(err, d.file().write(edited))
}

// reload waits for the effect, since Docker is only sent a signal.
func (docker) reload(ctx context.Context, done func() error) error {
	if err := dockerService.reload(ctx); err != nil {
		return err
	}
	return dockerService.failure("reload", eventually(ctx, done))
}

// nameOf returns the name under which the running Docker offers a program.
func (d docker) nameOf(ctx context.Context, program string) (string, error) {
	body, err := d.ask(ctx, http.MethodGet, "/info", nil)
	if err != nil {
		return "", err
	}
	var info struct {
		Runtimes map[string]struct{ Path string }
	}
	if err := json.Unmarshal(body, &info); err != nil {
		return "", fmt.Errorf("read Docker's answer: %w", err)
	}
	for name, runtime := range info.Runtimes {
		if runtime.Path == program {
			return name, nil
		}
	}
	return "", nil
}
