//go:build linux

package containers

import (
	"bytes"
	"context"
	"fmt"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/runtimes/containers/config"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/spec"
)

// containerd reads its configuration only when it starts. Its containers
// outlive a restart, because their shims are processes of their own.
type containerd struct {
	// service runs containerd: on k3s and RKE2, as a child.
	service service
	socket  string
	config  configFile
}

func (c containerd) file() configFile { return c.config }

func (c containerd) check(ctx context.Context, _ config.Entry, wanted spec.Registration) error {
	if _, err := c.service.state(ctx); err != nil || !wanted.RequireRunning {
		return err
	}
	return c.checkKubelets(ctx)
}

func (c containerd) load(ctx context.Context, entry config.Entry, edited bool) error {
	if state, err := c.service.state(ctx); err != nil || state == "inactive" {
		return err
	}
	offered := func() error { return c.offers(ctx, entry) }
	if !edited && offered() == nil {
		return nil
	}
	if err := c.service.restart(ctx); err != nil {
		return err
	}
	return c.service.failure("restart", eventually(ctx, offered))
}

func (c containerd) unload(ctx context.Context, _ string, edited []byte) error {
	if err := c.file().write(edited); err != nil {
		return err
	}
	if state, _ := c.service.state(ctx); state == "" || state == "inactive" {
		return nil
	}
	return c.service.restart(ctx)
}

// offers looks for the entry in the configuration that CRI says it runs with,
// which a verbose status holds as JSON.
func (c containerd) offers(ctx context.Context, entry config.Entry) error {
	const verbose = 1
	status, err := c.call(ctx, "runtime.v1.RuntimeService/Status", message{}.number(verbose, 1))
	if err != nil {
		return err
	}
	if !bytes.Contains(status, fmt.Appendf(nil, "%q:", entry.Name)) || !bytes.Contains(status, []byte(entry.Program)) {
		return fmt.Errorf("CRI does not offer %q: its plugin has failed, or another file overrides %s", entry.Name, c.file().path)
	}
	return nil
}
