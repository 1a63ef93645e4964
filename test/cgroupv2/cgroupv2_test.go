//go:build linux && cgroupv2

package cgroupv2

import (
	"log"
	"os"
	"strings"
	"testing"

	"github.com/sandfleet/terraform-provider-sandfleet/test/guestkernel"
	"github.com/sandfleet/terraform-provider-sandfleet/test/harness"
	"github.com/sandfleet/terraform-provider-sandfleet/test/lab"
	"github.com/sandfleet/terraform-provider-sandfleet/test/suite"
	"github.com/sandfleet/terraform-provider-sandfleet/test/vm"
)

func TestMain(m *testing.M) {
	if os.Geteuid() != 0 {
		log.Fatal("these tests need root")
	}
	if !lab.Entered() {
		if err := guestkernel.Prepare(); err != nil {
			log.Fatal(err)
		}
	}
	harness.Main(m, lab.Bubblewrap)
}

func TestCgroupV2(t *testing.T) {
	world := harness.NewQuickstart(t, 1, lab.Bubblewrap, lab.Groups("sandfleet"))
	host := vm.Emulate(t, world.Hosts[0])
	if kind := host.Run(t, "stat -f -c %T /sys/fs/cgroup"); kind != "cgroup2fs" {
		t.Fatalf("the host has %s at /sys/fs/cgroup", kind)
	}
	fresh := host.Footprint(t)

	target := suite.Target{Host: host, Runtime: "sandfleet_gvisor_runtime.this.ref", CPUs: 0.45, MemoryMiB: 256, Slowness: 5}
	target.Prepare(t)
	tf := world.Workspace(t)
	tf.Context = host.Alive
	tf.WriteFile(t, "suite.tf", strings.ReplaceAll(target.Profiles(), ".test.ref", ".this.ref"))
	tf.Init(t)
	// The suite's other profiles would each cost a proof.
	wanted := []string{"-target=sandfleet_sandbox_profile.this", "-target=sandfleet_sandbox_profile.plain"}
	tf.Apply(t, wanted...)

	t.Run("quickstart", func(t *testing.T) {
		const script = `dmesg; wget -qO- https://packages.example.com/; wget -qO- https://paste.example.com/ || exit 42`
		got := world.Hosts[0].SSH(t, lab.Login, "sandfleet run quickstart -- sh -c '"+script+"'")
		if got.Code != 42 || !strings.Contains(got.Stdout, "gVisor") || !strings.Contains(got.Stdout, "hello from packages.example.com") {
			t.Error(got)
		}
		if visits := world.Refused.Visits(); len(visits) > 0 {
			t.Errorf("the refused server was reached: %v", visits)
		}
	})
	t.Run("limits", func(t *testing.T) {
		script, ok := suite.Scripts()["limits"]
		if !ok {
			t.Fatal("the suite has no script called limits")
		}
		target.Script(t, script)
	})
	// BusyBox's tail grows by 8 KiB per mremap, which under gVisor on an emulated
	// processor is about 1 MiB a second. So dd holds most of the memory first.
	t.Run("memory that grows in small steps", func(t *testing.T) {
		target.Script(t, `
			exits 137 sandfleet run quickstart --result-file result -- sh -c '
				dd if=/dev/zero bs=200M count=1 | { head -c 1 >/dev/null; echo growing; tail /dev/zero; }'
			has out growing
			outcome out_of_memory`)
	})
	t.Run("bubblewrap", func(t *testing.T) { testBubblewrap(t, host, tf) })

	if plan := tf.Plan(t, wanted...); plan.Code != 0 {
		t.Errorf("the plan is not empty: %s", plan)
	}
	tf.Destroy(t)
	host.AwaitFootprint(t, fresh)

	t.Run("the lab reports a kernel panic", func(t *testing.T) {
		var report error
		host.OnCrash(func(err error) { report = err })
		host.Exec(t, "echo c >/proc/sysrq-trigger")
		<-host.Alive().Done()
		if said := report.Error(); !strings.Contains(said, "the emulated host crashed") || !strings.Contains(said, "Kernel panic") {
			t.Errorf("the report is: %s", said)
		}
	})
}
