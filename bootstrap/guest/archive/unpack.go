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
)

// Unpack extracts an untrusted archive into dir, which must exist. Nothing
// outside dir is touched, whatever names and links the archive holds, and dir
// keeps its own mode.
func Unpack(r io.Reader, dir string) error {
	root, err := os.OpenRoot(dir)
	if err != nil {
		return err
	}
	defer root.Close()

	in := tar.NewReader(bufio.NewReaderSize(r, bufferSize))
	var created []*tar.Header
	for {
		header, err := in.Next()
		if errors.Is(err, io.EOF) {
			break
		}
		if err != nil {
			return fmt.Errorf("read the archive: %w", err)
		}
		if err := checkEntry(header); err != nil {
			return fmt.Errorf("the archive's entry %.200q %w", header.Name, err)
		}
		// Cloned, or a name that is kept would keep its whole PAX header alive.
		header.Name = strings.Clone(filepath.Clean(header.Name))
		if header.Typeflag == tar.TypeDir {
			if info, err := root.Stat(header.Name); err == nil && info.IsDir() {
				continue
			}
			created = append(created, &tar.Header{Name: header.Name, Mode: header.Mode, ModTime: header.ModTime})
		}
		if err := unpackEntry(root, header, in); err != nil {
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

func unpackEntry(root *os.Root, header *tar.Header, content io.Reader) error {
	var create func() error
	switch header.Typeflag {
	case tar.TypeDir:
		create = func() error { return root.Mkdir(header.Name, 0o700) }
	case tar.TypeSymlink:
		create = func() error { return root.Symlink(header.Linkname, header.Name) }
	case tar.TypeLink:
		create = func() error { return root.Link(header.Linkname, header.Name) }
	case tar.TypeReg:
		create = func() error { return writeFile(root, header, content) }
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

func writeFile(root *os.Root, header *tar.Header, content io.Reader) error {
	file, err := root.OpenFile(header.Name, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	_, err = io.Copy(file, content)
	if err := errors.Join(err, file.Close()); err != nil {
		return err
	}
	return setAttributes(root, header)
}

func setAttributes(root *os.Root, header *tar.Header) error {
	if err := root.Chmod(header.Name, header.FileInfo().Mode().Perm()); err != nil {
		return err
	}
	return root.Chtimes(header.Name, header.ModTime, header.ModTime)
}
