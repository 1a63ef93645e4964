//go:build linux

package bubblewrap

import (
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"os/exec"
	"runtime"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/guest/system"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/guest/wire"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/runtimes/machine"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/runtimes/mountns"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/spec"
)

// A process is bwrap. The init is its child and dies with it, and every command
// dies with the init.
type process struct {
	config   machine.Config
	settings spec.Bubblewrap
	cmd      *exec.Cmd
	stream   *os.File
	log      machine.Log
	ended    chan error
	// disk is the top directory of the scratch disk, and diskNumber that of its loop device.
	disk       *os.File
	diskNumber int
}

func start(config machine.Config, settings spec.Bubblewrap) (*process, error) {
	stream, guest, err := machine.NewStream()
	if err != nil {
		return nil, err
	}
	defer guest.Close()
	p := &process{config: config, settings: settings, stream: stream, ended: make(chan error, 1)}
	started := make(chan error, 1)
	go func() {
		// bwrap dies with the thread that started it, so this one stays until then.
		err := mountns.Run(func() error {
			if err := p.prepareAndStart(guest); err != nil {
				return err
			}
			started <- nil
			p.ended <- p.cmd.Wait()
			return nil
		})
		if err != nil {
			started <- err
		}
	}()
	if err := <-started; err != nil {
		_, _ = stream.Close(), p.disk.Close()
		return nil, err
	}
	return p, nil
}

// prepareAndStart changes its thread's namespaces and credentials for good.
func (p *process) prepareAndStart(guest *os.File) error {
	disks, err := attachDisks(p.config)
	if err != nil {
		return err
	}
	defer disks.close()
	p.diskNumber = disks.scratch.number
	ids, err := idsFor(disks.scratch)
	if err == nil {
		err = errors.Join(setStage(p.config, p.settings.SELinux), joinNetwork(p.config.Netns, ids))
	}
	if err == nil {
		err = actAs(ids.HostID)
	}
	if err != nil {
		return err
	}
	gate, err := p.startWaiting(guest, ids)
	if err != nil {
		return fmt.Errorf("start bwrap: %w", err)
	}
	defer gate.Close()
	if err = raiseFileLimit(p.cmd.Process.Pid); err == nil {
		p.disk, err = mountRoot(disks, p.cmd.Process.Pid, p.settings.SELinux)
	}
	if err != nil {
		p.Kill()
		return errors.Join(err, p.log.Explain("bwrap", p.cmd.Wait()))
	}
	return nil
}

// startWaiting starts bwrap in a new user namespace, where it waits until gate
// is closed. The root's mounts need that namespace to exist.
func (p *process) startWaiting(guest *os.File, ids syscall.SysProcIDMap) (gate *os.File, err error) {
	filter, err := filterFile(p.settings.ExtraSyscalls[runtime.GOARCH])
	if err != nil {
		return nil, err
	}
	defer filter.Close()
	waiting, gate, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	defer waiting.Close()
	workload := p.config.Workload
	p.cmd = exec.Command(staged(programFile), arguments(p.settings)...)
	p.cmd.Env, p.cmd.Dir, p.cmd.WaitDelay = []string{}, "/", 2*time.Second
	p.cmd.Stdin, p.cmd.Stdout, p.cmd.Stderr = guest, &p.log, &p.log
	p.cmd.ExtraFiles = []*os.File{workload.Threads, workload.PIDEvents, workload.MemoryEvents, waiting, filter}
	p.cmd.SysProcAttr = &syscall.SysProcAttr{
		Cloneflags:  unix.CLONE_NEWUSER,
		UidMappings: []syscall.SysProcIDMap{ids}, GidMappings: []syscall.SysProcIDMap{ids}, GidMappingsEnableSetgroups: true,
		Credential: &syscall.Credential{},
		// If the supervisor dies first, bwrap must not take the closing of the gate for a go-ahead.
		Pdeathsig: syscall.SIGKILL,
	}
	if err := p.config.Start(p.cmd); err != nil {
		return nil, errors.Join(err, gate.Close())
	}
	return gate, nil
}

// joinNetwork moves the thread into the sandbox's network namespace. That belongs
// to the host, so no capability in the sandbox counts there: it is opened to low
// ports and to ping instead, as container engines do.
func joinNetwork(path string, ids syscall.SysProcIDMap) error {
	namespace, err := os.Open(path)
	if err != nil {
		return err
	}
	defer namespace.Close()
	if err := unix.Setns(int(namespace.Fd()), unix.CLONE_NEWNET); err != nil {
		return fmt.Errorf("enter the network namespace: %w", err)
	}
	return errors.Join(
		os.WriteFile("/proc/sys/net/ipv4/ip_unprivileged_port_start", []byte("0"), 0),
		os.WriteFile("/proc/sys/net/ipv4/ping_group_range", fmt.Appendf(nil, "%d %d", ids.HostID, ids.HostID+ids.Size-1), 0))
}

// actAs gives the thread the sandbox's first ID, and leaves it root's capabilities.
// The kernel charges what a user namespace uses, such as inotify watches, to the
// user who made it. And an overlay does its own work as the user who mounted it,
// who must be one that the scratch disk's mapping knows.
func actAs(id int) error {
	const keepCapabilities, unchanged = 1 << 2, math.MaxUint32 // the first is SECBIT_NO_SETUID_FIXUP
	if err := errors.Join(unix.Prctl(unix.PR_SET_SECUREBITS, keepCapabilities, 0, 0, 0), unix.Setfsgid(id)); err != nil {
		return err
	}
	// Package unix would change every thread.
	if _, _, errno := unix.RawSyscall(unix.SYS_SETRESUID, unchanged, uintptr(id), uintptr(id)); errno != 0 {
		return fmt.Errorf("take the user ID %d: %w", id, errno)
	}
	return nil
}

// raiseFileLimit lifts systemd's soft limit of 1024 open files, which builds run into.
func raiseFileLimit(pid int) error {
	var limit unix.Rlimit
	if err := unix.Getrlimit(unix.RLIMIT_NOFILE, &limit); err != nil {
		return err
	}
	limit.Cur = min(limit.Max, system.OpenFiles)
	return unix.Prlimit(pid, unix.RLIMIT_NOFILE, &limit, nil)
}

func (p *process) Stream() io.ReadWriteCloser { return p.stream }

func (p *process) Traits() wire.Traits {
	shared := &wire.SharedKernel{AppArmorProfile: p.settings.AppArmorProfile}
	if p.settings.SELinux != nil {
		shared.SELinuxLabel = p.settings.SELinux.Process
	}
	return wire.Traits{Cgroup: wire.CgroupHost, SharedKernel: shared}
}

// Kill thaws the disk, since a process that waits for a frozen one cannot die.
func (p *process) Kill() {
	_ = p.cmd.Process.Kill()
	_ = control(p.disk, thawRequest)
}

func (p *process) Wait() error {
	err := <-p.ended
	p.Kill()
	_ = p.disk.Close()
	return p.log.Explain("bwrap", err)
}
