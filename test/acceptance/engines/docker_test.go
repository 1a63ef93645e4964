//go:build linux

package engines_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/sandfleet/terraform-provider-sandfleet/test/harness"
	"github.com/sandfleet/terraform-provider-sandfleet/test/lab"
)

func TestDocker(t *testing.T) {
	t.Parallel()
	const run = "docker run --rm --runtime=runsc"
	host, web := newHost(t, lab.Debian13Engines, lab.Enable("docker.service")), newWeb(t)
	host.Run(t, "systemctl start docker && docker load -i "+imageFile+" && docker network create app && docker run -d --name bystander "+image)
	daemon := mainPID(t, host, "docker")
	assertRunning := func(t *testing.T, container string) {
		t.Helper()
		host.Run(t, "docker exec "+container+" true")
		if now := mainPID(t, host, "docker"); now != daemon {
			t.Errorf("Docker was restarted: pid %s, was %s", now, daemon)
		}
	}
	pool := harness.Provider(t) + harness.Pool([]*lab.Host{host}) + web.policy()
	filtered := "docker = { " + harness.WithPolicy + " }"
	tf := harness.New(t, pool, register(t, filtered))

	t.Run("an unparsable file is refused untouched", func(t *testing.T) {
		const broken = `{"log-level": "warn",}`
		host.WriteFile(t, dockerFile, broken, 0o640)
		tf.ApplyFails(t, dockerFile+": not valid JSON", "The file was not changed")
		assertFile(t, host, dockerFile, broken)
		host.WriteFile(t, dockerFile, daemonJSON, 0o640)
	})

	t.Run("a shim that containerd cannot use is refused", func(t *testing.T) {
		tf.Write(t, pool, registerContainerd(t, "unfiltered = true"))
		defer tf.Write(t, pool, register(t, filtered))
		assertShimRefused(t, host, tf)
	})

	t.Run("an engine that cannot start a container fails the proof", func(t *testing.T) {
		host.Run(t, "mount --bind /bin/false /usr/bin/containerd-shim-runc-v2")
		defer host.Run(t, "umount /usr/bin/containerd-shim-runc-v2")
		tf.ApplyFails(t, "register with docker: run a trial container")
		assertFile(t, host, dockerFile, daemonJSON)
	})

	tf.Apply(t)
	assertRunning(t, "bystander")
	if left := host.Run(t, "(docker ps --all; docker images) | grep sandfleet; true"); left != "" {
		t.Errorf("left of the trial: %s", left)
	}
	assertHas(t, host.Run(t, "stat -c %a "+dockerFile+"; cat "+dockerFile), "640\n"+strings.TrimSuffix(daemonJSON, "\n}\n"))

	t.Run("containers are filtered and resolve names", func(t *testing.T) {
		web.assertReach(t, host, run, "gvisor allowed")
		web.assertReach(t, host, run+" --network=app", "gvisor allowed")
		web.assertReach(t, host, run+" --network=container:bystander", "gvisor allowed")
		web.assertReach(t, host, run+" --network=none", "gvisor")
		assertRefused(t, host, run+" --network=host", "the host's network cannot be filtered")
		if visits := web.denied.Visits(); len(visits) > 0 {
			t.Errorf("the denied server was reached: %v", visits)
		}
		assertHas(t, host.Run(t, "sandfleet egress log"), "docker-")
		// The control: only the policy stood in the way, and the bystander's network is whole.
		host.Run(t, "docker exec bystander wget -qO- http://"+web.denied.Address)
	})

	t.Run("no container starts without its policy", func(t *testing.T) {
		const policies = "/var/lib/sandfleet/egress/policies"
		host.Run(t, "mv "+policies+" "+policies+".away")
		assertRefused(t, host, run, "find the egress policy")
		host.Run(t, "mv "+policies+".away "+policies)
		assertForgotten(t, host)
	})

	t.Run("a lost entry is seen and put back", func(t *testing.T) {
		host.WriteFile(t, dockerFile, daemonJSON, 0o640)
		tf.Plan(t).AssertSays(t, "drifted", "in "+dockerFile+" is missing or has changed")
		tf.Apply(t)
		tf.AssertEmptyPlan(t)
	})

	t.Run("the runtime is renamed", func(t *testing.T) {
		renamed := func(engines string) string {
			return strings.Replace(register(t, engines), "register =", "name = \"new\"\nregister =", 1)
		}
		tf.Write(t, pool, renamed(`docker = { name = "other", unfiltered = true }, podman = { unfiltered = true }`))
		host.WriteFile(t, "/etc/containers/containers.conf", "not TOML", 0o644)
		tf.ApplyFails(t, "register with podman")
		host.Run(t, "rm /etc/containers/containers.conf")
		web.assertReach(t, host, run, "gvisor allowed")
		tf.Write(t, pool, renamed(filtered))
		tf.Apply(t)
		web.assertReach(t, host, run, "gvisor allowed")
	})

	t.Run("Docker's default runtime outlives an uninstall", func(t *testing.T) {
		host.Run(t, `cp -p `+dockerFile+` /root/saved; sed -i '1s/{/{"default-runtime": "runsc",/' `+dockerFile)
		if result := host.Exec(t, "sandfleet uninstall --yes"); result.Code == 0 || !strings.Contains(result.Stderr, "another default") {
			t.Errorf("uninstall: %s", result)
		}
		web.assertReach(t, host, run, "gvisor allowed")
		host.Run(t, "mv /root/saved "+dockerFile)
	})

	t.Run("a container returns after a power loss, filtered from its first packet", func(t *testing.T) {
		host.Run(t, fmt.Sprintf(`docker run -d --name always --restart=always --runtime=runsc %s sh -c '
			wget -qO/dev/null http://%s/; wget -qO/dev/null http://%s/ && echo reached; exec sleep 3600'`, image, web.denied.Address, web.allowed.Name))
		awaitRuns := func(count string) {
			lab.Eventually(t, func() error {
				if got := host.Run(t, "docker logs always 2>&1 | grep -c reached; true"); got != count {
					return fmt.Errorf("%s runs, want %s: %s", got, count, host.Exec(t, "docker inspect --format '{{json .State}}' always"))
				}
				return nil
			})
		}
		awaitRuns("1")
		visits := len(web.denied.Visits())
		host.Crash(t)
		host.Start(t)
		daemon = mainPID(t, host, "docker")
		host.Run(t, "docker start bystander")
		defer host.Run(t, "docker rm -f always")
		awaitRuns("2")
		if now := web.denied.Visits(); len(now) > visits {
			t.Errorf("the denied server was reached: %v", now[visits:])
		}
	})

	t.Run("a running container keeps its release and its filter", func(t *testing.T) {
		host.Run(t, "docker run -d --name old --restart=always --runtime=runsc "+image)
		repacked := strings.ReplaceAll(register(t, "docker = { unfiltered = true }"), lab.GVisorZstd, lab.GVisorBzip2)
		tf.Write(t, pool, repacked)
		tf.Apply(t)
		if count := host.Run(t, "ls /opt/sandfleet/runtimes | wc -l"); count != "2" {
			t.Errorf("%s releases are installed, want 2", count)
		}
		host.Run(t, "docker exec old wget -qO- http://"+web.allowed.Name+" && ! docker exec old wget -qO- http://"+web.denied.Address)
		web.assertReach(t, host, run, "gvisor allowed denied")
	})

	t.Run("destroy takes out only our entry", func(t *testing.T) {
		tf.Write(t, pool)
		tf.Apply(t)
		assertFile(t, host, dockerFile, daemonJSON)
		assertRefused(t, host, run, "runsc")
		if offered := host.Run(t, "docker info --format '{{json .Runtimes}}'"); strings.Contains(offered, "runsc") {
			t.Errorf("Docker still offers: %s", offered)
		}
		assertRunning(t, "old")

		tf.Destroy(t)
		assertRunning(t, "bystander")
		host.Run(t, `! docker exec old true && ! test -e /opt/sandfleet && ! busybox ps | grep "[r]unsc-" && docker rm -f old`)
	})
}
