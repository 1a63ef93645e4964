//go:build linux

package containers

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"time"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/host/layout"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/runtimes/containers/config"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/spec"
)

const (
	// trialName is what an engine calls the trial container, and its image or
	// namespace. It is fixed, so that a proof clears up after an interrupted one.
	trialName = "sandfleet-proof"
	// trialProgram is where the trial container sees the agent.
	trialProgram = "/sandfleet"
	trialTimeout = 3 * time.Minute
)

var errStopped = errors.New("the engine is stopped")

// A trial is the container that proves a registration. It needs no image and no
// network: its root is empty, and its program is the agent, which just exits.
type trial struct {
	entry config.Entry
	// bundle is the release of gVisor that is being proved.
	bundle string
	// root is an empty directory, and agent the file to mount at trialProgram.
	root, agent string
	// filtered says that the runtime has an egress policy.
	filtered bool
}

func (trial) command() []string { return []string{trialProgram, "agent", "runsc", "trial"} }

// prove runs a trial container through an engine.
func (r Runtime) prove(ctx context.Context, l launcher, e engine, entry config.Entry) error {
	ctx, cancel := context.WithTimeoutCause(ctx, trialTimeout, fmt.Errorf("it did not end within %s", trialTimeout))
	defer cancel()
	agent, agentErr := filepath.EvalSymlinks(layout.Agent)
	data, dataErr := filepath.EvalSymlinks(layout.Data) // runsc refuses a root behind a symbolic link
	if err := errors.Join(agentErr, dataErr); err != nil {
		return err
	}
	t := trial{entry: entry, bundle: r.Bundle, root: filepath.Join(data, filepath.Base(layout.EngineFiles), trialName), agent: agent}
	t.filtered = r.Engines[l.engine].Policy != ""
	if err := os.MkdirAll(t.root, 0o755); err != nil {
		return err
	}
	defer os.RemoveAll(t.root)
	if err := e.run(ctx, t); errors.Is(err, errStopped) && r.Engines[l.engine].RequireRunning {
		return spec.Fail("run a trial container", fmt.Errorf("%s is stopped", l.engine), "Start it, then apply again.")
	} else if errors.Is(err, errStopped) {
		r.Warn(fmt.Sprintf("%s is stopped on a host, so no container has been tried on gVisor there.", l.engine))
	} else if err != nil {
		return spec.Fail("run a trial container", err, "Check that the engine runs other containers on this host, and that no security policy forbids runsc.")
	}
	return nil
}

// output runs a program. Its error quotes what the program said.
func output(ctx context.Context, program string, args ...string) (string, error) {
	cmd := exec.CommandContext(ctx, program, args...)
	cmd.WaitDelay = time.Second // a container that is left over holds the pipe
	data, err := cmd.CombinedOutput()
	said := spec.Printable(string(data))
	switch {
	case ctx.Err() != nil:
		return "", context.Cause(ctx)
	case err != nil && !errors.Is(err, exec.ErrWaitDelay):
		return "", fmt.Errorf("%s: %w: %s", filepath.Base(program), err, said)
	}
	return said, nil
}

// cleanupContext outlasts a proof that was cancelled, for removing its container.
func cleanupContext(ctx context.Context) (context.Context, context.CancelFunc) {
	return context.WithTimeout(context.WithoutCancel(ctx), settleTimeout)
}
