//go:build linux

// Package debian13_test follows the main path on a host of Debian 13.
package debian13_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/sandfleet/terraform-provider-sandfleet/test/harness"
	"github.com/sandfleet/terraform-provider-sandfleet/test/lab"
)

func TestMain(m *testing.M) { harness.Main(m, lab.Debian13Tools) }

func TestMainPath(t *testing.T) {
	world := harness.NewQuickstart(t, 1, lab.Debian13Tools, lab.SudoRS(), lab.Networkd(), lab.Resolved(), lab.Groups("sandfleet"))
	host := world.Hosts[0]
	prints := func(command, want string) {
		t.Helper()
		if got := host.SSH(t, lab.Login, command); got.Code != 0 || !strings.Contains(got.Stdout+got.Stderr, want) {
			t.Errorf("%s: want %q, got %s", command, want, got)
		}
	}
	prints("cat /etc/os-release", `VERSION_ID="13"`)
	prints("sudo --version", "sudo-rs")
	prints("networkctl list eth0", "configured")
	prints("cat /etc/resolv.conf", "nameserver 127.0.0.53")

	tf := world.Workspace(t)
	tf.Init(t)
	tf.Apply(t)
	useSandboxes := func() {
		t.Helper()
		prints("sandfleet run quickstart -- dmesg", "gVisor")
		prints("sandfleet run quickstart -- wget -qO- https://packages.example.com/", "hello from packages.example.com")
		for _, attempt := range []string{"wget -qO- https://paste.example.com/", "nc -w 3 " + world.Refused.Address + " 443", "nc -w 3 " + host.Address + " 22"} {
			prints(fmt.Sprintf("sandfleet run quickstart -- sh -c '%s </dev/null; echo status $?'", attempt), "status 1")
		}
		prints("sudo sandfleet egress log", "paste.example.com")
		tf.AssertEmptyPlan(t)
	}
	useSandboxes()
	host.Reboot(t)
	useSandboxes()
	if visits, queries := world.Refused.Visits(), lab.DNS(t).Queries(world.Refused.Name); len(visits)+len(queries) > 0 {
		t.Errorf("refused traffic left the host: %v %v", visits, queries)
	}

	tf.Destroy(t)
	host.AssertClean(t)
}
