//go:build linux

package gvisor

import (
	"archive/tar"
	"bufio"
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"os"
	"path"
	"runtime"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/image/stream"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/spec"
)

// Bounds on a release, some ten times the size of upstream's.
const (
	maxUnpacked = 4 << 30
	maxEntries  = 1000
)

var elfMagic = []byte("\x7fELF")

// unpack puts a download into dir: all of an archive, or a lone program under
// the given name. It tells them apart by content, since a blob has no name.
func unpack(download io.Reader, dir *os.Root, name string) error {
	plain, _, err := stream.Decompress(download)
	if err != nil {
		return err
	}
	defer plain.Close()
	content := bufio.NewReaderSize(io.LimitReader(plain, maxUnpacked), 256<<10)
	if start, _ := content.Peek(len(elfMagic)); bytes.Equal(start, elfMagic) {
		return writeProgram(dir, name, content)
	}
	archive := tar.NewReader(content)
	for count := range maxEntries {
		header, err := archive.Next()
		switch {
		case errors.Is(err, io.EOF):
			return nil
		case err != nil && count == 0:
			return fmt.Errorf("it is neither a Linux program nor a tar archive in bzip2, zstd or gzip: %w", err)
		case err != nil:
			return err
		}
		if err := extract(dir, header, archive); err != nil {
			return fmt.Errorf("%s: %w", spec.Printable(header.Name), err)
		}
	}
	return fmt.Errorf("it has more than %d files", maxEntries)
}

// extract ignores owners and modes: runsc starts its helpers as nobody, so
// everyone must be able to run every file, and only root to change one.
func extract(dir *os.Root, header *tar.Header, content io.Reader) error {
	name := path.Clean(header.Name)
	if header.Typeflag == tar.TypeDir || header.Typeflag == tar.TypeXGlobalHeader {
		return nil
	}
	if err := dir.MkdirAll(path.Dir(name), 0o755); err != nil {
		return err
	}
	switch header.Typeflag {
	case tar.TypeReg:
		return writeProgram(dir, name, content)
	case tar.TypeSymlink:
		return dir.Symlink(header.Linkname, name)
	case tar.TypeLink:
		return dir.Link(header.Linkname, name)
	}
	return errors.New("it is neither a file nor a link")
}

func writeProgram(dir *os.Root, name string, content io.Reader) error {
	file, err := dir.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o755)
	if err != nil {
		return err
	}
	_, err = io.Copy(file, content)
	return errors.Join(err, file.Chmod(0o755), file.Close())
}

// elfMachines maps the e_machine field of an ELF header to Go's names.
var elfMachines = map[uint16]string{62: spec.AMD64, 183: spec.ARM64}

// checkProgram makes sure that dir holds a program that this host can run.
func checkProgram(dir *os.Root, name string) error {
	file, err := dir.Open(name)
	if err != nil {
		return fmt.Errorf("it has no %s at its top level: %w", name, err)
	}
	defer file.Close()
	header := make([]byte, 20)
	if _, err := io.ReadFull(file, header); err != nil || !bytes.HasPrefix(header, elfMagic) {
		return fmt.Errorf("its %s is not a Linux program", name)
	}
	if elfMachines[binary.LittleEndian.Uint16(header[18:])] != runtime.GOARCH {
		return fmt.Errorf("its %s is not built for %s, which the host is", name, runtime.GOARCH)
	}
	return nil
}
