//go:build linux

package engines_test

import (
	"testing"

	"github.com/sandfleet/terraform-provider-sandfleet/test/harness"
	"github.com/sandfleet/terraform-provider-sandfleet/test/lab"
)

func TestPodman(t *testing.T) {
	t.Parallel()
	const run = "podman run --rm --runtime=gvisor"
	host, web := newHost(t, lab.Debian13Engines), newWeb(t)
	pool := harness.Provider(t) + harness.Pool([]*lab.Host{host}) + web.policy()
	tf := harness.New(t, pool, register(t, `podman = { name = "gvisor", `+harness.WithPolicy+" }", "docker = { unfiltered = true }"))

	host.WriteFile(t, podmanFile, podmanSettings+"[engine.runtimes]\ngvisor = [\"/usr/bin/runsc\"]\n", 0o644)
	tf.ApplyFails(t, podmanFile, "another runtime has that name")
	host.WriteFile(t, podmanFile, podmanSettings, 0o644)
	host.Run(t, "podman load -i "+imageFile)
	tf.Apply(t).AssertSays(t, "docker is stopped on a host, so no container has been tried")
	if left := host.Run(t, "podman ps --all --quiet"); left != "" {
		t.Errorf("left of the trial: %s", left)
	}

	web.assertReach(t, host, run, "gvisor allowed")
	web.assertReach(t, host, run+" --runtime-flag=network=host", "gvisor allowed")
	web.assertReach(t, host, run+" --network=none", "gvisor")
	assertRefused(t, host, run+" --network=host", "the host's network cannot be filtered")
	assertRefused(t, host, run+" --annotation dev.gvisor.flag.host-uds=all", "could change runsc's flags")
	assertStartsWithLabel(t, host)
	assertForgotten(t, host)
	if visits := web.denied.Visits(); len(visits) > 0 {
		t.Errorf("the denied server was reached: %v", visits)
	}

	tf.Destroy(t)
	assertFile(t, host, podmanFile, podmanSettings)
	host.Run(t, "! test -e "+podmanDropIns)
}
