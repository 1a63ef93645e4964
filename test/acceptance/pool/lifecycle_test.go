//go:build linux

package pool

import (
	"fmt"
	"testing"

	"github.com/hashicorp/terraform-plugin-testing/helper/resource"
	"github.com/hashicorp/terraform-plugin-testing/plancheck"
	"github.com/hashicorp/terraform-plugin-testing/terraform"

	"github.com/sandfleet/terraform-provider-sandfleet/test/harness"
	"github.com/sandfleet/terraform-provider-sandfleet/test/harness/plugintest"
	"github.com/sandfleet/terraform-provider-sandfleet/test/lab"
)

func TestPoolReportsFactsAndCapacity(t *testing.T) {
	t.Parallel()
	a := lab.NewHost(t, lab.CPUs(1.5), lab.Memory(2048))
	b := lab.NewHost(t, lab.CPUs(1), lab.Memory(1024))
	config := func(name, extraB string) string {
		return harness.Provider(t) + fmt.Sprintf(`
			resource "sandfleet_host_pool" "test" {
				name    = %q
				hosts   = { %s, %s }
				require = { memory_mib = 1024 }
				reserve = { cpus = 0.5, memory_mib = 256 }
			}
			data "sandfleet_capacity" "all" {
				pool       = sandfleet_host_pool.test.ref
				cpus       = 0.1
				memory_mib = 256
				disk_mib   = 16
			}
			data "sandfleet_capacity" "spare" {
				pool        = sandfleet_host_pool.test.ref
				cpus        = 0.25
				memory_mib  = 64
				disk_mib    = 16
				spare_hosts = 1
			}`, name, entry("a", a), entry("b", b, extraB))
	}
	has := resource.TestCheckResourceAttr
	plugintest.Run(t, resource.TestCase{
		Steps: []resource.TestStep{{
			Config: config("test", ""),
			Check: resource.ComposeAggregateTestCheckFunc(
				has(pool, "status.a.state", "ready"), has(pool, "facts.a.cpus", "1.5"), has(pool, "facts.b.memory_mib", "1024"),
				has(pool, "facts.a.kernel", a.Run(t, "uname -r")),
				has(pool, "capacity.hosts", "2"), has(pool, "capacity.cpus", "1.5"), has(pool, "capacity.memory_mib", "2560"),
				has("data.sandfleet_capacity.all", "hosts.a.fits", "7"), has("data.sandfleet_capacity.all", "fits", "10"),
				has("data.sandfleet_capacity.spare", "fits", "2"),
			),
		}, {
			Config:           config("renamed", "drain = true"),
			ConfigPlanChecks: resource.ConfigPlanChecks{PreApply: []plancheck.PlanCheck{plancheck.ExpectResourceAction(pool, plancheck.ResourceActionUpdate)}},
			Check: resource.ComposeAggregateTestCheckFunc(
				has(pool, "status.b.state", "drained"), has(pool, "capacity.hosts", "1"), has(pool, "capacity.memory_mib", "1792"),
				has("data.sandfleet_capacity.all", "hosts.b.state", "drained"), has("data.sandfleet_capacity.all", "fits", "7"),
				has("data.sandfleet_capacity.spare", "fits", "0"),
			),
		}},
		CheckDestroy: func(*terraform.State) error {
			a.AssertClean(t)
			b.AssertClean(t)
			return nil
		},
	})
}

func TestUnmetRequireLeavesNothing(t *testing.T) {
	t.Parallel()
	host := lab.NewHost(t, lab.Memory(1024))
	tf := harness.New(t, harness.Provider(t), harness.Pool([]*lab.Host{host}, "require = { memory_mib = 4096 }"))
	tf.ApplyFails(t, `host "a": check the pool's requirements: require.memory_mib is 4096, and the host has 1024. Use a host that meets them`)
	if state := tf.Attributes(t, pool); state != nil {
		t.Errorf("a failed create saved state: %v", state)
	}
	host.AssertClean(t)
}
