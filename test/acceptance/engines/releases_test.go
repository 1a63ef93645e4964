//go:build linux

package engines_test

import (
	"encoding/json"
	"testing"

	"github.com/opencontainers/runtime-spec/specs-go"

	"github.com/sandfleet/terraform-provider-sandfleet/test/harness"
	"github.com/sandfleet/terraform-provider-sandfleet/test/lab"
)

// The other tests run Debian 13's engines. This one runs the older ones of this
// machine's release.
func TestOlderEngines(t *testing.T) {
	t.Parallel()
	host, web := newHost(t, lab.Engines), newWeb(t)
	host.WriteFile(t, podmanFile, podmanSettings, 0o644)
	host.Run(t, "systemctl start docker && docker load -i "+imageFile+" && podman load -i "+imageFile)
	pool := harness.Provider(t) + harness.Pool([]*lab.Host{host}) + web.policy()
	tf := harness.New(t, pool, registerContainerd(t, "unfiltered = true"))
	assertShimRefused(t, host, tf)

	tf.Write(t, pool, register(t, "docker = { "+harness.WithPolicy+" }", "podman = { "+harness.WithPolicy+" }"))
	tf.Apply(t)
	web.assertReach(t, host, "docker run --rm --runtime=runsc", "gvisor allowed")
	web.assertReach(t, host, "umask 077; podman run --rm --runtime=runsc", "gvisor allowed")
	assertForgotten(t, host)
}

// assertShimRefused applies a gVisor whose shim is too new for the host's containerd.
func assertShimRefused(t *testing.T, host *lab.Host, tf *harness.Workspace) {
	t.Helper()
	host.Run(t, "systemctl start containerd")
	version := host.Run(t, `containerd --version | grep -oE '[0-9]+\.[0-9]+\.[0-9]+' | head -1`)
	daemon := mainPID(t, host, "containerd")
	tf.ApplyFails(t, "containerd "+version, " cannot use the shim of gVisor", "Upgrade containerd to 2.0 or later")
	assertFile(t, host, containerdFile, configTOML)
	if now := mainPID(t, host, "containerd"); now != daemon {
		t.Errorf("containerd was restarted: pid %s, was %s", now, daemon)
	}
	if left := host.Run(t, `busybox ps | grep "[s]andfleet-proof"; ctr namespaces list | grep sandfleet; true`); left != "" {
		t.Errorf("left of the trial: %s", left)
	}
}

// assertStartsWithLabel calls the launcher as Podman does on a host with SELinux.
func assertStartsWithLabel(t *testing.T, host *lab.Host) {
	t.Helper()
	config, err := json.Marshal(specs.Spec{
		Version: "1.0.2",
		Root:    &specs.Root{Path: "root"},
		Mounts:  []specs.Mount{{Type: "bind", Source: "/usr/lib/lab/bin/busybox", Destination: "/echo", Options: []string{"bind", "ro"}}},
		Process: &specs.Process{Args: []string{"/echo", "started"}, Cwd: "/", SelinuxLabel: "system_u:system_r:container_t:s0:c1,c2"},
		Linux:   &specs.Linux{Namespaces: []specs.LinuxNamespace{{Type: specs.NetworkNamespace}}},
	})
	if err != nil {
		t.Fatal(err)
	}
	host.WriteFile(t, "/root/labelled/config.json", string(config), 0o600)
	result := host.Exec(t, `cd /root/labelled; mkdir root; runsc=/opt/sandfleet/engines/podman.gvisor/runsc
		$runsc create --bundle $PWD labelled </dev/zero >out 2>&1 && $runsc start labelled && $runsc wait labelled >/dev/null
		$runsc delete --force labelled; cat out`)
	if result.Stdout != "started\n" {
		t.Errorf("a container with an SELinux label: %s", result)
	}
}
