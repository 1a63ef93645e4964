//go:build linux

package guest

import (
	"errors"
	"fmt"
	"os"
	"path"
	"strings"
	"syscall"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/guest/wire"
)

// program is a process to start in a session of its own.
type program struct {
	args, env []string
	dir       string
	user      user
	stdio     [3]uintptr
	// terminal makes standard input the controlling terminal.
	terminal bool
}

// start begins from system, which may already name a cgroup.
func (p program) start(children *reaper, system syscall.SysProcAttr) (*child, error) {
	if len(p.args) == 0 {
		return nil, &wire.Error{Code: wire.NotFound, Message: "the image has no entrypoint or command: give a command"}
	}
	if info, err := os.Stat(p.dir); err != nil || !info.IsDir() {
		return nil, fmt.Errorf("the working directory %q is not a directory in the sandbox", p.dir)
	}
	file, found := p.lookPath()
	if !found {
		return nil, &wire.Error{Code: wire.NotFound, Message: fmt.Sprintf("%.200s: command not found", p.args[0])}
	}
	system.Setsid, system.Setctty = true, p.terminal
	system.Credential = &syscall.Credential{Uid: p.user.uid, Gid: p.user.gid, Groups: p.user.groups}
	started, err := children.fork(file, p.args, &syscall.ProcAttr{Dir: p.dir, Env: p.env, Files: p.stdio[:], Sys: &system})
	if err == nil {
		return started, nil
	}
	refusal := &wire.Error{Code: wire.NotExecutable, Message: fmt.Sprintf("%.200s: %v", p.args[0], err)}
	switch {
	case errors.Is(err, syscall.ENOENT):
		refusal.Code = wire.NotFound
		if _, err := os.Stat(file); err == nil {
			refusal.Message += " (the file exists, but the image lacks its interpreter or dynamic loader)"
		}
	case errors.Is(err, syscall.EAGAIN):
		refusal.Message += " (the sandbox is at its limit of processes)"
	}
	return nil, refusal
}

// lookPath searches as a shell does: it prefers an executable file, and falls
// back on one that will fail with "permission denied".
func (p program) lookPath() (file string, found bool) {
	name := p.args[0]
	if strings.Contains(name, "/") {
		return name, true
	}
	for dir := range strings.SplitSeq(getenv(p.env, "PATH"), ":") {
		if !path.IsAbs(dir) {
			dir = path.Join(p.dir, dir)
		}
		candidate := path.Join(dir, name)
		info, err := os.Stat(candidate)
		if err != nil || info.IsDir() {
			continue
		}
		if info.Mode()&0o111 != 0 {
			return candidate, true
		}
		file, found = candidate, true
	}
	return file, found
}
