//go:build linux

package system

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"strconv"

	"golang.org/x/sys/unix"
)

const (
	// StagingDir is an empty directory in every image, for mounts that the init
	// needs only briefly.
	StagingDir = "/.sandfleet/mnt"

	// MountManifest is a file at the top of the Options.Mounts device: a JSON
	// list of targets. What belongs at the first is named 0, and so on.
	MountManifest = "targets.json"

	// minimumFree is the space that a root needs to be used without an overlay.
	minimumFree = 1 << 20
)

type kernelMount struct {
	filesystem, target string
	flags              uintptr
	options            string
}

const inert = unix.MS_NOSUID | unix.MS_NODEV | unix.MS_NOEXEC

// kernelMounts starts with the two that Boot needs before the root is ready.
var kernelMounts = []kernelMount{
	{"proc", "/proc", inert, ""},
	{"devtmpfs", "/dev", unix.MS_NOSUID, "mode=0755"},
	{"sysfs", "/sys", inert, ""},
	{"devpts", "/dev/pts", unix.MS_NOSUID | unix.MS_NOEXEC, "gid=5,mode=0620,ptmxmode=0666"},
	{"tmpfs", "/dev/shm", unix.MS_NOSUID | unix.MS_NODEV, "mode=1777"},
}

func (m kernelMount) mount() error {
	return Mount(m.filesystem, m.target, m.filesystem, m.flags, m.options)
}

// Mount creates the directory target if need be, and mounts on it.
func Mount(source, target, filesystem string, flags uintptr, options string) error {
	if err := os.MkdirAll(target, 0o755); err != nil {
		return err
	}
	err := unix.Mount(source, target, filesystem, flags, options)
	if errors.Is(err, unix.ENODEV) {
		return fmt.Errorf("the kernel has no %s filesystem: build it in, or load its module from an initrd", filesystem)
	}
	if err != nil {
		return fmt.Errorf("mount %s on %s: %w", source, target, err)
	}
	return nil
}

func mountKernelFilesystems() error {
	for _, m := range kernelMounts {
		if err := m.mount(); err != nil && !errors.Is(err, unix.EBUSY) {
			return err
		}
	}
	for name, target := range map[string]string{"fd": "", "stdin": "/0", "stdout": "/1", "stderr": "/2"} {
		if err := os.Symlink("/proc/self/fd"+target, "/dev/"+name); err != nil && !errors.Is(err, fs.ErrExist) {
			return err
		}
	}
	return nil
}

// makeRootWritable puts an overlay on the root, backed by the scratch device
// or else by memory. A root that can be written to is used as it is.
func makeRootWritable(scratch string) error {
	var root unix.Statfs_t
	if err := unix.Statfs("/", &root); err != nil {
		return fmt.Errorf("inspect the root: %w", err)
	}
	var err error
	switch {
	case scratch != "":
		// The layer is thrown away, so it needs neither barriers nor zeroed tables.
		err = Mount(scratch, StagingDir, "ext4", unix.MS_NOATIME, "nobarrier,noinit_itable")
	case root.Flags&unix.ST_RDONLY != 0 || root.Bavail < minimumFree/uint64(root.Bsize):
		err = Mount("tmpfs", StagingDir, "tmpfs", 0, "mode=0755")
	default:
		return nil
	}
	if err != nil {
		return err
	}
	const upper, work, merged = StagingDir + "/upper", StagingDir + "/work", StagingDir + "/merged"
	if err := errors.Join(os.MkdirAll(upper, 0o755), os.MkdirAll(work, 0o755)); err != nil {
		return err
	}
	// Without redirect_dir, renaming one of the image's directories fails.
	if err := Mount("overlay", merged, "overlay", 0, "lowerdir=/,upperdir="+upper+",workdir="+work+",redirect_dir=on"); err != nil {
		return err
	}
	if err := os.Chdir(merged); err != nil {
		return err
	}
	if err := unix.PivotRoot(".", "."); err != nil {
		return fmt.Errorf("switch to the writable root: %w", err)
	}
	return errors.Join(unix.Unmount(".", unix.MNT_DETACH), os.Chdir("/"))
}

// mountShares binds what the device holds to the targets that it lists.
func mountShares(device string) error {
	if err := Mount(device, StagingDir, "ext4", unix.MS_RDONLY|unix.MS_NOSUID|unix.MS_NODEV, ""); err != nil {
		return err
	}
	return BindShares()
}

// BindShares binds the entries of the filesystem at StagingDir to the targets in
// its MountManifest, and then unmounts that filesystem.
func BindShares() error {
	var targets []string
	manifest, err := os.ReadFile(path.Join(StagingDir, MountManifest))
	if err == nil {
		err = json.Unmarshal(manifest, &targets)
	}
	if err != nil {
		return fmt.Errorf("read the list of mounts: %w", err)
	}
	for i, target := range targets {
		if err := Bind(path.Join(StagingDir, strconv.Itoa(i)), target); err != nil {
			return fmt.Errorf("mount %s: %w", target, err)
		}
	}
	return unix.Unmount(StagingDir, unix.MNT_DETACH)
}

// Bind shows source and the mounts beneath it at target, which it creates if need be.
func Bind(source, target string) error {
	info, err := os.Stat(source)
	if err != nil {
		return err
	}
	if info.IsDir() {
		err = os.MkdirAll(target, 0o755)
	} else if _, missing := os.Stat(target); missing != nil {
		err = errors.Join(os.MkdirAll(path.Dir(target), 0o755), os.WriteFile(target, nil, 0o644))
	}
	if err != nil {
		return err
	}
	return unix.Mount(source, target, "", unix.MS_BIND|unix.MS_REC, "")
}
