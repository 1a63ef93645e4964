//go:build linux

package guest

import (
	"errors"
	"os"
	"os/signal"
	"strconv"
	"sync"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/guest/wire"
)

// reaper collects every child, the orphans that process 1 inherits included.
// It is the only caller of wait, so the init does not use os/exec.
type reaper struct {
	// mu is held across fork, wait and kill, so that a pid in children has
	// never been reaped, and so never reused.
	mu       sync.Mutex
	children map[int]*child
	// ownOnly leaves other children of this process alone, for [ServeUnconfined].
	ownOnly bool
}

// child is the leader of a process group that the init started.
type child struct {
	reaper *reaper
	pid    int
	exited chan struct{}
	exit   wire.Exit // valid once exited is closed
}

func startReaper() *reaper {
	// The kernel shields process 1 only from signals that it has no handler
	// for, and Go has handlers that exit. Ignoring them instead would be
	// inherited by the workload.
	signal.Notify(make(chan os.Signal, 1),
		syscall.SIGHUP, syscall.SIGINT, syscall.SIGQUIT, syscall.SIGABRT, syscall.SIGTERM, syscall.SIGPIPE,
		syscall.SIGSEGV, syscall.SIGBUS, syscall.SIGFPE, syscall.SIGILL, syscall.SIGTRAP, syscall.SIGSYS, syscall.SIGSTKFLT)

	r := &reaper{children: map[int]*child{}}
	deaths := make(chan os.Signal, 1)
	signal.Notify(deaths, syscall.SIGCHLD)
	go func() {
		for range deaths {
			for r.reap(-1) {
			}
		}
	}()
	return r
}

// reap collects one child that has ended, and says whether there may be more.
func (r *reaper) reap(which int) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	var status syscall.WaitStatus
	pid, err := syscall.Wait4(which, &status, syscall.WNOHANG, nil)
	if c := r.children[pid]; c != nil {
		delete(r.children, pid)
		c.exit.Code = status.ExitStatus()
		if status.Signaled() {
			c.exit = wire.Exit{Code: 128 + int(status.Signal()), Signal: int(status.Signal())}
		}
		close(c.exited)
	}
	return pid > 0 || errors.Is(err, syscall.EINTR)
}

func (r *reaper) fork(program string, args []string, attributes *syscall.ProcAttr) (*child, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	pid, err := syscall.ForkExec(program, args, attributes)
	if err != nil {
		return nil, err
	}
	c := &child{reaper: r, pid: pid, exited: make(chan struct{})}
	r.children[pid] = c
	if r.ownOnly {
		go func() {
			for errors.Is(unix.Waitid(unix.P_PID, pid, new(unix.Siginfo), unix.WEXITED|unix.WNOWAIT, nil), unix.EINTR) {
			}
			r.reap(pid)
		}()
	}
	return c, nil
}

// signal reaches the child's whole group, unless the child has exited.
func (c *child) signal(sig syscall.Signal) error {
	c.reaper.mu.Lock()
	defer c.reaper.mu.Unlock()
	if c.reaper.children[c.pid] != c {
		return nil
	}
	if err := syscall.Kill(-c.pid, sig); !errors.Is(err, syscall.ESRCH) {
		return err
	}
	return nil
}

// announceResize sends the SIGWINCH that a terminal with SilentResize does not.
// Such a terminal hides its foreground group too, so the whole session gets it.
func (c *child) announceResize() {
	for _, pid := range otherProcesses() {
		if session, _ := unix.Getsid(pid); session == c.pid {
			_ = syscall.Kill(pid, syscall.SIGWINCH) // it may have just ended
		}
	}
}

// otherProcesses lists every process but this one.
func otherProcesses() (pids []int) {
	entries, _ := os.ReadDir("/proc")
	self := os.Getpid()
	for _, entry := range entries {
		if pid, err := strconv.Atoi(entry.Name()); err == nil && pid != self {
			pids = append(pids, pid)
		}
	}
	return pids
}
