//go:build linux && cgroupv2

package cgroupv2

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/sandfleet/terraform-provider-sandfleet/test/harness"
	"github.com/sandfleet/terraform-provider-sandfleet/test/suite"
	"github.com/sandfleet/terraform-provider-sandfleet/test/vm"
)

// testBubblewrap needs this host for cgroup v2, for AppArmor and for an older kernel.
func testBubblewrap(t *testing.T, host *vm.Host, tf *harness.Workspace) {
	profile, err := os.ReadFile(filepath.Join(harness.Root(t), "examples/resources/sandfleet_bubblewrap_runtime/sandbox.apparmor"))
	if err != nil {
		t.Fatal(err)
	}
	target := suite.Target{Host: host, Runtime: "sandfleet_bubblewrap_runtime.test.ref", CPUs: 0.45, MemoryMiB: 256, Slowness: 5}
	blocks := harness.Bubblewrap(`apparmor_profile = "sandbox"`) +
		harness.NamedProfile("light", "sandfleet_bubblewrap_runtime.test", "limits = { cpus = 0.45, memory_mib = 256, disk_mib = 32, pids = 32 }")
	tf.WriteFile(t, "bubblewrap.tf", strings.NewReplacer("pool.test.ref", "pool.this.ref", "image.test.ref", "image.this.ref").Replace(blocks))
	const wanted = "-target=sandfleet_sandbox_profile.light"

	load := func(flags string) {
		target.Script(t, "apparmor_parser --replace --skip-cache "+flags+" <<'END'\n"+string(profile)+"END")
	}
	load("--complain")
	tf.Run(t, "apply", "-auto-approve", wanted).AssertSays(t, `AppArmor does not enforce a profile "sandbox"`)
	load("")
	tf.Apply(t, wanted)
	target.Script(t, `
		exits 1 sandfleet run light -- sh -c 'cat /proc/self/attr/current; ls -l /proc/cmdline; cat /proc/cmdline'
		has out '^sandbox \(enforce\)$' '^-r--r--r--'
		has err 'Permission denied'`)
	target.Script(t, strings.ReplaceAll(suite.Scripts()["limits"], "create plain", "create light")+`
		prints alive sandfleet exec "$box" -- echo alive`)
}
