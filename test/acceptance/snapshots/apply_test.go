//go:build linux

package snapshots_test

import (
	"fmt"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/sandfleet/terraform-provider-sandfleet/test/harness"
	"github.com/sandfleet/terraform-provider-sandfleet/test/lab"
)

func TestPausedThroughAnUpgrade(t *testing.T) {
	t.Parallel()
	host := lab.NewHost(t)
	kept, dropped := lab.NewServer(t, lab.UniqueName("kept")), lab.NewServer(t, lab.UniqueName("dropped"))
	kept.HTTP(t, 80, nil)
	dropped.HTTP(t, 80, nil)
	pool := harness.Provider(t) + harness.Pool([]*lab.Host{host}, noReserve)
	policy := func(names ...string) string {
		return harness.Policy(`allow = [{ domains = ["` + strings.Join(names, `", "`) + `"], ports = [80] }]`)
	}
	oldGVisor := strings.Replace(harness.GVisor(t), lab.GVisorFile(t, lab.GVisorZstd), lab.OldGVisor.File(t, lab.GVisorZstd), 1)
	before := pool + oldGVisor + harness.Image(t) + policy(kept.Name, dropped.Name) + profile("test", harness.WithPolicy) + profile("closed", harness.WithPolicy)
	tf := harness.New(t, before)
	tf.Apply(t)
	// February's gVisor saves memory faithfully, and files alone not.
	tf.Write(t, before, profile("prepared", `setup = { run = ["true"] }`))
	tf.ApplyFails(t, `profile "prepared"`, "gVisor")
	script(t, host, `worker test --name sleeper; worker closed --name shut; sandfleet exec sleeper -- wget -qO- http://%s/
		sandfleet snapshot create sleeper --name saved; sandfleet pause sleeper; sandfleet pause shut`, dropped.Name)

	upgraded := pool + harness.GVisor(t) + harness.ImageFrom(lab.SaveImage(t, lab.Busybox(t, map[string]string{"/new": ""}))) + policy(kept.Name)
	renamed := strings.Replace(profile("test", harness.WithPolicy), `name = "test"`, `name = "renamed"`, 1)
	tf.Write(t, upgraded, renamed, profile("closed"))
	if result := tf.Apply(t); result.Says("would be destroyed") {
		t.Errorf("nothing paused is destroyed: %s", result)
	}
	host.Reboot(t)
	script(t, host, `sandfleet run renamed -- test -e /new
		prints 1 ask sleeper; prints 1 sandfleet run renamed --from saved --timeout 1m -- sh -c 'echo >/tmp/in; head -n 1 /tmp/out'
		sandfleet exec sleeper -- sh -c '! test -e /new && wget -qO- http://%[1]s/ && ! wget -qO- http://%[2]s/'
		prints 1 ask shut; sandfleet exec shut -- sh -c '! timeout 2 wget -qO- http://%[3]s/'
		sandfleet pause sleeper; sandfleet pause shut`, kept.Name, dropped.Name, kept.Address)
	if requests := dropped.Requests("/"); len(requests) != 1 {
		t.Errorf("the dropped server got %v, want only the request from before the pause", requests)
	}

	const warning = `takes profile "closed" off hosts that hold its work. Paused sandboxes: 1. Snapshots: 0.`
	tf.Write(t, upgraded, renamed)
	tf.Apply(t).AssertSays(t, warning)
	script(t, host, `eventually in_state shut ''; in_state sleeper paused`)
	tf.Destroy(t).AssertSays(t, "Paused sandboxes: 1. Snapshots: 1.")
	host.AssertClean(t)
}

