//go:build linux

package gvisor

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/host/layout"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/spec"
)

// checkHost names the settings under which no release of gVisor can start.
func checkHost(platform string) error {
	const step = "check the host for gVisor"
	if _, err := os.Stat("/dev/kvm"); platform == spec.PlatformKVM && err != nil {
		return spec.Fail("check the platform", errors.New("the host has no /dev/kvm"), `Enable KVM on it, or set platform = "systrap".`)
	}
	if limit := sysctl("user/max_user_namespaces"); limit == "0" || limit == "1" {
		return spec.Fail(step, fmt.Errorf("user namespaces are turned off: user.max_user_namespaces is %s", limit),
			"gVisor confines its own kernel with one. Set it to 10000 or more in /etc/sysctl.d, and run `sysctl --system`.")
	}
	if platform == spec.PlatformSystrap && sysctl("kernel/yama/ptrace_scope") == "3" {
		return spec.Fail(step, errors.New("ptrace is turned off, and systrap needs it: kernel.yama.ptrace_scope is 3"),
			`Set it to 2 or less in /etc/sysctl.d and reboot, or set platform = "kvm".`)
	}
	return nil
}

// sysctl is empty for a setting that this kernel lacks.
func sysctl(name string) string {
	value, _ := os.ReadFile("/proc/sys/" + name)
	return strings.TrimSpace(string(value))
}

// remedyFor chooses the advice for a failed proof. It goes by the text, which is
// all that reaches us from runsc. A failure that is not runsc's gets none here,
// because its message comes with its own.
func remedyFor(err error) string {
	_, said, fromRunsc := strings.Cut(strings.ToLower(err.Error()), "runsc: ")
	says := func(phrases ...string) bool {
		return slices.ContainsFunc(phrases, func(phrase string) bool { return strings.Contains(said, phrase) })
	}
	switch {
	case !fromRunsc:
		return ""
	case says("flag provided but not defined", "invalid value"):
		return "Check that source is gVisor's runsc or its archive, and choose a later release."
	case says("sidecar"):
		return "This release needs the programs in gvisor-bin: install it from upstream's archive, not from a loose runsc."
	case says("/dev/kvm", "kvm platform"):
		return `KVM does not work on this host: set platform = "systrap".`
	case says("no space left on device"):
		return "Free some space for " + layout.Data + ". If it has room, raise the limits on namespaces that `sysctl user` shows."
	case says("cgroup"):
		return "Check that systemd delegates the cpu, memory and pids cgroup controllers on this host."
	case says("permission denied", "operation not permitted"):
		return "Look in the host's audit log for a denial by SELinux, AppArmor or fapolicyd. A host that is a container must be a privileged one."
	}
	return "Choose a release that supports this host's kernel, or another platform."
}
