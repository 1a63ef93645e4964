//go:build linux

package guest

import (
	"errors"
	"fmt"
	"os"
	"runtime"
	"slices"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/guest/wire"
)

// rootCapabilities are what a workload that runs as root keeps: enough to
// install packages, and nothing that lifts a limit or reaches into the init.
var rootCapabilities = []uintptr{
	unix.CAP_CHOWN, unix.CAP_DAC_OVERRIDE, unix.CAP_FOWNER, unix.CAP_FSETID, unix.CAP_KILL,
	unix.CAP_SETGID, unix.CAP_SETUID, unix.CAP_SETPCAP, unix.CAP_SETFCAP,
	unix.CAP_NET_BIND_SERVICE, unix.CAP_SYS_CHROOT, unix.CAP_AUDIT_WRITE,
}

// launcher starts the workload's processes from one confined thread. Go runs
// no code between fork and exec, but a child inherits the confinement of the
// thread that forks it, which saves starting a helper for every command.
type launcher struct {
	children *reaper
	system   syscall.SysProcAttr
	thread   chan func()
	// sharesMemory says that the init and the workload are under one memory limit of a Linux kernel.
	sharesMemory bool
}

func newLauncher(children *reaper, limits *limits, setup wire.Setup) (*launcher, error) {
	l := &launcher{children: children, thread: make(chan func()), sharesMemory: limits.kind == wire.CgroupHost}
	go func() {
		runtime.LockOSThread() // for good: no other goroutine may run confined
		for job := range l.thread {
			job()
		}
	}()
	err := l.onThread(func() (err error) {
		if l.system, err = limits.enter(); err != nil {
			return err
		}
		if kernel := setup.Traits.SharedKernel; kernel != nil {
			if err := confine(*kernel); err != nil {
				return err
			}
		}
		return dropPrivileges(setup.AllowRoot)
	})
	return l, err
}

func (l *launcher) start(p program) (started *child, err error) {
	err = l.onThread(func() (err error) {
		if l.sharesMemory {
			// The child inherits this, so at the limit the kernel kills it before the init.
			// For this moment the init is as likely to die as a command of its size. Setting
			// the child's score afterwards would miss for good whatever it had forked by then.
			setOOMScore("1000")
			defer setOOMScore("0")
		}
		started, err = p.start(l.children, l.system)
		return err
	})
	return started, err
}

// setOOMScore is best effort: without it the largest process dies, which is seldom the init.
func setOOMScore(score string) { _ = os.WriteFile("/proc/self/oom_score_adj", []byte(score), 0) }

func (l *launcher) onThread(job func() error) error {
	done := make(chan error)
	l.thread <- func() { done <- job() }
	return <-done
}

// dropPrivileges takes effect at the next exec by a child of this thread.
func dropPrivileges(allowSetID bool) error {
	for capability := range uintptr(64) {
		if slices.Contains(rootCapabilities, capability) {
			continue
		}
		err := unix.Prctl(unix.PR_CAPBSET_DROP, capability, 0, 0, 0)
		if errors.Is(err, unix.EINVAL) {
			break // past the kernel's last capability
		}
		if err != nil {
			return fmt.Errorf("drop capability %d: %w", capability, err)
		}
	}
	// Inheritable capabilities would pass the bounding set by.
	header := unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}
	var sets [2]unix.CapUserData
	if err := unix.Capget(&header, &sets[0]); err != nil {
		return fmt.Errorf("read capabilities: %w", err)
	}
	sets[0].Inheritable, sets[1].Inheritable = 0, 0
	if err := unix.Capset(&header, &sets[0]); err != nil {
		return fmt.Errorf("clear inheritable capabilities: %w", err)
	}
	if allowSetID {
		return nil
	}
	if err := unix.Prctl(unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0); err != nil {
		return fmt.Errorf("disable set-user-ID programs: %w", err)
	}
	return nil
}
