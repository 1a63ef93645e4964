// Package archive moves file trees in and out of a sandbox as tar. It keeps
// directories, files, links, permission bits and modification times. Owners,
// set-ID bits and special files do not cross the boundary.
package archive

import (
	"archive/tar"
	"bufio"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
)

const bufferSize = 64 << 10

// Pack writes the file or tree at source. Entries start with the last element
// of source, so "dir/." gives what dir contains. Links are not followed.
func Pack(w io.Writer, source string) error {
	buffered := bufio.NewWriterSize(w, bufferSize)
	out := tar.NewWriter(buffered)
	top := filepath.Base(source)
	if top == ".." || top == string(filepath.Separator) {
		top = "."
	}
	if err := packTree(out, source, top); err != nil {
		return err
	}
	if err := out.Close(); err != nil {
		return err
	}
	return buffered.Flush()
}

func packTree(out *tar.Writer, source, name string) error {
	info, err := os.Lstat(source)
	if err != nil {
		return err
	}
	header := &tar.Header{Name: name, Mode: int64(info.Mode().Perm()), ModTime: info.ModTime(), Format: tar.FormatPAX}
	switch info.Mode().Type() {
	case 0:
		header.Typeflag, header.Size = tar.TypeReg, info.Size()
		return packFile(out, source, header)
	case fs.ModeSymlink:
		header.Typeflag = tar.TypeSymlink
		if header.Linkname, err = os.Readlink(source); err != nil {
			return err
		}
		return out.WriteHeader(header)
	case fs.ModeDir:
		header.Typeflag, header.Name = tar.TypeDir, name+"/"
		return packDirectory(out, source, header)
	default:
		return nil
	}
}

func packDirectory(out *tar.Writer, source string, header *tar.Header) error {
	entries, err := os.ReadDir(source)
	if err != nil {
		return err
	}
	if err := out.WriteHeader(header); err != nil {
		return err
	}
	for _, entry := range entries {
		// Not filepath.Join, which would resolve ".." after a link by its text.
		child := source + string(filepath.Separator) + entry.Name()
		if err := packTree(out, child, path.Join(header.Name, entry.Name())); err != nil {
			return err
		}
	}
	return nil
}

func packFile(out *tar.Writer, source string, header *tar.Header) error {
	file, err := os.Open(source)
	if err != nil {
		return err
	}
	defer file.Close()
	if err := out.WriteHeader(header); err != nil {
		return err
	}
	if _, err := io.CopyN(out, file, header.Size); err != nil {
		return fmt.Errorf("read %s: %w", source, err)
	}
	return nil
}
