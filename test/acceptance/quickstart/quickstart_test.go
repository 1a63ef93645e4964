//go:build linux

// Package quickstart_test follows the whole path, from bare hosts to running
// sandboxes and back.
package quickstart_test

import (
	"fmt"
	"regexp"
	"strings"
	"testing"

	"github.com/hashicorp/terraform-plugin-testing/config"
	"github.com/hashicorp/terraform-plugin-testing/helper/resource"
	"github.com/hashicorp/terraform-plugin-testing/knownvalue"
	"github.com/hashicorp/terraform-plugin-testing/plancheck"
	"github.com/hashicorp/terraform-plugin-testing/statecheck"
	"github.com/hashicorp/terraform-plugin-testing/terraform"

	"github.com/sandfleet/terraform-provider-sandfleet/test/harness"
	"github.com/sandfleet/terraform-provider-sandfleet/test/harness/plugintest"
	"github.com/sandfleet/terraform-provider-sandfleet/test/lab"
)

func TestMain(m *testing.M) { harness.Main(m) }

func TestQuickstart(t *testing.T) {
	// Memory decides how many sandboxes of 256 MiB fit: 512 MiB of it is reserved.
	world := harness.NewQuickstart(t, 3, lab.Memory(1024), lab.Groups("sandfleet"))
	example := config.StaticDirectory(world.Workspace(t).Dir)
	ready := knownvalue.StringExact("ready")

	plugintest.Run(t, resource.TestCase{
		Steps: []resource.TestStep{
			{
				ConfigDirectory: example,
				ConfigStateChecks: []statecheck.StateCheck{
					statecheck.ExpectKnownOutputValue("hosts", knownvalue.MapExact(map[string]knownvalue.Check{"a": ready, "b": ready, "c": ready})),
					statecheck.ExpectKnownOutputValue("sandboxes_that_fit", knownvalue.Int64Exact(6)),
				},
				Check: resource.ComposeAggregateTestCheckFunc(
					resource.TestCheckResourceAttr("sandfleet_host_pool.this", "facts.b.memory_mib", "1024"),
					resource.TestCheckResourceAttr("sandfleet_host_pool.this", "capacity.memory_mib", "1536"),
					resource.TestMatchResourceAttr("sandfleet_rootfs_image.this", "path", regexp.MustCompile(`/quickstart\.ext4$`)),
				),
			},
			{
				// Using the fleet is no drift.
				PreConfig: func() {
					t.Run("sandboxes run in gVisor", func(t *testing.T) { sandboxesRun(t, world) })
					t.Run("the allowed name answers", func(t *testing.T) { allowedNameAnswers(t, world) })
					t.Run("all else is refused", func(t *testing.T) { allElseIsRefused(t, world) })
				},
				ConfigDirectory:  example,
				ConfigPlanChecks: resource.ConfigPlanChecks{PreApply: []plancheck.PlanCheck{plancheck.ExpectEmptyPlan()}},
			},
		},
		CheckDestroy: func(*terraform.State) error {
			for _, host := range world.Hosts {
				host.AssertClean(t)
			}
			return nil
		},
	})

	if downloads := world.Mirror.Requests("gvisor.tar"); len(downloads) == 0 {
		t.Error("gVisor did not come from the mirror")
	}
}

// run runs a script in a sandbox as a user would: through ssh, without sudo.
func run(t *testing.T, host *lab.Host, script string) lab.Result {
	t.Helper()
	return host.SSH(t, lab.Login, fmt.Sprintf("sandfleet run quickstart -- sh -c '%s'", script))
}

func sandboxesRun(t *testing.T, world *harness.Quickstart) {
	for _, host := range world.Hosts {
		if got := run(t, host, "dmesg; exit 42"); got.Code != 42 || !strings.Contains(got.Stdout, "gVisor") {
			t.Errorf("%s: %s", host.Name, got)
		}
	}
}

func allowedNameAnswers(t *testing.T, world *harness.Quickstart) {
	for _, host := range world.Hosts {
		if got := run(t, host, "wget -qO- https://packages.example.com/"); got.Stdout != "hello from packages.example.com\n" {
			t.Errorf("%s: %s", host.Name, got)
		}
	}
}

func allElseIsRefused(t *testing.T, world *harness.Quickstart) {
	host, refused := world.Hosts[0], world.Refused
	world.Allowed.TCP(t, 8443, nil)
	attempts := []string{
		"wget -qO- https://paste.example.com/",
		"nc -w 3 " + refused.Address + " 443",
		"nc -w 3 " + refused.Address6 + " 443",
		"nc -w 3 packages.example.com 8443",
		"nc -w 3 " + host.Address + " 22",
		"nc -w 3 " + world.Hosts[1].Address + " 22",
	}
	for _, attempt := range attempts {
		if got := run(t, host, attempt+" </dev/null; echo status $?"); got.Stdout != "status 1\n" {
			t.Errorf("%s: %s", attempt, got)
		}
	}
	if visits := refused.Visits(); len(visits) > 0 {
		t.Errorf("the refused server was reached: %v", visits)
	}
	if queries := lab.DNS(t).Queries(refused.Name); len(queries) > 0 {
		t.Errorf("the refused name left the host: %v", queries)
	}

	// The policy made the difference: the host itself gets through.
	if got := host.Run(t, "wget -qO- https://paste.example.com/"); got != "hello from paste.example.com" {
		t.Errorf("from the host, the refused server answered %q", got)
	}
}
