//go:build linux

package containers

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"

	"github.com/opencontainers/runtime-spec/specs-go"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/host/netns"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/egress"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/egress/credential"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/host/layout"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/host/store"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/runtimes/containers/config"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/spec"
)

var (
	containerID = regexp.MustCompile(`^\w[\w.-]*$`)
	randomID    = regexp.MustCompile(`^[0-9a-f]{64}$`)
)

// A container is what we remember from an engine's create until its delete. It
// keeps the settings that it was created with, and so its release of runsc.
type container struct {
	settings
	Launcher string      `json:"launcher"`
	Engine   spec.Engine `json:"engine"`
	ID       string      `json:"id"`
	// Root is runsc's state directory, which the engine chooses.
	Root string `json:"root"`
	// SystemdCgroup says that its cgroup is a systemd scope.
	SystemdCgroup bool `json:"systemd_cgroup,omitempty"`
	// Routed says that the namespace which the engine offered had a way out.
	Routed bool `json:"routed,omitempty"`
	// Trusts says that it mounts the certificates of its policy's requests.
	Trusts bool `json:"trusts,omitempty"`
	// Pod is set for the first container of one of containerd's pods, and InPod for the others.
	Pod   *pod `json:"pod,omitempty"`
	InPod bool `json:"in_pod,omitempty"`
}

func (c container) key() string { return string(c.Engine) + "-" + c.ID }

// attachment is the container's name in the egress log: its engine, and its ID
// as `docker ps` shortens it. An ID that someone chose stays whole, since
// those often differ only at the end.
func (c container) attachment() string {
	if c.Pod != nil {
		return c.Pod.attachment(c.ID)
	}
	if randomID.MatchString(c.ID) {
		return fmt.Sprintf("%s-%.12s", c.Engine, c.ID)
	}
	return c.key()
}

func (c container) path(name string) string { return filepath.Join(layout.Containers, c.key(), name) }

func (c container) runsc() string { return filepath.Join(c.Bundle, "runsc") }

// command runs runsc on the container for our own purposes.
func (c container) command(ctx context.Context, args ...string) *exec.Cmd {
	return exec.CommandContext(ctx, c.runsc(), append([]string{"--root=" + c.Root}, args...)...)
}

func (c container) state(ctx context.Context) (state specs.State, err error) {
	said, err := c.command(ctx, "state", c.ID).Output()
	if err == nil {
		err = json.Unmarshal(said, &state)
	}
	return state, err
}

// mayRun is false only if runsc says that the container has ended, or does not know it.
func (c container) mayRun(ctx context.Context) bool {
	state, err := c.state(ctx)
	if refused, ok := errors.AsType[*exec.ExitError](err); ok && bytes.Contains(refused.Stderr, []byte("does not exist")) {
		return false
	}
	return state.Status != specs.StateStopped
}

func (c container) save() error {
	if err := store.WriteJSON(c.path("container.json"), c, 0o600); err != nil {
		return err
	}
	return store.Hold(c.key(), c.Bundle)
}

func (c container) forget(ctx context.Context) error {
	if c.Policy != "" {
		if err := errors.Join(egress.Detach(ctx, c.attachment()), credential.Forget(c.attachment()), netns.Delete(c.path("netns"))); err != nil {
			return err
		}
	}
	return errors.Join(store.Unhold(c.key()), os.RemoveAll(c.path("")), c.tidyRoot())
}

// destroy ends a container without asking its engine.
func (c container) destroy(ctx context.Context) error {
	_ = c.command(ctx, "delete", "--force", c.ID).Run() // fails if runsc no longer knows it
	return c.forget(ctx)
}

func findContainer(engine spec.Engine, id string) (container, bool) {
	if !containerID.MatchString(id) {
		return container{}, false
	}
	return readContainer(container{Engine: engine, ID: id}.path(""))
}

func readContainer(dir string) (c container, found bool) {
	err := store.ReadJSON(filepath.Join(dir, "container.json"), &c)
	return c, err == nil
}

func containers() []container {
	var all []container
	dirs, _ := filepath.Glob(filepath.Join(layout.Containers, "*"))
	for _, dir := range dirs {
		if c, found := readContainer(dir); found {
			all = append(all, c)
		}
	}
	return all
}

// StopAll kills the containers that engines run on our runtimes, and gives the
// engines time to clear up after them. It is for a host that leaves its pool:
// once the agent is gone, an engine could not end them any more. It touches
// nothing while one of the runtimes is an engine's default.
func StopAll(ctx context.Context) error {
	registered := launchers()
	for _, l := range registered {
		if e, known := (Runtime{Name: l.runtime}).engines()[l.engine]; known {
			if _, _, err := e.file().without(l.program()); errors.Is(err, config.ErrDefault) {
				return spec.Fail(fmt.Sprintf("unregister from %s", l.engine), err, "")
			}
		}
	}
	var problems []error
	for _, l := range registered {
		problems = append(problems, store.Remove(l.path(settingsName))) // or a restart policy would bring them back
	}
	// An engine that is down or has lost track of one is not waited for longer.
	_ = eventually(ctx, func() error {
		var waiting error
		for _, c := range containers() {
			if c.command(ctx, "state", c.ID).Run() == nil {
				_ = c.command(ctx, "kill", "--all", c.ID, "KILL").Run()
				waiting = errors.New("containers remain")
			}
		}
		return waiting
	})
	for _, c := range containers() {
		problems = append(problems, c.destroy(ctx))
	}
	return errors.Join(problems...)
}
