//go:build linux

package archive

import (
	"archive/tar"
	"bufio"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// PackRoot writes a whole root filesystem as the one layer of an OCI image.
// Unlike Pack it keeps owners, set-ID bits, hard links, special files and
// extended attributes. It leaves out the init's directory, and what is in the
// directories where a guest mounts its kernel's filesystems.
func PackRoot(w io.Writer, root string) error {
	buffered := bufio.NewWriterSize(w, bufferSize)
	p := rootPacker{out: tar.NewWriter(buffered), linked: map[[2]uint64]string{}, buffer: make([]byte, bufferSize)}
	err := filepath.WalkDir(root, func(path string, entry fs.DirEntry, err error) error {
		name, _ := filepath.Rel(root, path)
		switch {
		case err != nil || name == "." || entry.Type() == fs.ModeSocket:
			return err
		case name == ".sandfleet":
			return fs.SkipDir
		case strings.HasPrefix(entry.Name(), ".wh."):
			return fmt.Errorf("/%s cannot be in an image, where a name that starts with .wh. deletes a file", name)
		}
		if err := p.add(path, name); err != nil {
			return fmt.Errorf("pack /%s: %w", name, err)
		}
		if entry.IsDir() && slices.Contains([]string{"dev", "proc", "sys"}, name) {
			return fs.SkipDir
		}
		return nil
	})
	if err != nil {
		return err
	}
	return errors.Join(p.out.Close(), buffered.Flush())
}

type rootPacker struct {
	out *tar.Writer
	// linked has the first name of each file with several, by device and inode.
	linked map[[2]uint64]string
	buffer []byte
}

// numericOwners keeps package tar from looking up names in the guest's files.
type numericOwners struct{ fs.FileInfo }

func (numericOwners) Uname() (string, error) { return "", nil }
func (numericOwners) Gname() (string, error) { return "", nil }

func (p rootPacker) add(path, name string) error {
	info, err := os.Lstat(path)
	var target string
	if err == nil && info.Mode().Type() == fs.ModeSymlink {
		target, err = os.Readlink(path)
	}
	if err != nil {
		return err
	}
	header, err := tar.FileInfoHeader(numericOwners{info}, target)
	if err != nil {
		return err
	}
	header.Name, header.Format, header.AccessTime, header.ChangeTime = name, tar.FormatPAX, time.Time{}, time.Time{}
	if info.IsDir() {
		header.Name += "/"
	} else if stat, ok := info.Sys().(*syscall.Stat_t); ok && stat.Nlink > 1 {
		inode := [2]uint64{stat.Dev, stat.Ino}
		if first, seen := p.linked[inode]; seen {
			header.Typeflag, header.Linkname, header.Size = tar.TypeLink, first, 0
			return p.out.WriteHeader(header)
		}
		p.linked[inode] = name
	}
	if header.PAXRecords, err = p.xattrs(path); err != nil {
		return err
	}
	if err := p.out.WriteHeader(header); err != nil || header.Size == 0 {
		return err
	}
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	_, err = io.CopyBuffer(p.out, io.LimitReader(file, header.Size), p.buffer)
	return err
}

// xattrs reads into p.buffer, whose 64 KiB is Linux's limit for a list of
// attributes and for a value.
func (p rootPacker) xattrs(path string) (map[string]string, error) {
	size, err := unix.Llistxattr(path, p.buffer)
	if errors.Is(err, unix.ENOTSUP) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	records := map[string]string{}
	for name := range strings.FieldsFuncSeq(string(p.buffer[:size]), func(r rune) bool { return r == 0 }) {
		if size, err = unix.Lgetxattr(path, name, p.buffer); err != nil {
			return nil, fmt.Errorf("read the attribute %s: %w", name, err)
		}
		records["SCHILY.xattr."+name] = string(p.buffer[:size])
	}
	return records, nil
}
