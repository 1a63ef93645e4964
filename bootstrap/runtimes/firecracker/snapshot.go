//go:build linux

package firecracker

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/runtimes/machine"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/runtimes/scratch"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/spec"
)

// CanSave implements machine.Snapshotter.
func (Driver) CanSave(ctx context.Context, runtime spec.Record, content machine.Content) error {
	if content == machine.Files {
		return nil
	}
	said, err := exec.CommandContext(ctx, filepath.Join(runtime.Outputs[dirOutput], firecrackerFile), "--version").Output()
	if err != nil {
		return fmt.Errorf("ask Firecracker for its version: %w", err)
	}
	if strings.HasPrefix(string(said), "Firecracker v1.0.") {
		return spec.Fail("", errors.New("restoring a snapshot needs Firecracker 1.1 or later"), "Upgrade sandfleet_firecracker_runtime.")
	}
	return nil
}

// Restore implements machine.Snapshotter.
func (Driver) Restore(ctx context.Context, config machine.Config, from machine.Snapshot) (machine.Machine, error) {
	if err := from.Fits(config); err != nil {
		return nil, err
	}
	return launch(ctx, config, from)
}

// Export implements machine.Snapshotter.
func (d Driver) Export(ctx context.Context, config machine.Config, from machine.Snapshot, layer io.Writer) error {
	return machine.Export(ctx, d, config, from, layer)
}

// Save implements machine.Saver.
func (vm *microVM) Save(ctx context.Context, dir string, content machine.Content) error {
	vm.saved = content
	own := vm.design.Dir
	var err error
	if content == machine.Memory {
		err = vm.saveMemory(ctx, dir)
	} else {
		err = vm.stopProcess()
	}
	if err == nil {
		err = scratch.Copy(ctx, own, dir)
	}
	if err == nil && content == machine.Memory && len(vm.design.Mounts) > 0 {
		// The guest's memory holds parts of this very disk. Nothing ever writes to it.
		err = os.Link(filepath.Join(own, mountsFile), filepath.Join(dir, mountsFile))
	}
	if err != nil {
		return err
	}
	return machine.WriteSnapshot(dir, vm.design.Config, content)
}

// saveMemory lends Firecracker two files in a directory that it cannot otherwise
// write to, and then moves them out of its jail.
func (vm *microVM) saveMemory(ctx context.Context, dir string) error {
	names := []string{stateFile, memoryFile}
	lent := func(name string) string { return filepath.Join(vm.design.Dir, outputDir, name) }
	for _, name := range names {
		defer os.Remove(lent(name))
		if err := errors.Join(os.WriteFile(lent(name), nil, 0o600), os.Chown(lent(name), vm.jail.uid, vm.jail.uid)); err != nil {
			return err
		}
	}
	// A pause that no snapshot follows would hang vsock in Firecracker 1.16.0 and
	// 1.16.1, so neither call is cut short.
	if err := vm.call(context.WithoutCancel(ctx), pauseRequest(), createSnapshotRequest()); err != nil {
		return err
	}
	for _, name := range names {
		// Each clone has a uid of its own. The snapshot's directory keeps others out.
		if err := errors.Join(os.Chown(lent(name), 0, 0), os.Chmod(lent(name), 0o644), os.Rename(lent(name), filepath.Join(dir, name))); err != nil {
			return err
		}
	}
	return nil
}

// stopProcess stops writes to the disk with SIGSTOP. That keeps the guest's vsock
// connection, which Firecracker's own pause does not do in every release.
func (vm *microVM) stopProcess() error {
	err := vm.cmd.Process.Signal(unix.SIGSTOP)
	for stopped := false; err == nil && !stopped; {
		err = unix.Waitid(unix.P_PID, vm.cmd.Process.Pid, new(unix.Siginfo), unix.WSTOPPED|unix.WEXITED|unix.WNOWAIT, nil)
		if stopped = err == nil; errors.Is(err, unix.EINTR) {
			err = nil
		}
	}
	if err != nil {
		return fmt.Errorf("freeze the microVM: %w", err)
	}
	return nil
}

// Thaw implements machine.Saver.
func (vm *microVM) Thaw(ctx context.Context) error {
	saved := vm.saved
	vm.saved = ""
	if saved != machine.Memory {
		return vm.cmd.Process.Signal(unix.SIGCONT)
	}
	ctx, cancel := vm.design.withBootTimeout(ctx)
	defer cancel()
	_ = vm.Stream().Close() // the snapshot has reset it, unless that failed early
	return vm.connect(ctx, func(ctx context.Context) error { return vm.call(ctx, resumeRequest()) })
}
