//go:build linux

package lab_test

import (
	"errors"
	"net"
	"os"
	"os/exec"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/validate"

	"github.com/sandfleet/terraform-provider-sandfleet/test/lab"
)

func TestMain(m *testing.M) { lab.Main(m) }

func TestHost(t *testing.T) {
	t.Parallel()
	host := lab.NewHost(t, lab.Memory(512), lab.Disk(64), lab.User("guest", "planners"), lab.File("/etc/laid", "early", 0o644))

	t.Run("is built as asked", func(t *testing.T) {
		for script, want := range map[string]string{
			"systemctl is-system-running": "running",
			"cat /etc/laid":               "early",
			"id -Gn guest":                "guest planners",
			"df -m --output=size /var/lib | tail -1 | tr -d ' '":                                "64",
			"command -v python3 nft dbus-daemon || echo -":                                      "-",
			"cd /sys/fs/cgroup; cat memory.max 2>/dev/null || cat memory/memory.limit_in_bytes": "536870912",
		} {
			if got := host.Run(t, script); got != want {
				t.Errorf("%s: got %q, want %q", script, got, want)
			}
		}
	})

	t.Run("has its logins", func(t *testing.T) {
		if got := host.SSH(t, lab.Login, "sudo -n id -un"); got != (lab.Result{Stdout: "root\n"}) {
			t.Errorf("sudo as %s: %s", lab.Login, got)
		}
		if got := host.SSH(t, "root", "exit 7"); got.Code != 7 {
			t.Errorf("root: %s", got)
		}
		if got := host.SSH(t, "guest", "sudo -n true"); got.Code != 1 {
			t.Errorf("sudo as guest: %s", got)
		}
		host.AssertClean(t)
	})

	t.Run("reaches the outside by name", func(t *testing.T) {
		web := lab.NewServer(t, lab.UniqueName("web"))
		web.HTTP(t, 80, nil)
		for _, target := range []string{web.Name, web.Address, "[" + web.Address6 + "]"} {
			if got := host.Run(t, "wget -qO- http://"+target+"/page"); got != "hello from "+target {
				t.Errorf("%s answered %q", target, got)
			}
		}
		if got := web.Requests("/page"); len(got) != 3 || got[1].From.String() != host.Address || got[2].From.String() != host.Address6 {
			t.Errorf("the server logged %v", got)
		}
		web.HTTPS(t, 443, nil)
		if got := host.Run(t, "wget -qO- https://"+web.Name); got != "hello from "+web.Name {
			t.Errorf("HTTPS answered %q", got)
		}
		if len(lab.DNS(t).Queries(web.Name)) == 0 {
			t.Error("the DNS server logged no query")
		}
	})

	t.Run("can lose its link", func(t *testing.T) {
		dial := func(timeout time.Duration) error {
			conn, err := net.DialTimeout("tcp", host.Address+":22", timeout)
			if err != nil {
				return err
			}
			return conn.Close()
		}
		host.Cut(t)
		if err := dial(time.Minute); !errors.Is(err, syscall.EHOSTUNREACH) {
			t.Errorf("cut: %v", err)
		}
		host.Reconnect(t)
		host.BlackHole(t)
		if err := dial(300 * time.Millisecond); !os.IsTimeout(err) {
			t.Errorf("black hole: %v", err)
		}
		host.Reconnect(t)
		if err := dial(time.Minute); err != nil {
			t.Errorf("reconnected: %v", err)
		}
	})
}

func TestLeftovers(t *testing.T) {
	t.Parallel()
	host := lab.NewHost(t)
	host.Run(t, `set -e
		touch /opt/stray /var/lib/stray /run/stray
		rm /etc/issue
		echo >>/etc/profile
		cp -p /etc/shells /etc/shells.new && mv /etc/shells.new /etc/shells
		systemd-run --quiet --service-type=exec --unit=stray /bin/sleep 1000
		mount -t tmpfs stray /mnt
		ip link add stray0 type bridge
		echo 1 >/proc/sys/net/ipv4/ip_forward`)
	if err := host.InNetwork(exec.Command("nft", "add table inet stray").Run); err != nil {
		t.Fatal(err)
	}
	got := host.Leftovers(t)
	for _, want := range []string{
		"new file /opt/stray", "new file /var/lib/stray", "new file /run/stray", "changed file /etc/issue", "changed file /etc/profile",
		"new unit stray.service", "new process /bin/sleep 1000", "system.slice/stray.service", "new mount /mnt",
		"new link stray0", "changed sysctl net/ipv4/ip_forward", "new nftables table inet stray",
	} {
		if !slices.ContainsFunc(got, func(line string) bool { return strings.Contains(line, want) }) {
			t.Errorf("%q is missing from:\n%s", want, strings.Join(got, "\n"))
		}
	}

	host.Reboot(t)
	lab.Eventually(t, func() error {
		if got := host.Leftovers(t); len(got) != 4 {
			return errors.New("only the four changes on disk should survive a reboot:\n" + strings.Join(got, "\n"))
		}
		return nil
	})

	key := host.HostKey
	host.Wipe(t)
	if result := host.SSH(t, "root", "test ! -e /opt/stray"); result.Code != 0 || host.HostKey == key {
		t.Errorf("the wiped host kept its files or its key: %s", result)
	}
}

func TestRegistryAsksForItsLogin(t *testing.T) {
	t.Parallel()
	registry := lab.NewRegistry(t)
	registry.RequireLogin("reader", "secret")
	reference, err := name.ParseReference(registry.Push(t, "busybox:1", lab.Busybox(t, map[string]string{"/bin/extra": "#!/bin/sh\n"})))
	if err != nil {
		t.Fatal(err)
	}
	if _, err := remote.Image(reference); err == nil {
		t.Error("an anonymous pull succeeded")
	}
	image, err := remote.Image(reference, remote.WithAuth(&authn.Basic{Username: "reader", Password: "secret"}))
	if err != nil {
		t.Fatal(err)
	}
	if err := validate.Image(image); err != nil {
		t.Error(err)
	}
}

func TestNoWayOut(t *testing.T) {
	t.Parallel()
	lab.Require(t)
	if _, err := net.Dial("udp", "203.0.113.200:9"); !errors.Is(err, syscall.ENETUNREACH) {
		t.Errorf("an address that no lab server has: %v, want no route", err)
	}
}
