//go:build linux

package cgroup

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/spec"
)

// Start starts cmd inside the group. The process is born there, so nothing
// that it forks or allocates escapes the limits.
func (g *Group) Start(cmd *exec.Cmd) error {
	if !g.parent.unified {
		return g.startFromInside(cmd)
	}
	dir, err := os.Open(g.file("memory", "."))
	if err != nil {
		return err
	}
	defer dir.Close()
	if cmd.SysProcAttr == nil {
		cmd.SysProcAttr = &syscall.SysProcAttr{}
	}
	cmd.SysProcAttr.UseCgroupFD, cmd.SysProcAttr.CgroupFD = true, int(dir.Fd())
	err = cmd.Start()
	// Linux 5.6 finds the arguments too long, and older kernels lack the call.
	if errors.Is(err, syscall.E2BIG) || errors.Is(err, syscall.ENOSYS) {
		return spec.Fail("start a process in a cgroup", err, "The host needs Linux 5.7 or later, and must allow the clone3 system call.")
	}
	return err
}

// startFromInside moves the forking thread into the group, and back afterwards.
// Version 1 lets a single thread change its cgroup.
func (g *Group) startFromInside(cmd *exec.Cmd) (err error) {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	for _, dir := range g.parent.distinctDirs() {
		if err := write(filepath.Join(dir, machineName, "tasks"), "0"); err != nil {
			return err
		}
		defer func() { err = errors.Join(err, write(filepath.Join(dir, "tasks"), "0")) }()
	}
	return cmd.Start()
}

// Kill kills every process in the group, and waits until they are gone.
func (g *Group) Kill(ctx context.Context) error {
	for pause := time.Millisecond; ; pause = min(2*pause, 50*time.Millisecond) {
		listing, err := os.ReadFile(g.file("memory", "cgroup.procs"))
		if err != nil || len(listing) == 0 {
			return err
		}
		for field := range strings.FieldsSeq(string(listing)) {
			if pid, _ := strconv.Atoi(field); pid > 0 && pid != os.Getpid() {
				_ = syscall.Kill(pid, syscall.SIGKILL) // it may have just ended
			}
		}
		select {
		case <-time.After(pause):
		case <-ctx.Done():
			return fmt.Errorf("processes %s do not end: %w", strings.Fields(string(listing)), ctx.Err())
		}
	}
}

// Usage counts what the group has run into since it was made.
type Usage struct {
	// OOMKills is how many processes the kernel killed for lack of memory.
	OOMKills uint64
	// Periods is how many scheduling periods the group ran in, and Throttled
	// in how many of them it used up its CPU quota.
	Periods, Throttled uint64
}

// Usage reads the counters. One that cannot be read is zero.
func (g *Group) Usage() Usage {
	cpu := counters(g.file("cpu", "cpu.stat"))
	return Usage{
		OOMKills:  counters(g.memoryEvents())["oom_kill"],
		Periods:   cpu["nr_periods"],
		Throttled: cpu["nr_throttled"],
	}
}

// memoryEvents names the file that counts kills for lack of memory.
func (g *Group) memoryEvents() string {
	if g.parent.unified {
		return g.file("memory", "memory.events")
	}
	return g.file("memory", "memory.oom_control")
}

func counters(file string) map[string]uint64 {
	content, _ := os.ReadFile(file)
	values := map[string]uint64{}
	for line := range strings.Lines(string(content)) {
		name, value, _ := strings.Cut(strings.TrimSpace(line), " ")
		values[name], _ = strconv.ParseUint(value, 10, 64)
	}
	return values
}
