//go:build linux

package containers

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"syscall"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/spec"
)

// run goes through containerd, the shim and the launcher. It leaves out CRI,
// which would need a pause image and the cluster's network.
func (c containerd) run(ctx context.Context, t trial) error {
	pid, err := containerdService.mainPID(ctx)
	if err != nil || pid == 0 {
		return cmp.Or(err, errStopped)
	}
	daemon := fmt.Sprintf("/proc/%d/exe", pid)
	ctr, err := findCtr(daemon)
	if err != nil {
		return err
	}
	c.removeTrial(ctx, ctr)
	defer c.removeTrial(ctx, ctr)
	err = ctr.do(ctx, append([]string{
		"run", "--rm", "--runtime", t.entry.Program, "--runtime-config-path", t.entry.Options,
		"--annotation", "io.kubernetes.cri.container-type=sandbox", "--cgroup", "/" + trialName,
		"--mount", "type=bind,options=bind:ro,dst=" + trialProgram + ",src=" + t.agent,
		"--rootfs", t.root, trialName,
	}, t.command()...)...)
	// The shim reports exit status 128 for a sandbox that has ended before the
	// shim began to wait for it, so what the agent printed counts too.
	if err == nil || strings.Contains(err.Error(), "sandfleet version ") {
		return nil
	}
	return explainShim(err, version(ctx, filepath.Join(t.bundle, "runsc"), `version (?:release-)?(\S+)`), version(ctx, daemon, `\sv?(\d+\.\d+\.\d+)`))
}

// explainShim recognises a shim that is too new for containerd. Since gVisor
// 20260520.0 it answers in JSON, which containerd 1.6 takes for an address, and
// later ones ask for version 3 of the task API, which came with containerd 2.0.
func explainShim(err error, gvisor, containerd string) error {
	if regexp.MustCompile(`unsupported shim version|\{\\*"version\\*"`).MatchString(err.Error()) {
		return spec.Fail("", fmt.Errorf("containerd %s cannot use the shim of gVisor %s: %w", containerd, gvisor, err),
			"Upgrade containerd to 2.0 or later, or choose a gVisor from before 20260520.0.")
	}
	return spec.Fail("", fmt.Errorf("gVisor %s under containerd %s: %w", gvisor, containerd, err), "Read `journalctl -u containerd` on the host.")
}

// version returns the first group of pattern in a program's --version.
func version(ctx context.Context, program, pattern string) string {
	said, _ := output(ctx, program, "--version")
	if match := regexp.MustCompile(pattern).FindStringSubmatch(said); match != nil {
		return match[1]
	}
	return "of an unknown version"
}

// A ctr is the path of containerd's own client.
type ctr string

// findCtr looks beside the daemon first, since sudo's PATH may not lead there.
func findCtr(daemon string) (ctr, error) {
	program, _ := os.Readlink(daemon)
	for _, name := range []string{filepath.Join(filepath.Dir(program), "ctr"), "ctr"} {
		if path, err := exec.LookPath(name); err == nil {
			return ctr(path), nil
		}
	}
	return "", spec.Fail("find ctr", fmt.Errorf("it is neither beside %s nor on the PATH", program), "Install it: it is part of every release of containerd.")
}

// do works in a namespace of the trial's own, where the kubelet does not look.
func (c ctr) do(ctx context.Context, args ...string) error {
	_, err := output(ctx, string(c), append([]string{"--address", containerdSocket, "--namespace", trialName}, args...)...)
	return err
}

// removeTrial ignores errors, since most say that there is nothing to remove.
func (containerd) removeTrial(ctx context.Context, ctr ctr) {
	ctx, cancel := cleanupContext(ctx)
	defer cancel()
	if ctr.do(ctx, "namespaces", "remove", trialName) != nil {
		_ = ctr.do(ctx, "tasks", "delete", "--force", trialName)
		_ = ctr.do(ctx, "containers", "delete", trialName)
		_ = ctr.do(ctx, "namespaces", "remove", trialName)
	}
	// containerd leaves a shim running if it cannot understand the shim's answer.
	processes, _ := filepath.Glob("/proc/[0-9]*")
	for _, process := range processes {
		args, _ := os.ReadFile(process + "/cmdline")
		program, _ := os.Readlink(process + "/exe")
		if filepath.Base(program) == spec.GVisorShim && bytes.Contains(args, []byte("\x00-namespace\x00"+trialName+"\x00")) {
			pid, _ := strconv.Atoi(filepath.Base(process))
			_ = syscall.Kill(pid, syscall.SIGKILL)
		}
	}
}
