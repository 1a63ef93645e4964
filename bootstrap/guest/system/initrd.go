//go:build linux

package system

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/guest/wire"
)

// InitrdModules is the directory of kernel modules in an initrd that the agent
// has made from a kernel package. Their names sort in the order of loading.
const InitrdModules = "/sandfleet-modules"

const initrdProgram = "/init"

// inInitrd says that the kernel has started this program from such an initrd.
func inInitrd() bool {
	_, err := os.Stat(InitrdModules)
	return os.Args[0] == initrdProgram && err == nil
}

// leaveInitrd loads the modules, makes the first disk the root, and starts the
// image's own init, which may be of another release. It returns only if that fails.
func leaveInitrd() error {
	const newRoot = "/image"
	modules, err := os.ReadDir(InitrdModules)
	if err != nil {
		return err
	}
	for _, entry := range modules {
		module, err := os.ReadFile(filepath.Join(InitrdModules, entry.Name()))
		if err == nil {
			err = unix.InitModule(module, "")
		}
		if err != nil {
			return fmt.Errorf("load the module %s: %w", entry.Name(), err)
		}
	}
	if err := Mount("devtmpfs", "/dev", "devtmpfs", 0, ""); err != nil {
		return err
	}
	if err := Mount("/dev/vda", newRoot, "ext4", unix.MS_RDONLY, ""); err != nil {
		return err
	}
	// The initrd's files would hold the guest's memory for good.
	err = errors.Join(unix.Unmount("/dev", 0), os.RemoveAll(InitrdModules), os.Remove(initrdProgram),
		os.Chdir(newRoot), unix.Mount(".", "/", "", unix.MS_MOVE, ""), unix.Chroot("."))
	if err != nil {
		return fmt.Errorf("switch to the image: %w", err)
	}
	return fmt.Errorf("start the image's init: %w", unix.Exec(wire.InitPath, append([]string{wire.InitPath}, os.Args[1:]...), os.Environ()))
}
