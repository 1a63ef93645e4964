//go:build linux

package lab

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"golang.org/x/sync/errgroup"
)

// Login is the user that every host has besides root. It has sudo without a
// password. Both accept [ClientKey].
const Login = "ops"

// A Host is a container that boots systemd and runs sshd on port 22.
type Host struct {
	Name     string // its hostname; DNS knows it as Name.example.com
	Address  string
	Address6 string
	HostKey  string // as in authorized_keys, without a newline

	settings
	number  int
	dir     string
	lowers  []string // the read-only parts of its root, topmost first
	durable bool
	running *boot
	fresh   snapshot
}

// NewHost boots a host, and removes it when the test ends.
func NewHost(t T, options ...Option) *Host {
	t.Helper()
	return NewHosts(t, 1, options...)[0]
}

// NewHosts boots several hosts at once.
func NewHosts(t T, count int, options ...Option) []*Host {
	t.Helper()
	Require(t)
	hosts := make([]*Host, count)
	for i := range hosts {
		hosts[i] = describeHost(t, options)
	}
	t.Cleanup(func() {
		if t.Failed() {
			for _, h := range hosts {
				h.logJournal(t)
			}
		}
		if err := each(hosts, (*Host).destroy); err != nil {
			t.Errorf("lab: %v", err)
		}
	})
	must(t, each(hosts, (*Host).create))
	return hosts
}

func describeHost(t T, options []Option) *Host {
	t.Helper()
	number := current.hosts.take(t)
	h := &Host{
		Name:     fmt.Sprintf("host%d", number),
		Address:  fmt.Sprintf("192.0.2.%d", number),
		Address6: fmt.Sprintf("2001:db8:1::%d", number),
		number:   number,
	}
	h.dir = filepath.Join(current.dir, h.Name)
	// Tests skip the cost of fsync on the root filesystem. Benchmarks must pay it.
	_, h.durable = t.(*testing.B)
	for _, option := range options {
		option.apply(&h.settings)
	}
	current.dns.Set(t, h.Name+".example.com", h.Address, h.Address6)
	return h
}

func each(hosts []*Host, do func(*Host) error) error {
	var group errgroup.Group
	for _, h := range hosts {
		group.Go(func() error {
			if err := do(h); err != nil {
				return fmt.Errorf("%s: %w", h.Name, err)
			}
			return nil
		})
	}
	return group.Wait()
}

func (h *Host) create() (err error) {
	if err := h.createDisk(); err != nil {
		return err
	}
	if err := h.start(); err != nil {
		return err
	}
	h.fresh, err = h.snapshot()
	return err
}

func (h *Host) destroy() error {
	return errors.Join(h.stop(powerCut), h.reconnect(), h.removeDisk())
}

// Stop shuts the host down in good order. Its disk stays.
func (h *Host) Stop(t T) {
	t.Helper()
	must(t, h.stop(shutdown))
}

// Crash stops the host as a power cut would: no process gets to clean up.
func (h *Host) Crash(t T) {
	t.Helper()
	must(t, h.stop(powerCut))
}

// Start boots a stopped host, and returns when systemd has finished booting.
func (h *Host) Start(t T) {
	t.Helper()
	must(t, h.start())
}

// Reboot is Stop and then Start. Links, rules, cgroups and /run are lost.
func (h *Host) Reboot(t T) {
	t.Helper()
	h.Stop(t)
	h.Start(t)
}

// Wipe replaces the host with a new one at the same address, as a cloud does
// when it recreates an instance. HostKey changes.
func (h *Host) Wipe(t T) {
	t.Helper()
	must(t, h.destroy())
	must(t, h.create())
}

// Path returns where this process finds one of the host's files. Absolute
// symbolic links on the way lead out of the host.
func (h *Host) Path(path string) string {
	if h.running == nil {
		return filepath.Join(h.root(), path)
	}
	return filepath.Join("/proc", h.running.pid(), "root", path)
}

// WriteFile writes a file on the host, and the directories above it.
func (h *Host) WriteFile(t T, path, content string, mode os.FileMode) {
	t.Helper()
	must(t, writeFile(h.Path(path), content, mode))
}

// KnownHosts returns the host's line for a known_hosts file.
func (h *Host) KnownHosts() string {
	return fmt.Sprintf("%s,%s,%s.example.com %s\n", h.Address, h.Address6, h.Name, h.HostKey)
}

func (h *Host) logJournal(t T) {
	if h.running == nil || h.running.leader == 0 {
		return
	}
	out, _ := h.Command("journalctl", "--quiet", "--lines=30", "--unit=sandfleet*").Output()
	if len(out) > 0 {
		t.Logf("journal of %s:\n%s", h.Name, out)
	}
}
