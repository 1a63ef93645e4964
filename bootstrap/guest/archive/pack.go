//go:build linux

// Package archive moves file trees in and out of a sandbox as tar. It keeps
// directories, files, links, permission bits and modification times. Owners,
// set-ID bits and special files do not cross the boundary.
//
// System calls are what a copy of many small files costs under gVisor, so files
// are read and written without package os, which makes several more for each.
package archive

import (
	"archive/tar"
	"bufio"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

const bufferSize = 64 << 10

// newTop is a PAX record on the entry "./". It says that the destination was
// made for this archive, and takes that entry's mode and time.
const newTop = "SANDFLEET.new"

// kernelFilesystems hold no files to copy. Their directories are packed empty.
var kernelFilesystems = []int64{unix.PROC_SUPER_MAGIC, unix.SYSFS_MAGIC, unix.CGROUP_SUPER_MAGIC, unix.CGROUP2_SUPER_MAGIC, unix.DEVPTS_SUPER_MAGIC}

// Pack writes the file or tree at source. Entries start with the last element
// of source, so "dir/." gives what dir contains. Links are not followed. Like cp,
// it goes on past what it may not read, and fails at the end.
func Pack(w io.Writer, source string) error { return pack(w, source, nil) }

// PackNew is Pack of "dir/." for a destination that does not exist yet, and
// that [Receive] is to make like dir.
func PackNew(w io.Writer, dir string) error { return pack(w, dir+"/.", map[string]string{newTop: "1"}) }

type packer struct {
	out     *tar.Writer
	buffer  []byte
	refused []string
}

func pack(w io.Writer, source string, records map[string]string) error {
	buffered := bufio.NewWriterSize(w, bufferSize)
	p := packer{out: tar.NewWriter(buffered), buffer: make([]byte, bufferSize)}
	top := filepath.Base(source)
	if top == ".." || top == "/" {
		top = "."
	}
	info, err := os.Lstat(source)
	if err != nil {
		return err
	}
	if err := p.entry(source, &tar.Header{Name: top, PAXRecords: records}, info.Mode().Type()); err != nil {
		return err
	}
	if err := errors.Join(p.out.Close(), buffered.Flush()); err != nil || p.refused == nil {
		return err
	}
	return fmt.Errorf("copied all but %d files and directories, such as %s: %w", len(p.refused), p.refused[0], unix.EACCES)
}

func (p *packer) entry(source string, header *tar.Header, kind fs.FileMode) error {
	if kind == fs.ModeSymlink {
		return p.link(source, header)
	} else if kind != 0 && kind != fs.ModeDir {
		return nil
	}
	// Without O_NONBLOCK, a file that has become a FIFO would hold the copy up.
	fd, err := unix.Open(source, unix.O_RDONLY|unix.O_NOFOLLOW|unix.O_NONBLOCK|unix.O_CLOEXEC, 0)
	if errors.Is(err, unix.ENXIO) { // a device or a socket is mounted over the file
		return nil
	} else if err != nil {
		return &fs.PathError{Op: "open", Path: source, Err: err}
	}
	var stat unix.Stat_t
	err = unix.Fstat(fd, &stat)
	header.Mode, header.ModTime, header.Format = int64(stat.Mode&0o777), time.Unix(stat.Mtim.Unix()), tar.FormatPAX
	if err == nil && stat.Mode&unix.S_IFMT == unix.S_IFDIR {
		return p.directory(os.NewFile(uintptr(fd), source), header)
	}
	defer unix.Close(fd)
	if err != nil || stat.Mode&unix.S_IFMT != unix.S_IFREG {
		return err
	}
	header.Typeflag, header.Size = tar.TypeReg, stat.Size
	if err := p.out.WriteHeader(header); err != nil {
		return err
	}
	if n, err := io.CopyBuffer(p.out, io.LimitReader(descriptor(fd), stat.Size), p.buffer); err != nil {
		return fmt.Errorf("copy %s: %v", source, err) //nolint:errorlint // half an entry cannot be skipped, whatever the cause
	} else if n < stat.Size {
		return fmt.Errorf("%s shrank while it was being copied", source)
	}
	return nil
}

func (p *packer) link(source string, header *tar.Header) error {
	info, err := os.Lstat(source)
	if err != nil {
		return err
	}
	header.Typeflag, header.Mode, header.ModTime, header.Format = tar.TypeSymlink, 0o777, info.ModTime(), tar.FormatPAX
	if header.Linkname, err = os.Readlink(source); err != nil {
		return err
	}
	return p.out.WriteHeader(header)
}

func (p *packer) directory(dir *os.File, header *tar.Header) error {
	var entries []fs.DirEntry
	var filesystem unix.Statfs_t
	err := unix.Fstatfs(int(dir.Fd()), &filesystem)
	if err == nil && !slices.Contains(kernelFilesystems, filesystem.Type) {
		entries, err = dir.ReadDir(-1)
	}
	header.Typeflag, header.Name = tar.TypeDir, header.Name+"/"
	if err := errors.Join(err, dir.Close()); err != nil {
		return err
	}
	if err := p.out.WriteHeader(header); err != nil {
		return err
	}
	slices.SortFunc(entries, func(a, b fs.DirEntry) int { return strings.Compare(a.Name(), b.Name()) })
	for _, entry := range entries {
		// Not filepath.Join, which would resolve ".." after a link by its text.
		child := dir.Name() + "/" + entry.Name()
		switch err := p.entry(child, &tar.Header{Name: path.Join(header.Name, entry.Name())}, entry.Type()); {
		case errors.Is(err, fs.ErrPermission) && filepath.Clean(child) == "/lost+found": // every image has one, empty
		case errors.Is(err, fs.ErrPermission):
			p.refused = append(p.refused, filepath.Clean(child))
		case err != nil && !errors.Is(err, fs.ErrNotExist): // a running program may delete files
			return err
		}
	}
	return nil
}
