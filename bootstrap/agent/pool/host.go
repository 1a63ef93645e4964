//go:build linux

package pool

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/host/capacity"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/host/cgroup"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/host/layout"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/spec"
)

// minRunMiB is the free space in /run below which systemd loads no new unit.
const minRunMiB = 16

func checkRequire(require spec.Require) error {
	facts, err := capacity.Facts()
	if unmet := require.Unmet(facts); err == nil && len(unmet) > 0 {
		return spec.Fail("check the pool's requirements", errors.New(strings.Join(unmet, "; ")), "Use a host that meets them, or ask for less in `require`.")
	}
	return err
}

// checkNewHost names what would keep every sandbox from starting, before
// anything is installed. A host that has joined is not held to it, because it
// must still be able to take a drain or a new agent.
func checkNewHost() error {
	if missing := missingControllers(os.DirFS("/sys/fs/cgroup")); len(missing) > 0 {
		return spec.Fail("check the host", fmt.Errorf("it lacks the cgroup controllers that limit a sandbox: %s", strings.Join(missing, ", ")),
			"Take cgroup_disable off the kernel's command line, or add cgroup_enable=memory on a Raspberry Pi. A host that is a container must have them delegated.")
	}
	var run unix.Statfs_t
	if unix.Statfs(filepath.Dir(layout.Run), &run) == nil && run.Blocks > 0 {
		if free := int64(run.Bavail) * run.Frsize >> 20; free < minRunMiB {
			return spec.Fail("check the host", fmt.Errorf("/run has %d MiB free, and systemd loads no new service with less than %d", free, minRunMiB),
				"Enlarge it, as with `mount -o remount,size=128M /run` and a line in /etc/fstab.")
		}
	}
	return nil
}

// missingControllers reads the top of the cgroup filesystem, of either version.
func missingControllers(top fs.FS) []string {
	unified, _ := fs.ReadFile(top, "cgroup.controllers")
	return slices.DeleteFunc(slices.Clone(cgroup.Controllers), func(controller string) bool {
		_, err := fs.Stat(top, controller+"/cgroup.procs")
		return err == nil || slices.Contains(strings.Fields(string(unified)), controller)
	})
}

// checkGroupCanRun fails if a directory above the agent, such as /opt at mode
// 0750, keeps a group's members from the command. Running it as one of them
// lets the kernel weigh the directories' groups and ACLs.
func checkGroupCanRun(ctx context.Context, name, gid string, agent spec.Digest) error {
	closed := layout.ClosedToOthers(bundle(agent))
	number, err := strconv.ParseUint(gid, 10, 32)
	if closed == "" || err != nil {
		return err
	}
	const nobody = 65534
	cmd := exec.CommandContext(ctx, program(agent), "--version")
	cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: nobody, Gid: uint32(number)}}
	if err := cmd.Run(); errors.Is(err, fs.ErrPermission) {
		return spec.Fail("check the host", fmt.Errorf("the group %q cannot run sandfleet, because it may not enter %s", name, closed),
			fmt.Sprintf("Run `chmod o+x %s`, which still hides what is in it, or `setfacl -m g:%s:x %[1]s`.", closed, name))
	}
	return nil
}
