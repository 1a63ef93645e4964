//go:build linux

// Package tenants_test follows a pool that serves two tenants, on lab hosts.
package tenants_test

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/spec"
	"github.com/sandfleet/terraform-provider-sandfleet/test/harness"
	"github.com/sandfleet/terraform-provider-sandfleet/test/lab"
	"github.com/sandfleet/terraform-provider-sandfleet/test/suite"
)

func TestMain(m *testing.M) { harness.Main(m) }

// fleet has the tenants "search", with ann and amy, and "ads", with bob. Host a
// has the profiles, and host b only the tenants.
type fleet struct {
	a, b  *lab.Host
	tf    *harness.Workspace
	image string
	// searchProfiles and searchKeys are the parts of one tenant that the test changes.
	searchProfiles, searchKeys []string
	// smallRoot is allow_root of the profile "small".
	smallRoot bool
}

func (f *fleet) config(t *testing.T, extra ...string) []string {
	const onA = `selector = { runs = "yes" }`
	profile := func(name, limits string, extra ...string) string {
		limits = "limits = { " + limits + ", disk_mib = 32 }"
		return strings.NewReplacer(`profile" "test"`, `profile" "`+name+`"`, `name = "test"`, `name = "`+name+`"`).
			Replace(harness.Profile(append(extra, onA, limits)...))
	}
	tenant := func(name string, profiles []string, extra string) string {
		return fmt.Sprintf("resource \"sandfleet_tenant\" %[1]q {\n pool = sandfleet_host_pool.test.ref\n name = %[1]q\n group = %[1]q\n profiles = [%s]\n %s\n}\n",
			name, "sandfleet_sandbox_profile."+strings.Join(profiles, ".ref, sandfleet_sandbox_profile.")+".ref", extra)
	}
	var digests []string
	for _, key := range f.searchKeys {
		digests = append(digests, fmt.Sprintf("sha256(%q)", key))
	}
	return append(extra, fmt.Sprintf(`provider "sandfleet" { ssh = { user = %q, private_key_file = %q, boot_timeout = "1s" } }`, lab.Login, lab.ClientKey(t).File)+"\n",
		harness.PoolOf([]string{"a = " + harness.Host(f.a, `labels = { runs = "yes" }`), "b = " + harness.Host(f.b)},
			"reserve = { cpus = 0, memory_mib = 0, disk_mib = 0 }", `network = { subnet = "10.77.0.0/26" }`),
		harness.GVisor(t, onA), harness.ImageFrom(f.image, onA), harness.Policy(onA),
		profile("small", "cpus = 1, memory_mib = 128", "reserve = { cpus = 0.1 }", harness.WithPolicy, "evidence = true", fmt.Sprint("allow_root = ", f.smallRoot)),
		profile("large", "cpus = 1, memory_mib = 128", "reserve = { cpus = 0.9 }"),
		profile("huge", "cpus = 1, memory_mib = 1000000"),
		tenant("search", f.searchProfiles, "quota_per_host = { sandboxes = 2 }\n api_key_sha256 = ["+strings.Join(digests, ", ")+"]"),
		tenant("ads", []string{"large"}, ""))
}

// script runs text on host a, where "as USER COMMAND..." runs a command as a user.
func (f *fleet) script(t *testing.T, text string) {
	t.Helper()
	suite.Target{Host: f.a}.Script(t, `chmod 755 .
		as() { setpriv --reuid "$1" --regid "$(id -g "$1")" --init-groups "${@:2}"; }
		`+text)
}

func TestTenants(t *testing.T) {
	hosts := lab.NewHosts(t, 2, lab.Disk(1024), lab.User("ann", "search"), lab.User("amy", "search"), lab.User("bob", "ads"), lab.User("eve"))
	f := &fleet{a: hosts[0], b: hosts[1], image: lab.SaveImage(t, lab.Busybox(t)),
		searchProfiles: []string{"small", "large"}, searchKeys: []string{"e2b_00", "e2b_01", "e2b_02"}, smallRoot: true}
	f.tf = harness.New(t, f.config(t)...)
	const neverFits = `host "a": it will never fit: one sandbox needs 1000000 MiB of memory`
	f.tf.Apply(t).AssertSays(t, neverFits)
	f.tf.AssertEmptyPlan(t).AssertSays(t, neverFits)

	for _, name := range []string{"narrow", "isolation", "quota", "shares", "exhaustion", "drain"} {
		t.Run(name, func(t *testing.T) {
			text, err := os.ReadFile("testdata/" + name + ".sh")
			if err != nil {
				t.Fatal(err)
			}
			defer f.a.Run(t, "sandfleet kill --all")
			f.script(t, string(text))
		})
	}
	t.Run("broken host", f.testBrokenHost)
	t.Run("drift and import", f.testDriftAndImport)
	t.Run("tightening needs no room", f.testTightening)
	t.Run("removals", f.testRemovals)
	f.tf.Destroy(t)
	f.b.AssertClean(t)
}

