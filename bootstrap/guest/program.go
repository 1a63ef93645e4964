//go:build linux

package guest

import (
	"cmp"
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
	// file is what to run, if it is not to be found by args[0].
	file string
}

// start begins from system, which may already name a cgroup.
func (p program) start(children *reaper, system syscall.SysProcAttr) (*child, error) {
	if len(p.args) == 0 {
		return nil, &wire.Error{Code: wire.NotFound, Message: "the image has no entrypoint or command: give a command"}
	}
	if info, err := os.Stat(p.dir); err != nil || !info.IsDir() {
		return nil, &wire.Error{Code: wire.WrongKind, Message: fmt.Sprintf("the working directory %q is not a directory in the sandbox", p.dir)}
	}
	candidates := p.lookPath()
	if len(candidates) == 0 {
		return nil, &wire.Error{Code: wire.NotFound, Message: fmt.Sprintf("%.200s: command not found", p.args[0])}
	}
	system.Setsid, system.Setctty = true, p.terminal
	system.Credential = &syscall.Credential{Uid: p.user.uid, Gid: p.user.gid, Groups: p.user.groups, NoSetGroups: os.Getuid() != 0}
	var started *child
	var file string
	var err error
	// As in execvp, a file that the user may not run gives way to a later one.
	for _, file = range candidates {
		started, err = children.fork(file, p.args, &syscall.ProcAttr{Dir: p.dir, Env: p.env, Files: p.stdio[:], Sys: &system})
		if !errors.Is(err, syscall.EACCES) {
			break
		}
	}
	if err == nil {
		return started, nil
	}
	return nil, p.explain(file, err)
}

func (p program) explain(file string, err error) *wire.Error {
	refusal := &wire.Error{Code: wire.NotExecutable, Message: fmt.Sprintf("%.200s: %v", p.args[0], err)}
	switch {
	case errors.Is(err, syscall.ENOENT):
		refusal.Code = wire.NotFound
		if _, err := os.Stat(file); err == nil {
			refusal.Message += " (the file exists, but the image lacks its interpreter or dynamic loader)"
		}
	case errors.Is(err, syscall.EAGAIN):
		refusal.Message += " (the sandbox is at its limit of processes)"
	case errors.Is(err, syscall.EACCES):
		refusal.Message += fmt.Sprintf(" (user %d may not run it, or may not enter %.200q)", p.user.uid, p.dir)
	}
	return refusal
}

// lookPath lists the files that the command's name may stand for, in order.
func (p program) lookPath() (files []string) {
	name := cmp.Or(p.file, p.args[0])
	if strings.Contains(name, "/") {
		return []string{name}
	}
	for dir := range strings.SplitSeq(getenv(p.env, "PATH"), ":") {
		if !path.IsAbs(dir) {
			dir = path.Join(p.dir, dir)
		}
		if info, err := os.Stat(path.Join(dir, name)); err == nil && !info.IsDir() {
			files = append(files, path.Join(dir, name))
		}
	}
	return files
}
