package kernel

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strings"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/guest/system"
)

var (
	neededModules = []string{"virtio_mmio", "virtio_blk", "virtio_net", "vmw_vsock_virtio_transport", "ext4", "overlay"}
	// ext4 asks for a checksum driver by name, without depending on it. Linux 6.14 has none.
	optionalModules = []string{"crc32c_generic"}

	// dependsField is in a module's .modinfo section. A package has no modules.dep.
	dependsField = regexp.MustCompile(`depends=([\w,-]*)\x00`)
)

// initrd holds the init, and the modules numbered in the order in which it must load them.
func (c *contents) initrd(guestInit []byte) ([]byte, error) {
	var archive cpio
	archive.add("init", modeProgram, guestInit)
	archive.add(system.InitrdModules[1:], modeDirectory, nil)
	added := map[string]bool{}
	var add func(name string) error
	add = func(name string) error {
		if added[name] || c.builtIn[name] {
			return nil
		}
		added[name] = true
		module, err := os.ReadFile(filepath.Join(c.dir, name))
		if errors.Is(err, fs.ErrNotExist) {
			return fmt.Errorf("it has %s neither built in nor as a module", name)
		} else if err != nil {
			return err
		}
		if module, err = decompressAll(module); err != nil {
			return fmt.Errorf("read the module %s: %w", name, err)
		}
		if match := dependsField.FindSubmatch(module); match != nil {
			for _, dependency := range strings.FieldsFunc(string(match[1]), func(r rune) bool { return r == ',' }) {
				if err := add(moduleName(dependency + ".ko")); err != nil {
					return err
				}
			}
		}
		archive.add(fmt.Sprintf("%s/%03d-%s", system.InitrdModules[1:], archive.entries, name), modeProgram, module)
		return nil
	}
	for _, name := range optionalModules {
		_ = add(name) // the boot shows whether it was needed
	}
	for _, name := range neededModules {
		if err := add(name); err != nil {
			return nil, err
		}
	}
	archive.add("TRAILER!!!", 0, nil)
	return archive.data, nil
}

const (
	modeProgram   = 0o100755
	modeDirectory = 0o040755
)

// cpio is an archive in the "newc" format, which the kernel unpacks as its first root.
type cpio struct {
	data    []byte
	entries int
}

func (a *cpio) add(name string, mode int, content []byte) {
	a.entries++
	a.data = append(a.data, "070701"...)
	// Inode, mode, owner, group, links, time, size, two device numbers twice, the name's size, checksum.
	for _, field := range []int{a.entries, mode, 0, 0, 1, 0, len(content), 0, 0, 0, 0, len(name) + 1, 0} {
		a.data = fmt.Appendf(a.data, "%08x", field)
	}
	for _, part := range [][]byte{append([]byte(name), 0), content} {
		a.data = append(a.data, part...)
		a.data = append(a.data, make([]byte, -len(a.data)&3)...)
	}
}
