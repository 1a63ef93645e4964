//go:build linux

package bubblewrap

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strconv"

	"golang.org/x/sys/unix"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/runtimes/machine"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/runtimes/scratch"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/spec"
)

const (
	// FIFREEZE and FITHAW, from linux/fs.h.
	freezeRequest = 0xc0045877
	thawRequest   = 0xc0045878
	// frozenFile holds the number of the scratch disk's device, from its first snapshot on.
	frozenFile = "frozen"
)

// CanSave implements machine.Snapshotter.
func (Driver) CanSave(_ context.Context, _ spec.Record, content machine.Content) error {
	if content == machine.Memory {
		return errors.New("bubblewrap cannot save a sandbox's memory")
	}
	return nil
}

// Restore implements machine.Snapshotter.
func (Driver) Restore(ctx context.Context, config machine.Config, from machine.Snapshot) (machine.Machine, error) {
	if err := from.Fits(config); err != nil {
		return nil, err
	}
	if err := scratch.Copy(ctx, from.Dir, config.Dir); err != nil {
		return nil, spec.Fail("copy the snapshot's disk", err, "")
	}
	return launch(config)
}

// Export implements machine.Snapshotter.
func (d Driver) Export(ctx context.Context, config machine.Config, from machine.Snapshot, layer io.Writer) error {
	return machine.Export(ctx, d, config, from, layer)
}

// Save implements machine.Saver. It freezes the disk, which holds up only the
// processes that write to it.
func (p *process) Save(ctx context.Context, dir string, content machine.Content) error {
	err := os.WriteFile(filepath.Join(p.config.Dir, frozenFile), []byte(strconv.Itoa(p.diskNumber)), 0o600)
	if err == nil {
		err = control(p.disk, freezeRequest)
	}
	if err != nil {
		return fmt.Errorf("freeze the sandbox's disk: %w", err)
	}
	if err := scratch.Copy(ctx, p.config.Dir, dir); err != nil {
		return err
	}
	return machine.WriteSnapshot(dir, p.config, content)
}

// Thaw implements machine.Saver.
func (p *process) Thaw(context.Context) error { return thaw(p.disk) }

func thaw(disk *os.File) error {
	if err := control(disk, thawRequest); !errors.Is(err, unix.EINVAL) { // which means that it is not frozen
		return err
	}
	return nil
}

// control is safe to call while the file is being closed.
func control(file *os.File, request uint) error {
	raw, err := file.SyscallConn()
	if err != nil {
		return err
	}
	var failure error
	err = raw.Control(func(fd uintptr) { failure = unix.IoctlSetInt(int(fd), request, 0) })
	return errors.Join(err, failure)
}

// Clean implements machine.Driver. Mounts and loop devices end with the machine's
// processes, unless its supervisor died during a snapshot: a frozen filesystem
// stays, with every process that waits for it, until someone thaws it.
func (Driver) Clean(config machine.Config) error {
	text, _ := os.ReadFile(filepath.Join(config.Dir, frozenFile))
	number, err := strconv.Atoi(string(text))
	var ours unix.Stat_t
	if err != nil || unix.Stat(filepath.Join(config.Dir, scratch.File), &ours) != nil {
		return nil //nolint:nilerr // it has never been frozen
	}
	devices, err := mountDevices()
	if err != nil {
		return err
	}
	defer devices.Close()
	device, err := openLoop(devices, number, os.O_RDONLY)
	if err != nil {
		return nil //nolint:nilerr // the device has gone
	}
	defer device.Close()
	if backing, err := unix.IoctlLoopGetStatus64(int(device.Fd())); err != nil || backing.Device != ours.Dev || backing.Inode != ours.Ino {
		return nil //nolint:nilerr // the device is free, or someone else's
	}
	mount, err := newMount("ext4", inert, "source="+pathOf(device.File))
	if err != nil {
		return err
	}
	defer mount.Close()
	disk, err := openIn(mount, ".", os.O_RDONLY)
	if err != nil {
		return err
	}
	defer disk.Close()
	return thaw(disk)
}
