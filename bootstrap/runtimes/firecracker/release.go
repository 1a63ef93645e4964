//go:build linux

package firecracker

import (
	"archive/tar"
	"compress/gzip"
	"errors"
	"fmt"
	"io"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"slices"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/spec"
)

// maxRelease bounds an unpacked release, debug symbols included.
const maxRelease = 1 << 30

// programName matches firecracker-v1.16.1-x86_64, but not its .debug twin.
var programName = regexp.MustCompile(`^(firecracker|jailer)-v\d[\w.-]*-(x86_64|aarch64)$`)

// unpackRelease writes the two programs for arch into dir.
func unpackRelease(archive io.Reader, arch, dir string) error {
	if err := unpackPrograms(archive, arch, dir); err != nil {
		return spec.Fail("unpack the Firecracker release", err,
			fmt.Sprintf("Give upstream's firecracker-v<version>-%s.tgz as it is published.", spec.Machine(arch)))
	}
	return nil
}

func unpackPrograms(archive io.Reader, arch, dir string) error {
	plain, err := gzip.NewReader(archive)
	if err != nil {
		return err
	}
	entries := tar.NewReader(io.LimitReader(plain, maxRelease))
	for missing := []string{firecrackerFile, jailerFile}; len(missing) > 0; {
		header, err := entries.Next()
		if errors.Is(err, io.EOF) {
			return fmt.Errorf("it has no %s for %s", missing[0], spec.Machine(arch))
		}
		if err != nil {
			return err
		}
		match := programName.FindStringSubmatch(path.Base(header.Name))
		if match == nil || match[2] != spec.Machine(arch) || header.Typeflag != tar.TypeReg {
			continue
		}
		if err := writeFile(filepath.Join(dir, match[1]), entries, 0o755); err != nil {
			return err
		}
		missing = slices.DeleteFunc(missing, func(name string) bool { return name == match[1] })
	}
	return nil
}

func copyFile(source, name string) error {
	content, err := os.Open(source)
	if err != nil {
		return err
	}
	defer content.Close()
	return writeFile(name, content, 0o644)
}

// writeFile sets mode whatever the umask: Firecracker's uid must read the file.
func writeFile(name string, content io.Reader, mode os.FileMode) error {
	file, err := os.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_EXCL, mode)
	if err != nil {
		return err
	}
	_, err = io.Copy(file, content)
	return errors.Join(err, file.Chmod(mode), file.Close())
}
