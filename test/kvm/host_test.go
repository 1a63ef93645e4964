//go:build linux && kvm

package kvm

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/sandfleet/terraform-provider-sandfleet/test/lab"
)

// host is a machine with KVM that the tests reach over SSH alone.
type host struct {
	user, keyFile, address string
	port                   int
	// trust is the ssh option that lets the client recognise the host.
	trust string
	// nested is nil for a given host.
	nested *nestedMachine

	control string
}

func newHost(t *testing.T) *host {
	if os.Getenv(hostVariable) != "" {
		return newGivenHost(t)
	}
	machine := newNestedMachine(t)
	knownHosts := filepath.Join(t.TempDir(), "known_hosts")
	must(t, os.WriteFile(knownHosts, []byte(machine.identity.KnownHosts()), 0o600))
	h := &host{
		user: "root", keyFile: lab.ClientKey(t).File, address: machine.identity.Address, port: 22,
		trust: "UserKnownHostsFile=" + knownHosts, nested: machine,
	}
	h.connect(t)
	return h
}

// connect waits for the host, and keeps one connection open for all commands.
func (h *host) connect(t *testing.T) {
	h.control = filepath.Join(t.TempDir(), "ssh")
	eventually(t, func() error {
		if result := h.exec(t, "test -c /dev/kvm"); result.Code != 0 {
			return fmt.Errorf("the host does not answer, or has no /dev/kvm: %s", result)
		}
		return nil
	})
}

// Command prepares a process on the host, as root.
func (h *host) Command(argv ...string) *exec.Cmd {
	words := []string{"env", "PATH=/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin:/usr/lib/lab/bin"}
	if h.user != "root" {
		words = append([]string{"sudo", "-n"}, words...)
	}
	for _, word := range argv {
		words = append(words, "'"+strings.ReplaceAll(word, "'", `'\''`)+"'")
	}
	return exec.Command("ssh", "-F", os.DevNull, "-i", h.keyFile, "-l", h.user, "-p", strconv.Itoa(h.port), "-o", h.trust,
		"-o", "BatchMode=yes", "-o", "LogLevel=ERROR", "-o", "ConnectTimeout=30", "-o", "ServerAliveInterval=30",
		"-o", "KexAlgorithms=curve25519-sha256", "-o", "ControlMaster=auto", "-o", "ControlPersist=yes", "-S", h.control,
		h.address, strings.Join(words, " "))
}

func (h *host) exec(t *testing.T, script string) lab.Result {
	t.Helper()
	return lab.Capture(t, h.Command("sh", "-c", script))
}

func (h *host) run(t *testing.T, script string) string {
	t.Helper()
	result := h.exec(t, script)
	if result.Code != 0 {
		t.Fatalf("%s: %s", script, result)
	}
	return strings.TrimSpace(result.Stdout)
}

// await polls until the script succeeds.
func (h *host) await(t *testing.T, script string) {
	t.Helper()
	eventually(t, func() error {
		if result := h.exec(t, script); result.Code != 0 {
			return errors.New(script + ": " + result.String())
		}
		return nil
	})
}

func (h *host) reboot(t *testing.T) {
	const bootID = "cat /proc/sys/kernel/random/boot_id"
	before := h.run(t, bootID)
	h.exec(t, "systemctl reboot") // the connection may end first
	if h.nested != nil {
		h.nested.restart(t)
	}
	h.await(t, fmt.Sprintf(`[ "$(%s)" != %s ]`, bootID, before))
}
