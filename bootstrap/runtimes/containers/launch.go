//go:build linux

package containers

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"syscall"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/spec"
)

// inertCommands start no sandbox, so they cannot get round an egress policy.
// Commands that runsc may gain later are refused until they are listed.
var inertCommands = []string{
	"", "checkpoint", "delete", "events", "features", "kill", "list", "pause", "ps", "resume", "state", "update", "wait",
}

// Launch stands in for runsc when an engine calls the named runtime. It
// replaces the process with runsc, except to delete a container.
func Launch(ctx context.Context, engine spec.Engine, runtime string, args []string) error {
	c := parseCall(args)
	err := launcher{runtime, engine}.launch(ctx, c)
	if _, fromRunsc := errors.AsType[*exec.ExitError](err); err != nil && !fromRunsc {
		c.logError(err)
	}
	return err
}

func (l launcher) launch(ctx context.Context, call call) error {
	c, err := l.containerOf(ctx, call)
	switch known := c.ID != ""; {
	case err != nil:
	case call.command == "delete" && known:
		cmd := exec.CommandContext(ctx, c.runsc(), call.arguments(c.flags()...)...)
		cmd.Stdout, cmd.Stderr = os.Stdout, os.Stderr
		if err := cmd.Run(); err != nil {
			return err
		}
		return c.forget(ctx)
	case call.command == "exec":
		err = c.trustInExec(call)
	case c.Policy == "" || call.command == "create" || slices.Contains(inertCommands, call.command):
	case call.command == "start" && (c.Pod != nil || c.InPod): // its network was made at create
	case call.command == "start" && known:
		if err = c.connect(ctx); err != nil {
			// Docker would leave the sandbox waiting for ever.
			err = errors.Join(err, c.destroy(ctx))
		}
	default:
		err = fmt.Errorf("%q could start a container outside egress policy %q", call.command, c.Policy)
	}
	if err != nil {
		return err
	}
	return syscall.Exec(c.runsc(), append([]string{c.runsc()}, call.arguments(c.flags()...)...), os.Environ())
}

// containerOf returns the container that a call creates or names. For a call
// that names none it has no ID, and the launcher's present settings.
func (l launcher) containerOf(ctx context.Context, call call) (container, error) {
	if call.command == "create" {
		return l.create(ctx, call)
	}
	for _, arg := range call.rest {
		if c, found := findContainer(l.engine, arg); found {
			return c, nil
		}
	}
	s, err := l.settings()
	return container{settings: s}, err
}

func (l launcher) create(ctx context.Context, call call) (container, error) {
	if os.Geteuid() != 0 {
		return container{}, errors.New("this runtime serves root's containers only, not a rootless engine")
	}
	if len(call.rest) == 0 || !containerID.MatchString(call.rest[len(call.rest)-1]) {
		return container{}, errors.New("create takes a container's ID as its last argument")
	}
	s, err := l.settings()
	if err != nil {
		return container{}, err
	}
	c := container{settings: s, Launcher: l.id(), Engine: l.engine, ID: call.rest[len(call.rest)-1], Root: flagValue(call.globals, "root")}
	oci, err := readOCIConfig(flagValue(call.rest, "bundle", "b"))
	if err != nil {
		return c, err
	}
	c.SystemdCgroup = oci.systemdCgroup()
	if role := oci.Annotations[typeAnnotation]; l.engine == spec.Containerd && role == "sandbox" {
		c.Pod = &pod{Namespace: oci.Annotations[namespaceAnnotation], Name: oci.Annotations[nameAnnotation]}
	} else {
		c.InPod = l.engine == spec.Containerd && role == "container"
	}
	if first, found := findContainer(l.engine, oci.pod()); found {
		// It joins a running sandbox, which only its own release can talk to.
		c.Bundle, c.Platform = first.Bundle, first.Platform
	} else if err := l.linkSidecars(c.Bundle); err != nil {
		return c, err
	}
	if err := c.removeStaleOverlay(oci); err != nil {
		return c, err
	}
	if err := c.applyPolicy(ctx, l, oci); err != nil {
		return c, err
	}
	if oci.dropSELinuxLabel() || c.Policy != "" {
		if err := oci.write(); err != nil {
			return c, err
		}
	}
	return c, c.save()
}

// applyPolicy edits the configuration of a container that is about to be created.
func (c *container) applyPolicy(ctx context.Context, l launcher, oci *ociConfig) error {
	switch {
	case c.InPod:
		return c.joinPod(oci)
	case c.Policy == "":
		return nil
	case c.Pod != nil:
		if err := c.filterPod(ctx, l, oci); err != nil {
			return errors.Join(err, c.forget(ctx))
		}
		return nil
	}
	if err := c.isolate(oci); err != nil {
		return err
	}
	return c.trust(oci)
}

func (c container) flags() []string {
	flags := []string{"--platform=" + c.Platform}
	if c.SystemdCgroup {
		flags = append(flags, "--systemd-cgroup")
	}
	if c.Policy != "" {
		flags = append(flags, "--network=sandbox", "--net-raw=false", "--host-uds=none", "--allow-flag-override=false")
	}
	return flags
}
