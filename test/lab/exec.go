//go:build linux

package lab

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// Result is how a command ended.
type Result struct {
	Stdout, Stderr string
	Code           int
}

func (r Result) String() string {
	return fmt.Sprintf("exit code %d\nstdout: %s\nstderr: %s", r.Code, r.Stdout, r.Stderr)
}

// Run runs a shell script on the host as root, without SSH, and returns its
// output without the final newline. The test fails unless the script succeeds.
func (h *Host) Run(t T, script string) string {
	t.Helper()
	result := h.Exec(t, script)
	if result.Code != 0 {
		t.Fatalf("%s: %s\n%s", h.Name, script, result)
	}
	return strings.TrimSuffix(result.Stdout, "\n")
}

// Exec is Run for scripts that may fail.
func (h *Host) Exec(t T, script string) Result {
	t.Helper()
	return Capture(t, h.Command("sh", "-c", script))
}

// Command prepares a process on the host, as root. The process that it starts
// here is nsenter, which passes on exit codes but not signals: those go to the
// process group, -cmd.Process.Pid.
func (h *Host) Command(argv ...string) *exec.Cmd {
	if h.running == nil {
		return &exec.Cmd{Path: argv[0], Args: argv, Err: fmt.Errorf("%s is not running", h.Name)}
	}
	argv = h.running.inner.wrap(append([]string{"nsenter", "--all", "--target", h.running.pid(), "--"}, argv...)...)
	cmd := exec.Command(argv[0], argv[1:]...)
	cmd.Env = []string{"HOME=/root", "PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin:" + toolsDir}
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	return cmd
}

// SSH runs a command line through OpenSSH's client, logged in as user.
func (h *Host) SSH(t T, user, command string) Result {
	t.Helper()
	return Capture(t, h.SSHCommand(user, command))
}

// SSHCommand prepares what SSH runs. Flags, such as -tt, go to the client.
func (h *Host) SSHCommand(user, command string, flags ...string) *exec.Cmd {
	args := []string{
		"-F", os.DevNull, "-i", current.key.File, "-l", user,
		"-o", "BatchMode=yes", "-o", "IdentitiesOnly=yes", "-o", "LogLevel=ERROR",
		"-o", "UserKnownHostsFile=" + filepath.Join(h.dir, "known_hosts"),
		// The default, post-quantum exchange costs a tenth of a second.
		"-o", "KexAlgorithms=curve25519-sha256",
	}
	return exec.Command("ssh", append(append(args, flags...), h.Address, command)...)
}

// Capture runs cmd to its end. The test fails if cmd cannot start, or hangs.
func Capture(t T, cmd *exec.Cmd) Result {
	t.Helper()
	const limit = 5 * time.Minute
	var stdout, stderr strings.Builder
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	// A daemon that the command left behind may hold its output open.
	cmd.WaitDelay = 5 * time.Second
	must(t, cmd.Start())
	ctx, cancel := context.WithTimeout(context.Background(), limit)
	defer cancel()
	stop := context.AfterFunc(ctx, func() {
		if cmd.SysProcAttr != nil && cmd.SysProcAttr.Setpgid {
			_ = unix.Kill(-cmd.Process.Pid, unix.SIGKILL)
		}
		_ = cmd.Process.Kill()
	})
	_ = cmd.Wait()
	result := Result{stdout.String(), stderr.String(), exitCode(cmd.ProcessState.Sys().(syscall.WaitStatus))}
	if !stop() {
		t.Fatalf("still running after %s: %s\n%s", limit, cmd.Args[len(cmd.Args)-1], result)
	}
	return result
}
