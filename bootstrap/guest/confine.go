//go:build linux

package guest

import (
	"errors"
	"fmt"
	"os"

	"golang.org/x/sys/unix"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/guest/system"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/guest/wire"
)

// confine adds the layers that a runtime on the host's kernel leaves to the init,
// for the calling thread and what it starts. It must come before any command.
func confine(kernel wire.SharedKernel) error {
	if profile := kernel.AppArmorProfile; profile != "" {
		if err := os.WriteFile("/proc/thread-self/attr/apparmor/exec", []byte("exec "+profile), 0); err != nil {
			return fmt.Errorf("use the AppArmor profile %q: %w", profile, err)
		}
	}
	if label := kernel.SELinuxLabel; label != "" {
		if err := os.WriteFile("/proc/thread-self/attr/exec", []byte(label), 0); err != nil {
			return fmt.Errorf("the host's SELinux policy does not take the label %q: %w", label, err)
		}
	}
	if err := system.Landlock(); err != nil {
		return err
	}
	return checkLayers()
}

// checkLayers tries, for each layer, something that only that layer refuses to
// the sandbox's root.
func checkLayers() error {
	// Anyone may read this file of the host, and the descriptor leads to it.
	_, leaked := os.ReadFile(fmt.Sprint("/proc/self/fd/", wire.PIDEventsDescriptor))
	for _, layer := range []struct {
		name, attempt string
		got           error
		refusal       unix.Errno
	}{
		{"the namespaces", "find a process of the host", unix.Kill(-1, 0), unix.ESRCH},
		{"the range of user IDs", "read a file of the host's root", unix.Access("/proc/vmallocinfo", unix.R_OK), unix.EACCES},
		{"seccomp", "make a user namespace", unix.Unshare(unix.CLONE_NEWUSER), unix.EPERM},
		{"Landlock", "open a file outside the sandbox's root", leaked, unix.EACCES},
	} {
		if !errors.Is(layer.got, layer.refusal) {
			return fmt.Errorf("a layer is missing: %s did not refuse an attempt to %s", layer.name, layer.attempt)
		}
	}
	return nil
}
