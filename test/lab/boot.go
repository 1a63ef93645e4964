//go:build linux

package lab

import (
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"
)

// The signals that end a host's process 1.
const (
	powerCut = unix.SIGKILL
	shutdown = syscall.Signal(38) // SIGRTMIN+4 asks systemd to power off
)

// boot is one life of a host.
type boot struct {
	nspawn  *exec.Cmd
	exited  chan struct{}
	cgroups cgroups // around the whole host
	leader  int     // its systemd
	inner   cgroups // where its systemd is
}

func (b *boot) pid() string { return strconv.Itoa(b.leader) }

func (h *Host) start() (err error) {
	if h.running != nil {
		return errors.New("the host is running already")
	}
	b := &boot{exited: make(chan struct{})}
	if b.cgroups, err = current.Cgroups.child(h.Name); err != nil {
		return err
	}
	if err := errors.Join(b.cgroups.limit(h.memoryMiB, h.cpus), h.plugIn()); err != nil {
		return err
	}
	console, err := os.Create(filepath.Join(h.dir, "console"))
	if err != nil {
		return err
	}
	defer console.Close()
	b.nspawn = h.nspawn(b.cgroups)
	b.nspawn.Stdout, b.nspawn.Stderr = console, console
	if err := b.nspawn.Start(); err != nil {
		return err
	}
	go func() {
		_ = b.nspawn.Wait()
		close(b.exited)
	}()
	h.running = b
	if err := h.awaitBoot(); err != nil {
		output, _ := os.ReadFile(console.Name())
		return fmt.Errorf("boot: %w\n%s", err, output)
	}
	return nil
}

func (h *Host) nspawn(place cgroups) *exec.Cmd {
	argv := []string{
		"systemd-nspawn", "--quiet", "--register=no", "--keep-unit", "--capability=all", "--console=read-only",
		"--resolv-conf=off", "--timezone=off", "--link-journal=no", "--settings=no",
		"--machine=" + h.Name, "--directory=" + h.root(), "--network-namespace-path=" + h.NetworkNamespace(),
	}
	if _, err := os.Stat("/dev/net/tun"); err == nil {
		argv = append(argv, "--bind=/dev/net/tun")
	}
	argv = place.wrap(append(argv, initPath)...)
	cmd := exec.Command(argv[0], argv[1:]...)
	cmd.Env = []string{
		"PATH=" + os.Getenv("PATH"),
		"SYSTEMD_SECCOMP=0",
		// Only the sysctls of the host's own network: the others are the machine's.
		"SYSTEMD_NSPAWN_API_VFS_WRITABLE=network",
		"SYSTEMD_NSPAWN_LOCK=0",
		"SYSTEMD_NSPAWN_UNIFIED_HIERARCHY=" + strconv.FormatBool(unifiedCgroups()),
	}
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	return cmd
}

func (h *Host) awaitBoot() (err error) {
	b := h.running
	err = poll(patience, func() error {
		if b.ended() {
			return nil
		}
		return greets(net.JoinHostPort(h.Address, "22"))
	})
	if err != nil {
		return err
	}
	if b.leader = childOf(b.nspawn.Process.Pid); b.leader == 0 {
		return errors.New("systemd-nspawn exited")
	}
	if b.inner, err = cgroupsOf(b.pid()); err != nil {
		return err
	}
	for controllers, dir := range b.inner {
		// systemd removes init.scope from a v1 hierarchy when no unit needs that controller.
		if controllers != "" && controllers != "name=systemd" {
			b.inner[controllers] = strings.TrimSuffix(dir, "/init.scope")
		}
	}
	if unifiedCgroups() {
		// The host sees only this part of its cgroup, and must see its limits.
		if err := (cgroups{"": filepath.Dir(b.inner[""])}).limit(h.memoryMiB, h.cpus); err != nil {
			return err
		}
	}
	return poll(patience, func() error {
		out, _ := h.Command("systemctl", "is-system-running").CombinedOutput()
		if state := strings.TrimSpace(string(out)); state != "running" && state != "degraded" {
			return fmt.Errorf("systemd says %q", state)
		}
		return nil
	})
}

func greets(address string) error {
	conn, err := net.DialTimeout("tcp", address, time.Second)
	if err != nil {
		return err
	}
	defer conn.Close()
	_ = conn.SetDeadline(time.Now().Add(10 * time.Second))
	_, err = io.ReadFull(conn, make([]byte, len("SSH-")))
	return err
}

// childOf returns a child of the process, or 0.
func childOf(parent int) int {
	processes, _ := procfs.AllProcs()
	for _, process := range processes {
		if stat, err := process.Stat(); err == nil && stat.PPID == parent {
			return process.PID
		}
	}
	return 0
}

func (b *boot) ended() bool {
	select {
	case <-b.exited:
		return true
	default:
		return false
	}
}

func (h *Host) stop(how syscall.Signal) error {
	b := h.running
	if b == nil {
		return nil
	}
	if leader := childOf(b.nspawn.Process.Pid); leader != 0 && !b.ended() {
		_ = unix.Kill(leader, how)
	}
	select {
	case <-b.exited:
	case <-time.After(patience):
		return fmt.Errorf("%s still runs after %s", h.Name, patience)
	}
	h.running = nil
	return errors.Join(h.unplug(), b.cgroups.remove())
}
