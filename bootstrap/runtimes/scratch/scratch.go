//go:build linux

// Package scratch makes and copies the disk that takes a sandbox's writes: an
// ext4 filesystem in a sparse file, whose size is the sandbox's disk limit.
package scratch

import (
	"context"
	"errors"
	"io"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/image/ext4"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/image/tree"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/spec"
)

// File is the disk's name, in a machine's directory and in a snapshot's.
const File = "scratch.ext4"

// Create writes an empty disk of at most size bytes into dir.
func Create(dir string, size int64) error {
	file, err := CreateReadable(filepath.Join(dir, File))
	if err == nil {
		err = ext4.Write(file, tree.New(1).Flatten(), ext4.DataStart, min(size, ext4.MaxSize)&^(1<<20-1), ext4.Dense)
		err = errors.Join(err, file.Close())
	}
	if err != nil {
		return spec.Fail("create the scratch disk", err, "")
	}
	return nil
}

// CreateReadable makes a file that a runtime's uid can read, whatever the umask.
// Its directory keeps everyone else out.
func CreateReadable(name string) (*os.File, error) {
	file, err := os.OpenFile(name, os.O_RDWR|os.O_CREATE|os.O_EXCL, 0o644)
	if err != nil {
		return nil, err
	}
	if err := file.Chmod(0o644); err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return file, nil
}

// Copy copies the disk from one directory to another, without its holes. A
// filesystem that can share blocks between files does, since the copying is left
// to the kernel.
func Copy(ctx context.Context, fromDir, toDir string) error {
	source, err := os.Open(filepath.Join(fromDir, File))
	if err != nil {
		return err
	}
	defer source.Close()
	target, err := CreateReadable(filepath.Join(toDir, File))
	if err != nil {
		return err
	}
	return errors.Join(copyData(ctx, source, target), target.Close())
}

func copyData(ctx context.Context, source, target *os.File) error {
	const maxStep = 256 << 20 // between looks at ctx
	size, err := source.Seek(0, io.SeekEnd)
	if err != nil {
		return err
	}
	for offset := int64(0); ctx.Err() == nil; {
		start, err := source.Seek(offset, unix.SEEK_DATA)
		if errors.Is(err, unix.ENXIO) {
			return target.Truncate(size)
		}
		end, holeErr := source.Seek(start, unix.SEEK_HOLE)
		_, sourceErr := source.Seek(start, io.SeekStart)
		_, targetErr := target.Seek(start, io.SeekStart)
		if err := errors.Join(err, holeErr, sourceErr, targetErr); err != nil {
			return err
		}
		offset = min(end, start+maxStep)
		if _, err := io.CopyN(target, source, offset-start); err != nil {
			return err
		}
	}
	return context.Cause(ctx)
}