func (f *fleet) testBrokenHost(t *testing.T) {
	const dropIn = "/etc/systemd/system/sandfleet-sandbox-.service.d"
	f.script(t, "sandfleet create small --name rebooted >/dev/null")
	f.a.WriteFile(t, dropIn+"/broken.conf", "[Service]\nReadOnlyPaths=/sys/fs/cgroup\n", 0o644)
	f.a.Reboot(t)
	f.script(t, `
		eventually sh -c 'sandfleet status --json | grep -q "\"fault\""'
		exits 75 sandfleet run small -- true
		has err 'cannot start profile "small"' 'read-only file system' cgroup
		exits 1 sandfleet status
		has out 'small +drifted: the host cannot start it: .*read-only file system'
		exits 0 sandfleet status --prometheus
		has out 'state="ready"} 0' 'start_fault\{profile="small",cause=".*read-only file system' 'fitting\{profile="small"} 0'
		exits 0 sandfleet events rebooted
		has out ' end .* rebooted '`)
	f.tf.Plan(t).AssertSays(t, "the host cannot start it")
	f.script(t, "rm -r "+dropIn+`
		systemctl daemon-reload
		eventually sandfleet status
		sandfleet run small -- true`)
}

func (f *fleet) testDriftAndImport(t *testing.T) {
	f.b.Run(t, "rm /var/lib/sandfleet/records/tenant.ads.json")
	f.tf.Must(t, "state", "rm", "sandfleet_tenant.search")
	f.tf.Import(t, "sandfleet_tenant.search", "search")
	f.tf.Apply(t).AssertSays(t, `tenant \"ads\" is missing`)
	f.tf.AssertEmptyPlan(t)

	f.tf.Write(t, f.config(t, `resource "sandfleet_tenant" "careless" {
		pool           = sandfleet_host_pool.test.ref
		name           = "careless"
		profiles       = []
		api_key_sha256 = ["e2b_0123"]
	}`)...)
	f.tf.PlanFails(t, "this is an API key")
}

func (f *fleet) testTightening(t *testing.T) {
	f.script(t, `for i in $(seq 15); do sandfleet create small --memory-mib 64 >/dev/null; done
		exits 75 sandfleet run small -- true
		has err 'all 15 links'`)
	f.smallRoot = false
	f.tf.Write(t, f.config(t)...)
	f.tf.Apply(t)
	f.script(t, "sandfleet kill --all; exits 77 sandfleet run small --user root -- true")

	f.b.Run(t, "! cat /dev/zero >/var/lib/filler")
	defer f.b.Run(t, "rm /var/lib/filler")
	f.searchKeys = f.searchKeys[1:]
	f.tf.Write(t, f.config(t)...)
	f.tf.Apply(t)
	if record := f.b.Run(t, "cat /var/lib/sandfleet/records/tenant.search.json"); strings.Contains(record, spec.KeyDigest("e2b_00")) {
		t.Errorf("the key is still there: %s", record)
	}
}

// An ordinary rollout stops before it changes any host if one cannot be reached.
func (f *fleet) testRemovals(t *testing.T) {
	f.script(t, `as ann sandfleet create small --name stays >/dev/null; as ann sandfleet create large --name goes >/dev/null`)
	f.searchProfiles, f.searchKeys = []string{"small"}, []string{"e2b_02"}
	f.tf.Write(t, f.config(t)...)
	f.b.Stop(t)
	f.tf.ApplyFails(t, "Taking a profile away ends sandboxes", `host "b"`)
	f.b.Start(t)
	f.script(t, `
		has /var/lib/sandfleet/records/tenant.search.json `+spec.KeyDigest("e2b_02")+`
		lacks /var/lib/sandfleet/records/tenant.search.json `+spec.KeyDigest("e2b_01")+`
		exits 125 as ann sandfleet run large -- true
		eventually not as ann sandfleet exec goes -- true
		exits 137 as ann sandfleet exec goes -- true
		has err 'may no longer use the profile "large"'
		as ann sandfleet exec stays -- true`)

	f.tf.Destroy(t, "-target=sandfleet_tenant.search")
	f.script(t, `
		exits 77 as ann sandfleet exec stays -- true
		eventually not sandfleet exec stays -- true`)
}