func TestSetupAndExport(t *testing.T) {
	t.Parallel()
	host, packages := lab.NewHost(t), lab.NewServer(t, lab.UniqueName("packages"))
	packages.HTTP(t, 80, nil)
	common := harness.Provider(t) + harness.Pool([]*lab.Host{host}, noReserve) + harness.GVisor(t) + harness.Image(t) +
		harness.Policy(fmt.Sprintf("allow = [{ domains = [%q], ports = [80] }]", packages.Name)) +
		fmt.Sprintf("module \"rollouts\" {\n source = %q\n pool = sandfleet_host_pool.test.ref\n runtime = sandfleet_gvisor_runtime.test.ref\n image = sandfleet_rootfs_image.test.ref\n}\n",
			filepath.Join(harness.Root(t), "examples/rollouts"))
	prepared := func(extra string, scripts ...string) string {
		return profile("prepared", extra, fmt.Sprintf(`setup = { user = "root", %s, run = ["%s"] }`, harness.WithPolicy, strings.Join(scripts, `", "`)),
			`service = { command = ["sh", "-c", "head -c 9 /dev/urandom | md5sum >/dev/shm/began; exec httpd -f -p 8000 -h /opt"], ready_port = 8000, from_memory = true }`)
	}
	install := []string{"mkdir /opt && wget -qO /opt/index.html http://" + packages.Name, "rm /bin/vi; cp /bin/busybox /opt/tool; chmod 4755 /opt/tool"}
	tf := harness.New(t, common, prepared("", install...))
	tf.Init(t)
	tf.Apply(t)
	const works = `prints "hello from %s" sandfleet run prepared -- wget -qO- http://localhost:8000/
		sandfleet run prepared -- sh -c '[ $(id -u) != 0 ] && ! test -e /bin/vi && ! ip link show eth0 2>/dev/null'
		began=$(sandfleet run prepared -- cat /dev/shm/began)
		prints "$began" sandfleet run prepared -- cat /dev/shm/began
		[ "$(sandfleet run prepared --memory-mib 100 -- cat /dev/shm/began)" != "$began" ]
		exits 64 sandfleet run prepared --disk-mib 16 -- true`
	script(t, host, works, packages.Name)

	t.Run("a failure quotes the output, and keeps the previous state", func(t *testing.T) {
		tf.Write(t, common, prepared("", "true", "echo no such package >&2; exit 9"))
		tf.ApplyFails(t, "setup.run[1]", "exit code 9", "no such package")
		script(t, host, works, packages.Name)
	})

	script(t, host, `id=$(create prepared); sandfleet exec $id -- sh -c 'echo mine >/tmp/work'
		sandfleet snapshot create $id --name ready; sandfleet snapshot export ready >/root/ready.tar`)
	t.Run("umoci unpacks an export", func(t *testing.T) {
		const check = `tar -xf "$0" --one-top-level=layout && umoci unpack --image layout:latest bundle && cd bundle/rootfs &&
			cat tmp/work && stat -c '%u %a' tmp/work opt/tool && ! test -L bin/vi`
		cmd := exec.Command("sh", "-c", check, host.Path("/root/ready.tar"))
		cmd.Dir = t.TempDir()
		if result := lab.Capture(t, cmd); result.Code != 0 || result.Stdout != "mine\n65532 644\n0 4755\n" {
			t.Error(result)
		}
	})
	t.Run("an export is an image, and a setup runs once", func(t *testing.T) {
		exported := strings.NewReplacer(`"test"`, `"exported"`, "image.test", "image.exported").Replace(harness.ImageFrom(host.Path("/root/ready.tar")) + harness.Profile(small))
		tf.Write(t, common, prepared("warm_per_host = 1", install...), exported)
		tf.Apply(t)
		script(t, host, "prints mine sandfleet run exported -- cat /tmp/work; eventually warm_ids prepared\n"+works, packages.Name)
		if requests := packages.Requests("/"); len(requests) != 1 {
			t.Errorf("the setup made the requests %v, want one", requests)
		}
	})
	t.Run("the rollouts example", func(t *testing.T) {
		host.WriteFile(t, "/root/rollouts.sh", read(t, filepath.Join(harness.Root(t), "examples/rollouts/rollouts.sh")), 0o755)
		script(t, host, `/root/rollouts.sh >scores; prints "$(seq 1501 1550)" sort scores; sandfleet snapshot ls >list; lacks list rollouts`)
	})
}
