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

	"golang.org/x/sys/unix"
)

// Unpack extracts an untrusted archive into dir, which must exist. Nothing
// outside dir is touched, whatever names and links the archive holds, and dir
// keeps its own mode.
func Unpack(r io.Reader, dir string) error {
	return unpack(r, dir, func(*tar.Header) bool { return false })
}

// UnpackNew is Unpack for a dir that was made for the archive. It takes the mode
// and time of the entry "./".
func UnpackNew(r io.Reader, dir string) error {
	return unpack(r, dir, func(*tar.Header) bool { return true })
}

// Receive is UnpackNew for an archive from [PackNew], and otherwise Unpack.
func Receive(r io.Reader, dir string) error {
	return unpack(r, dir, func(top *tar.Header) bool { return top.PAXRecords[newTop] != "" })
}

// endWatcher detects a truncated archive by noting a read past the end of the
// input. A tar reader returns io.EOF whether or not it found the end marker.
type endWatcher struct {
	io.Reader
	overrun bool
}

func (w *endWatcher) Read(p []byte) (int, error) {
	n, err := w.Reader.Read(p)
	w.overrun = w.overrun || n == 0 && errors.Is(err, io.EOF)
	return n, err
}

type unpacker struct {
	root   *os.Root
	buffer []byte
	// parent is the open directory of the last file, which most files share.
	parent     *os.File
	parentName string
}

func unpack(r io.Reader, dir string, isNew func(top *tar.Header) bool) error {
	root, err := os.OpenRoot(dir)
	if err != nil {
		return err
	}
	defer root.Close()
	u := unpacker{root: root, buffer: make([]byte, bufferSize)}
	defer u.closeParent()

	source := &endWatcher{Reader: bufio.NewReaderSize(r, bufferSize)}
	in := tar.NewReader(source)
	var created []*tar.Header
	for first := true; ; first = false {
		header, err := in.Next()
		if errors.Is(err, io.EOF) && !source.overrun {
			break
		}
		if err != nil {
			return explain(err, first)
		}
		if err := checkEntry(header); err != nil {
			return fmt.Errorf("the archive's entry %.200q %w", header.Name, err)
		}
		// Cloned, or a name that is kept would keep its whole PAX header alive.
		header.Name = strings.Clone(filepath.Clean(header.Name))
		if header.Typeflag == tar.TypeDir {
			info, err := root.Stat(header.Name)
			exists := err == nil && info.IsDir()
			if !exists || header.Name == "." && isNew(header) {
				created = append(created, &tar.Header{Name: header.Name, Mode: header.Mode, ModTime: header.ModTime})
			}
			if exists {
				continue
			}
		}
		if err := u.entry(header, in); err != nil {
			return fmt.Errorf("unpack %q into %s: %w", header.Name, dir, err)
		}
	}
	// Directories get their mode last, as a read-only one could not be filled.
	for _, header := range slices.Backward(created) {
		if err := setAttributes(root, header); err != nil {
			return fmt.Errorf("unpack %q into %s: %w", header.Name, dir, err)
		}
	}
	return nil
}

func explain(err error, first bool) error {
	switch {
	case first && errors.Is(err, io.EOF):
		return errors.New("the input is empty: give a tar archive")
	case first && (errors.Is(err, tar.ErrHeader) || errors.Is(err, io.ErrUnexpectedEOF)):
		return errors.New("the input is not a tar archive: pack it with tar, or name the file itself as the source")
	case errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF):
		return errors.New("the archive is cut short, so only its first part was copied")
	}
	return fmt.Errorf("read the archive: %w", err)
}

const maxName = 4096

func checkEntry(header *tar.Header) error {
	sparse := header.Typeflag == tar.TypeGNUSparse
	for key := range header.PAXRecords {
		sparse = sparse || strings.HasPrefix(key, "GNU.sparse.")
	}
	switch {
	case len(header.Name) > maxName:
		return errors.New("has too long a name")
	case !filepath.IsLocal(header.Name):
		return errors.New("leaves the destination")
	case sparse:
		// A few bytes of archive could otherwise fill the disk.
		return errors.New("is sparse: pack it without --sparse")
	}
	return nil
}

func (u *unpacker) entry(header *tar.Header, content io.Reader) error {
	root := u.root
	if header.Typeflag != tar.TypeReg {
		u.closeParent() // a new link may change where its name leads
	}
	var create func() error
	switch header.Typeflag {
	case tar.TypeDir:
		create = func() error { return root.Mkdir(header.Name, 0o700) }
	case tar.TypeSymlink:
		create = func() error { return root.Symlink(header.Linkname, header.Name) }
	case tar.TypeLink:
		create = func() error { return root.Link(header.Linkname, header.Name) }
	case tar.TypeReg:
		create = func() error { return u.writeFile(header, content) }
	default:
		return nil
	}
	err := create()
	switch {
	case errors.Is(err, fs.ErrNotExist):
		err = root.MkdirAll(filepath.Dir(header.Name), 0o755)
	case errors.Is(err, fs.ErrExist):
		err = removeFile(root, header.Name)
	default:
		return err
	}
	if err != nil {
		return err
	}
	return create()
}

// removeFile makes way for an entry. Replacing a file, rather than writing to
// it, leaves its other hard links alone.
func removeFile(root *os.Root, name string) error {
	if info, err := root.Lstat(name); err == nil && info.IsDir() {
		return errors.New("a directory is in the way")
	}
	return root.Remove(name)
}

func (u *unpacker) writeFile(header *tar.Header, content io.Reader) error {
	if dir := filepath.Dir(header.Name); u.parent == nil || dir != u.parentName {
		u.closeParent()
		parent, err := u.root.OpenFile(dir, unix.O_PATH|unix.O_DIRECTORY, 0)
		if err != nil {
			return err
		}
		u.parent, u.parentName = parent, dir
	}
	// O_EXCL follows no link, and the name has one element, so this stays inside.
	parent, name := int(u.parent.Fd()), filepath.Base(header.Name)
	fd, err := unix.Openat(parent, name, unix.O_WRONLY|unix.O_CREAT|unix.O_EXCL|unix.O_CLOEXEC, 0o600)
	if err != nil {
		return err
	}
	_, err = io.CopyBuffer(descriptor(fd), content, u.buffer)
	if err := errors.Join(err, unix.Fchmod(fd, uint32(header.Mode&0o777)), unix.Close(fd)); err != nil {
		return err
	}
	modified := unix.Timespec{Sec: header.ModTime.Unix(), Nsec: int64(header.ModTime.Nanosecond())}
	return unix.UtimesNanoAt(parent, name, []unix.Timespec{modified, modified}, unix.AT_SYMLINK_NOFOLLOW)
}

func (u *unpacker) closeParent() {
	_ = u.parent.Close() // it may be nil
	u.parent = nil
}

func setAttributes(root *os.Root, header *tar.Header) error {
	if err := root.Chmod(header.Name, header.FileInfo().Mode().Perm()); err != nil {
		return err
	}
	return root.Chtimes(header.Name, header.ModTime, header.ModTime)
}
