//go:build linux

package firecracker

import (
	"archive/tar"
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/guest/system"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/image/ext4"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/image/tree"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/runtimes/machine"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/runtimes/scratch"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/spec"
)

const (
	maxMountEntries = 1 << 20
	// minScratch is what mounts must leave of the disk limit.
	minScratch = 8 << 20
)

var errTooLarge = errors.New("the mounts do not fit in the sandbox's disk limit")

// writeDisks makes the sandbox's own disks, which together keep to its limit.
// Firecracker cannot share a directory, so mounts are a copy.
// A snapshot brings its scratch disk, and with memory its mounts too.
func writeDisks(ctx context.Context, config machine.Config, from machine.Snapshot) error {
	room := min(config.Limits.DiskMiB<<20, ext4.MaxSize)
	switch {
	case len(config.Mounts) == 0:
	case from.Content == machine.Memory:
		if err := os.Link(filepath.Join(from.Dir, mountsFile), filepath.Join(config.Dir, mountsFile)); err != nil {
			return spec.Fail("take the snapshot's mounts", err, "")
		}
	default:
		size, err := writeMounts(ctx, filepath.Join(config.Dir, mountsFile), config.Mounts, room-minScratch)
		if errors.Is(err, errTooLarge) {
			return spec.Fail("copy the profile's mounts", err,
				"Under Firecracker each sandbox gets a copy of them. Raise limits.disk_mib, or put the files in the image.")
		}
		if err != nil {
			return spec.Fail("copy the profile's mounts", err, "")
		}
		room -= size
	}
	if from.Dir != "" {
		if err := scratch.Copy(ctx, from.Dir, config.Dir); err != nil {
			return spec.Fail("copy the snapshot's disk", err, "")
		}
		return nil
	}
	return scratch.Create(config.Dir, room)
}

func writeMounts(ctx context.Context, name string, mounts []machine.Mount, limit int64) (int64, error) {
	d, err := createDisk(name, limit)
	if err != nil {
		return 0, err
	}
	defer d.file.Close()
	var targets []string
	for i, mount := range mounts {
		if err := d.addTree(ctx, strconv.Itoa(i), mount.Source); err != nil {
			return 0, fmt.Errorf("%s: %w", mount.Source, err)
		}
		targets = append(targets, mount.Target)
	}
	manifest, err := json.Marshal(targets)
	if err != nil {
		return 0, err
	}
	header := &tar.Header{Typeflag: tar.TypeReg, Name: system.MountManifest, Mode: 0o600, Size: int64(len(manifest))}
	if err := d.add(header, bytes.NewReader(manifest)); err != nil {
		return 0, err
	}
	size, err := d.finish()
	if size > limit {
		return 0, errTooLarge
	}
	return size, err
}

// disk is an ext4 filesystem in the making.
type disk struct {
	file  *os.File
	tree  *tree.Tree
	next  uint32 // the first free block
	limit int64
}

func createDisk(name string, limit int64) (*disk, error) {
	file, err := scratch.CreateReadable(name)
	if err != nil {
		return nil, err
	}
	return &disk{file: file, tree: tree.New(maxMountEntries), next: ext4.DataStart, limit: limit}, nil
}

// addTree copies a file or directory. It reads through an os.Root, so whoever
// can write to source cannot make root copy anything else with a link.
func (d *disk) addTree(ctx context.Context, name, source string) error {
	source, err := filepath.EvalSymlinks(source)
	if err != nil {
		return err
	}
	dir, top := source, "."
	if info, err := os.Stat(source); err == nil && !info.IsDir() {
		dir, top = filepath.Split(source)
	}
	root, err := os.OpenRoot(dir)
	if err != nil {
		return err
	}
	defer root.Close()
	return fs.WalkDir(root.FS(), top, func(file string, _ fs.DirEntry, err error) error {
		switch {
		case ctx.Err() != nil:
			return context.Cause(ctx)
		case file == top && err != nil:
			return err
		case file == top:
			return d.addFile(root, file, name)
		case err == nil:
			err = d.addFile(root, file, path.Join(name, file))
		}
		if errors.Is(err, fs.ErrNotExist) {
			return nil // deleted since its directory was listed
		}
		return err
	})
}

// addFile leaves out devices, pipes and sockets, which mean nothing in a guest.
func (d *disk) addFile(root *os.Root, file, name string) error {
	if strings.HasPrefix(path.Base(name), ".wh.") {
		return fmt.Errorf("%s has the name of a layer's whiteout, which cannot be copied", file)
	}
	info, err := root.Lstat(file)
	if err != nil {
		return err
	}
	var target string
	var content io.Reader
	switch info.Mode().Type() {
	case fs.ModeDir:
	case fs.ModeSymlink:
		if target, err = root.Readlink(file); err != nil {
			return err
		}
	case 0:
		// It may have been replaced since, by a pipe that would block for ever.
		opened, err := root.OpenFile(file, os.O_RDONLY|syscall.O_NONBLOCK, 0)
		if err != nil {
			return err
		}
		defer opened.Close()
		if info, err = opened.Stat(); err != nil || !info.Mode().IsRegular() {
			return err
		}
		content = opened
	default:
		return nil
	}
	header, err := tar.FileInfoHeader(info, target)
	if err != nil {
		return err
	}
	header.Name = name
	return d.add(header, content)
}

func (d *disk) add(header *tar.Header, content io.Reader) error {
	node, err := d.tree.Add(header)
	if node == nil {
		return err
	}
	offset := int64(d.next) * tree.BlockSize
	if offset+header.Size > d.limit {
		return errTooLarge
	}
	node.Start = d.next
	d.next += tree.Blocks(header.Size)
	// Seeking, unlike an offset writer, lets the kernel copy or share the blocks.
	if _, err := d.file.Seek(offset, io.SeekStart); err != nil {
		return err
	}
	_, err = io.CopyN(d.file, content, header.Size)
	return err
}

// finish writes the smallest filesystem that holds the files, and returns its size.
func (d *disk) finish() (int64, error) {
	if err := ext4.Write(d.file, d.tree.Flatten(), d.next, 0, ext4.Dense); err != nil {
		return 0, err
	}
	return d.file.Seek(0, io.SeekEnd)
}
