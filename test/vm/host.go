//go:build linux

// Package vm gives tests a host with a kernel of its own, which they reach over
// SSH alone: a lab host that is moved onto an emulated machine, or one that the
// person who runs the tests has given.
package vm

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/sandfleet/terraform-provider-sandfleet/test/lab"
)

// A Host runs commands as root.
type Host struct {
	User, KeyFile, Address string
	Port                   int

	// trust is the ssh option that lets the client recognise the host.
	trust string
	// control is the socket of the one connection that all commands share.
	control string
	// machine is nil for a given host.
	machine *machine
}

// Emulated reports whether the host is in the lab, and so can reach its servers.
func (h *Host) Emulated() bool { return h.machine != nil }

// Alive returns a context that ends, with the cause, if the emulator crashes.
func (h *Host) Alive() context.Context {
	if h.machine == nil {
		return context.Background()
	}
	return h.machine.alive
}

// Command prepares a process on the host. It is killed if the emulator crashes.
func (h *Host) Command(argv ...string) *exec.Cmd {
	words := []string{"env", "PATH=/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin:/usr/lib/lab/bin"}
	if h.User != "root" {
		words = append([]string{"sudo", "-n"}, words...)
	}
	for _, word := range argv {
		words = append(words, "'"+strings.ReplaceAll(word, "'", `'\''`)+"'")
	}
	return exec.CommandContext(h.Alive(), "ssh", "-F", os.DevNull, "-i", h.KeyFile, "-l", h.User, "-p", strconv.Itoa(h.Port), "-o", h.trust,
		"-o", "BatchMode=yes", "-o", "LogLevel=ERROR", "-o", "ConnectTimeout=30", "-o", "ServerAliveInterval=30",
		"-o", "KexAlgorithms=curve25519-sha256", "-o", "ControlMaster=auto", "-o", "ControlPersist=yes", "-S", h.control,
		h.Address, strings.Join(words, " "))
}

// Exec runs a shell script, which may fail.
func (h *Host) Exec(t *testing.T, script string) lab.Result {
	t.Helper()
	must(t, context.Cause(h.Alive()))
	return lab.Capture(t, h.Command("sh", "-c", script))
}

// Run returns the output of a shell script, which must succeed.
func (h *Host) Run(t *testing.T, script string) string {
	t.Helper()
	result := h.Exec(t, script)
	if result.Code != 0 {
		t.Fatalf("%s: %s", script, result)
	}
	return strings.TrimSpace(result.Stdout)
}

// Await polls until the script succeeds.
func (h *Host) Await(t *testing.T, script string) {
	t.Helper()
	Eventually(t, func() error {
		if result := h.Exec(t, script); result.Code != 0 {
			return errors.New(script + ": " + result.String())
		}
		return nil
	})
}

// Footprint lists what a sandbox or a pool could leave behind.
func (h *Host) Footprint(t *testing.T) string {
	t.Helper()
	return h.Run(t, `{
		cat /proc/[0-9]*/comm | grep -E 'firecracker|jailer|runsc|gvisor|sandfleet|^exe$'
		awk '{ print $5 }' /proc/1/mountinfo | grep -E 'sandfleet|netns'
		ls /sys/class/net
		find /sys/fs/cgroup /etc/systemd/system /run/systemd/transient -name '*sandfleet*'
		find /opt/sandfleet /var/lib/sandfleet /run/sandfleet /usr/local/bin/sandfleet -maxdepth 0
		ls /var/lib/sandfleet/sandboxes
	} 2>/dev/null | sort`)
}

// AwaitFootprint polls until the host is as it was when Footprint returned want.
func (h *Host) AwaitFootprint(t *testing.T, want string) {
	t.Helper()
	Eventually(t, func() error {
		if now := h.Footprint(t); now != want {
			return fmt.Errorf("the host has:\n%s\nbefore, it had:\n%s", now, want)
		}
		return nil
	})
}

// Reboot returns when the host answers again.
func (h *Host) Reboot(t *testing.T) {
	t.Helper()
	const bootID = "cat /proc/sys/kernel/random/boot_id"
	before := h.Run(t, bootID)
	if h.machine != nil {
		h.machine.exitExpected.Store(true)
	}
	h.Exec(t, "systemctl reboot") // the connection may end first
	if h.machine != nil {
		h.machine.awaitReboot(t)
		h.PowerCycle(t)
	}
	h.Await(t, fmt.Sprintf(`[ "$(%s)" != %s ]`, bootID, before))
}

// PowerCycle boots an emulated host afresh from its disk, in whatever state it is.
func (h *Host) PowerCycle(t *testing.T) {
	t.Helper()
	h.machine.stop()
	h.machine.start(t)
	// The shared connection would take minutes to notice that its peer is gone.
	h.control = filepath.Join(h.machine.dir, fmt.Sprint("ssh", time.Now().UnixMilli()))
	h.Await(t, "systemctl is-system-running --wait | grep -Ex 'running|degraded'")
}

// Eventually is [lab.Eventually] for a host that is many times slower.
func Eventually(t *testing.T, check func() error) {
	t.Helper()
	deadline := time.Now().Add(5 * time.Minute)
	for err := check(); err != nil; err = check() {
		if time.Now().After(deadline) {
			t.Fatal(err)
		}
		time.Sleep(time.Second)
	}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
