// Package kernel turns a Debian kernel package into what Firecracker boots: an
// uncompressed kernel, and an initrd with the modules that a guest needs.
// Nothing in the package is run, and none of its paths is used on the host.
package kernel

import (
	"archive/tar"
	"bufio"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/spec"
)

const (
	debMagic = "!<arch>\n"
	rpmMagic = "\xed\xab\xee\xdb"

	maxPackageBytes = 2 << 30
	maxFileBytes    = 256 << 20

	remedy = "Give a .deb that holds both the kernel and its modules, such as Debian's linux-image-VERSION-cloud-ARCH. " +
		"For any other kernel, give it uncompressed, with an initrd if it needs one."
)

// IsPackage tells a distribution's package from a kernel, by its first bytes.
func IsPackage(name string) bool {
	f, err := os.Open(name)
	if err != nil {
		return false
	}
	defer f.Close()
	magic, _ := bufio.NewReader(f).Peek(len(debMagic))
	return string(magic) == debMagic || strings.HasPrefix(string(magic), rpmMagic)
}

// Unpack returns the kernel and an initrd, whose first program is guestInit. It
// keeps the modules in scratch meanwhile.
func Unpack(ctx context.Context, deb io.Reader, guestInit []byte, scratch string) (kernel, initrd []byte, err error) {
	dir, err := os.MkdirTemp(scratch, "modules")
	if err != nil {
		return nil, nil, err
	}
	defer os.RemoveAll(dir)
	found := &contents{dir: dir, builtIn: map[string]bool{}}
	if err = found.read(ctx, deb); err == nil {
		kernel, err = bootable(found.image)
	}
	if err == nil {
		initrd, err = found.initrd(guestInit)
	}
	if err != nil {
		return nil, nil, spec.Fail("unpack the kernel package", err, remedy)
	}
	return kernel, initrd, nil
}

// contents is what we take from a package. Each module is a file in dir, by its name.
type contents struct {
	image   []byte
	dir     string
	builtIn map[string]bool
}

var modulePath = regexp.MustCompile(`(?:^|/)([\w-]+)\.ko(?:\.xz|\.zst|\.gz)?$`)

// moduleName is "" for a path that is no module's. The kernel does not tell "-" from "_".
func moduleName(path string) string {
	if match := modulePath.FindStringSubmatch(path); match != nil {
		return strings.ReplaceAll(match[1], "-", "_")
	}
	return ""
}

func (c *contents) read(ctx context.Context, deb io.Reader) error {
	data, err := dataMember(deb)
	if err != nil {
		return err
	}
	plain, err := decompress(data)
	if err != nil {
		return err
	}
	defer plain.Close()
	for entries := tar.NewReader(io.LimitReader(plain, maxPackageBytes)); ctx.Err() == nil; {
		header, err := entries.Next()
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		if header.Typeflag == tar.TypeReg && header.Size <= maxFileBytes {
			if err := c.add(header.Name, entries); err != nil {
				return err
			}
		}
	}
	return ctx.Err()
}

func (c *contents) add(name string, entry io.Reader) error {
	content, err := io.ReadAll(entry)
	switch base := path.Base(name); {
	case err != nil:
		return err
	case strings.HasPrefix(base, "vmlinuz"):
		c.image = content
	case base == "modules.builtin":
		for _, line := range strings.Fields(string(content)) {
			c.builtIn[moduleName(line)] = true
		}
	case moduleName(base) != "":
		return os.WriteFile(filepath.Join(c.dir, moduleName(base)), content, 0o600)
	}
	return nil
}

// dataMember finds the files of a .deb, which is an ar archive: see deb(5).
func dataMember(deb io.Reader) (io.Reader, error) {
	var header [60]byte
	if _, err := io.ReadFull(deb, header[:len(debMagic)]); err != nil || string(header[:len(debMagic)]) != debMagic {
		return nil, errors.New("it is not a .deb")
	}
	for {
		_, err := io.ReadFull(deb, header[:])
		size, sizeErr := strconv.ParseInt(strings.TrimSpace(string(header[48:58])), 10, 64)
		if err != nil || sizeErr != nil {
			return nil, errors.New("it is cut short or damaged")
		}
		if strings.HasPrefix(string(header[:16]), "data.tar") {
			return io.LimitReader(deb, size), nil
		}
		_, _ = io.CopyN(io.Discard, deb, size+size%2) // the next header fails if this does
	}
}

// bootable takes the kernel out of the program that would decompress it at boot,
// which Firecracker does not run.
func bootable(image []byte) ([]byte, error) {
	word := func(at int) int { return int(binary.LittleEndian.Uint32(image[at:])) }
	start, length := 0, len(image)
	switch {
	case len(image) < 0x250:
		return nil, errors.New("it holds no kernel, as is true of a metapackage and of a package of modules")
	case string(image[0x202:0x206]) == "HdrS": // x86's bzImage: Documentation/arch/x86/boot.rst
		start, length = (int(image[0x1f1])+1)*512+word(0x248), word(0x24c)
		if start < len(image) && image[start] != gzipMagic[0] {
			length -= 4 // the unpacked size, which only gzip counts as its own
		}
	case string(image[4:8]) == "zimg": // arm64's EFI zboot
		start, length = word(8), word(12)
	}
	if length < 0 || start+length > len(image) {
		return nil, fmt.Errorf("its kernel has %d bytes, and claims %d from %d on", len(image), length, start)
	}
	return decompressAll(image[start : start+length])
}
