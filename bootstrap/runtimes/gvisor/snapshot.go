//go:build linux

package gvisor

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/runtimes/machine"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/spec"
)

// filesDir holds the writable layer within a snapshot of either content.
const filesDir = "files"

const upgradeRemedy = "Upgrade sandfleet_gvisor_runtime to a release of December 2026 or later."

// CanSave implements machine.Snapshotter.
func (Driver) CanSave(ctx context.Context, runtime spec.Record, content machine.Content) error {
	return featuresOf(ctx, runtime).canSave(content)
}

func (f features) canSave(content machine.Content) error {
	switch {
	case content == machine.Memory && !f.has(featureRestore):
		return spec.Fail("", errors.New("this release of gVisor cannot restore a sandbox's memory, which pause, fork and snapshots need"), upgradeRemedy)
	case content == machine.Files && !f.has(featureFiles):
		return spec.Fail("", errors.New("this release of gVisor cannot save a sandbox's files faithfully, which setup, export and snapshots of files need"), upgradeRemedy)
	}
	return nil
}

// Restore implements machine.Snapshotter.
func (Driver) Restore(_ context.Context, config machine.Config, from machine.Snapshot) (machine.Machine, error) {
	if err := from.Fits(config); err != nil {
		return nil, err
	}
	files := "--fs-restore-image-path=" + filepath.Join(from.Dir, filesDir)
	if from.Content == machine.Files {
		return launch(config, "run", files)
	}
	// runsc would insist on the old machine's directory and on the very same OCI
	// configuration, which a later agent may write otherwise. Fits has compared
	// what matters. Pages load in the background, from files that runsc holds open.
	command := []string{"--" + featureRestore + "=ignore", "restore", "--background", "--image-path=" + from.Dir}
	if hasFiles(from) {
		command = append(command, files)
	}
	return launch(config, command...)
}

func hasFiles(snapshot machine.Snapshot) bool {
	_, err := os.Stat(filepath.Join(snapshot.Dir, filesDir))
	return err == nil
}

// Export implements machine.Snapshotter.
func (d Driver) Export(ctx context.Context, config machine.Config, from machine.Snapshot, layer io.Writer) error {
	if !hasFiles(from) && from.Content == machine.Memory {
		return spec.Fail("", errors.New("this release of gVisor cannot take the files out of a snapshot with memory"), "Export a snapshot of files only.")
	}
	return machine.Export(ctx, d, config, from, layer)
}

// Save implements machine.Saver. It always has runsc leave the sandbox running,
// since runsc would otherwise end it even if the checkpoint failed.
func (p *process) Save(ctx context.Context, dir string, content machine.Content) error {
	supported := featuresOf(ctx, p.config.Runtime)
	if err := supported.canSave(content); err != nil {
		return err
	}
	// Even a call that is cut short may have frozen it, so this one runs to its end.
	if err := p.control(context.WithoutCancel(ctx), "pause"); err != nil {
		return err
	}
	p.frozen = true
	args := []string{"fscheckpoint", "--leave-running", "--image-path=" + filepath.Join(dir, filesDir)}
	if content == machine.Memory {
		args = []string{"checkpoint", "--leave-running", "--image-path=" + dir, "--compression=none", "--exclude-committed-zero-pages"}
		if supported.has(featureSplit) {
			args = append(args, "--fs-checkpoint-paths="+filesDir+"/=/")
		}
	}
	if err := p.control(ctx, args...); err != nil {
		return err
	}
	return machine.WriteSnapshot(dir, p.config, content)
}

// Thaw implements machine.Saver.
func (p *process) Thaw(ctx context.Context) error {
	if !p.frozen {
		return nil
	}
	p.frozen = false
	return p.control(ctx, "resume")
}

// control runs a command of runsc on the sandbox. It runs outside the machine's
// cgroup, where a guest that has filled its memory would leave it none.
func (p *process) control(ctx context.Context, args ...string) error {
	cmd := exec.CommandContext(ctx, filepath.Join(p.config.Runtime.Outputs[outputDir], runsc), rootFlag(p.config))
	cmd.Args = append(append(cmd.Args, args...), p.config.ID)
	cmd.Env, cmd.Dir = []string{}, "/"
	if said, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("runsc %s: %w: %s", args[0], errors.Join(context.Cause(ctx), err), spec.Printable(string(said)))
	}
	return nil
}
