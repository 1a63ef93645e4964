//go:build linux

package bubblewrap

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/guest/system"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/host/layout"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/runtimes/machine"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/spec"
)

// The stage is a tmpfs with all that bwrap needs, which as an unprivileged user
// could not reach it where it is. It is in a mount namespace that ends with bwrap.
const (
	programFile = "bwrap"
	imageDir    = "image"
	diskDir     = "disk"
	rootDir     = "root"
	sharesDir   = "shares"
	memoryDir   = "shm"
	procDir     = "proc"
)

func staged(names ...string) string {
	return filepath.Join(layout.Run, "bubblewrap", filepath.Join(names...))
}

// setStage mounts the stage, with everything but the root filesystem.
func setStage(config machine.Config, labels *spec.SELinuxLabels) error {
	unix.Umask(0o022) // this thread's alone, as its mount namespace is
	if err := system.Mount("stage", staged(), "tmpfs", unix.MS_NOSUID|unix.MS_NODEV, "mode=0755"); err != nil {
		return err
	}
	// A user namespace may mount /proc only where one is mounted with nothing
	// hidden, which hardened hosts and containers lack.
	if err := system.Mount("proc", staged(procDir), "proc", unix.MS_NOSUID|unix.MS_NODEV|unix.MS_NOEXEC, ""); err != nil {
		return err
	}
	// Killing a process frees none of /dev/shm, so it must not hold all of the memory limit.
	if err := mountAt(staged(memoryDir), nil, "tmpfs", labelled(labels, "mode=1777", fmt.Sprintf("size=%dm", config.Limits.MemoryMiB/2))...); err != nil {
		return err
	}
	if err := errors.Join(os.Mkdir(staged(sharesDir), 0o755), show(config.Runtime.Outputs[outputProgram], staged(programFile))); err != nil {
		return err
	}
	targets := []string{}
	for i, mount := range config.Mounts {
		if err := show(mount.Source, staged(sharesDir, strconv.Itoa(i))); err != nil {
			return err
		}
		targets = append(targets, mount.Target)
	}
	manifest, err := json.Marshal(targets)
	if err != nil {
		return err
	}
	return os.WriteFile(staged(sharesDir, system.MountManifest), manifest, 0o644)
}

// show binds source at target, read-only. The sandbox cannot undo flags that were
// set outside its user namespace.
func show(source, target string) error {
	err := system.Bind(source, target)
	if err == nil {
		err = unix.MountSetattr(unix.AT_FDCWD, target, unix.AT_RECURSIVE, &unix.MountAttr{
			Attr_set: unix.MOUNT_ATTR_RDONLY | unix.MOUNT_ATTR_NOSUID | unix.MOUNT_ATTR_NODEV, Attr_clr: unix.MOUNT_ATTR_NOEXEC, Propagation: unix.MS_PRIVATE,
		})
	}
	if err != nil {
		return fmt.Errorf("mount %s: %w", source, err)
	}
	return nil
}

const inert = unix.MOUNT_ATTR_NOSUID | unix.MOUNT_ATTR_NODEV | unix.MOUNT_ATTR_NOATIME

// mountRoot lays the scratch disk over the image, and returns the disk's top
// directory. Both hold the owners that the sandbox sees, and are mapped to the
// IDs of the user namespace of pid. So a snapshot fits any range of IDs.
func mountRoot(d disks, pid int, labels *spec.SELinuxLabels) (*os.File, error) {
	users, err := os.Open(fmt.Sprintf("/proc/%d/ns/user", pid))
	if err != nil {
		return nil, err
	}
	defer users.Close()
	upper, work := staged(diskDir, "upper"), staged(diskDir, "work")
	overlay := labelled(labels, "lowerdir="+staged(imageDir), "upperdir="+upper, "workdir="+work, "redirect_dir=on", "metacopy=off", "index=off")
	for _, step := range []func() error{
		func() error {
			return mountAt(staged(imageDir), users, "ext4", "source="+pathOf(d.image.File), "ro", "norecovery")
		},
		// The disk is thrown away, so it needs neither barriers nor zeroed tables.
		func() error {
			return mountAt(staged(diskDir), users, "ext4", "source="+pathOf(d.scratch.File), "nobarrier", "noinit_itable")
		},
		func() error { return errors.Join(os.MkdirAll(upper, 0o755), os.MkdirAll(work, 0o755)) },
		func() error { return mountAt(staged(rootDir), nil, "overlay", overlay...) },
	} {
		if err := step(); err != nil {
			return nil, spec.Fail("mount the sandbox's root", err, "The host needs Linux 5.19 or later, with ext4 and overlayfs.")
		}
	}
	return os.Open(staged(diskDir))
}

// labelled adds to a filesystem's options the SELinux label of its files, if there is one.
func labelled(labels *spec.SELinuxLabels, options ...string) []string {
	if labels == nil {
		return options
	}
	return append(options, "context="+labels.File)
}

// mountAt mounts a filesystem on a new directory, with the IDs of a user namespace if one is given.
func mountAt(target string, users *os.File, filesystem string, options ...string) error {
	mount, err := newMount(filesystem, inert, options...)
	if err != nil {
		return err
	}
	defer mount.Close()
	if users != nil {
		if err := unix.MountSetattr(int(mount.Fd()), "", unix.AT_EMPTY_PATH, &unix.MountAttr{Attr_set: unix.MOUNT_ATTR_IDMAP, Userns_fd: uint64(users.Fd())}); err != nil {
			return fmt.Errorf("map the owners of %s: %w", filesystem, err)
		}
	}
	if err := os.Mkdir(target, 0o755); err != nil {
		return err
	}
	return unix.MoveMount(int(mount.Fd()), "", unix.AT_FDCWD, target, unix.MOVE_MOUNT_F_EMPTY_PATH)
}

// newMount returns a mount that is in no directory yet. Each option is a flag, or KEY=VALUE.
func newMount(filesystem string, attributes int, options ...string) (*os.File, error) {
	builder, err := unix.Fsopen(filesystem, unix.FSOPEN_CLOEXEC)
	if err != nil {
		return nil, fmt.Errorf("mount %s: %w", filesystem, err)
	}
	defer unix.Close(builder)
	for _, option := range options {
		if key, value, hasValue := strings.Cut(option, "="); hasValue {
			err = unix.FsconfigSetString(builder, key, value)
		} else {
			err = unix.FsconfigSetFlag(builder, key)
		}
		if err != nil {
			return nil, fmt.Errorf("mount %s with %s: %w", filesystem, option, err)
		}
	}
	var mount int
	if err = unix.FsconfigCreate(builder); err == nil {
		mount, err = unix.Fsmount(builder, unix.FSMOUNT_CLOEXEC, attributes)
	}
	if err != nil {
		return nil, fmt.Errorf("mount %s: %w", filesystem, err)
	}
	return os.NewFile(uintptr(mount), filesystem), nil
}

func pathOf(file *os.File) string { return fmt.Sprint("/proc/self/fd/", file.Fd()) }
