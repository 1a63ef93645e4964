//go:build linux

// Package pool tests the Terraform semantics that all resources share, and the
// pool itself, on lab hosts.
package pool

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/sandfleet/terraform-provider-sandfleet/test/harness"
	"github.com/sandfleet/terraform-provider-sandfleet/test/lab"
)

func TestMain(m *testing.M) { harness.Main(m) }

const (
	pool    = "sandfleet_host_pool.test"
	runtime = "sandfleet_gvisor_runtime.test"
	image   = "sandfleet_rootfs_image.test"
	policy  = "sandfleet_egress_policy.test"
	profile = "sandfleet_sandbox_profile.test"
)

// impatient is a provider that does not wait long for a host that is down.
func impatient(t *testing.T) string { return providerAs(lab.Login, lab.ClientKey(t)) }

func providerAs(user string, key lab.Key) string {
	return fmt.Sprintf(`provider "sandfleet" {
		ssh = { user = %q, private_key_file = %q, connect_timeout = "10s", boot_timeout = "1s" }
	}
	`, user, key.File)
}

// everything is one of each resource that lives in a pool. Each has the version
// in its content, but for the runtime, and a sandbox finds it in /version.
func everything(t *testing.T, version int) string {
	return harness.GVisor(t) +
		harness.Image(t, fmt.Sprintf(`files = { "/version" = { content = "%d" } }`, version)) +
		harness.Policy(fmt.Sprintf(`allow = [{ cidrs = ["198.51.100.0/24"], ports = [%d] }]`, 8000+version)) +
		harness.Profile(harness.WithPolicy, "limits = { cpus = 0.5 }")
}

func entry(name string, host *lab.Host, extra ...string) string {
	return name + " = " + harness.Host(host, extra...)
}

// assertStates takes the state of every host, as "a=ready b=failed".
func assertStates(t *testing.T, tf *harness.Workspace, address, want string) {
	t.Helper()
	var got []string
	attributes := tf.Attributes(t, address)
	for _, key := range slices.Sorted(maps.Keys(attributes)) {
		if host, ok := strings.CutPrefix(key, "status."); ok && strings.HasSuffix(host, ".state") {
			got = append(got, strings.TrimSuffix(host, ".state")+"="+attributes[key])
		}
	}
	if strings.Join(got, " ") != want {
		t.Errorf("%s: got %q, want %q\n%v", address, got, want, attributes)
	}
}

// planTouches saves a plan as "plan", and checks which hosts each resource will
// touch, or "*" where it does not say. A resource that is left out must touch none.
func planTouches(t *testing.T, tf *harness.Workspace, want map[string]string, args ...string) harness.Result {
	t.Helper()
	result := tf.Plan(t, append(args, "-out=plan")...)
	if result.Code != 2 {
		t.Fatalf("want a plan with changes: %s", result)
	}
	got := map[string]string{}
	for _, change := range tf.ShowPlan(t, "plan").ResourceChanges {
		unknown, _ := change.Change.AfterUnknown.(map[string]any)
		entries, _ := unknown["status"].(map[string]any)
		maps.DeleteFunc(entries, func(_ string, isUnknown any) bool { return isUnknown != true })
		if unknown["status"] == true {
			got[change.Address] = "*"
		} else if len(entries) > 0 {
			got[change.Address] = strings.Join(slices.Sorted(maps.Keys(entries)), " ")
		}
	}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("the plan touches other hosts (-want +got):\n%s\n%s", diff, result)
	}
	return result
}

func all(hosts string) map[string]string {
	return map[string]string{pool: hosts, runtime: hosts, image: hosts, policy: hosts, profile: hosts}
}

// allOfNewPool is all for a plan that creates the pool, which lists the hosts only once.
func allOfNewPool(hosts string) map[string]string {
	touches := all("*")
	touches[pool] = hosts
	return touches
}

// fingerprint changes when any of our files on a host does, or the daemon restarts.
func fingerprint(t *testing.T, host *lab.Host) string {
	t.Helper()
	return host.Run(t, `find /opt/sandfleet /var/lib/sandfleet/records /var/lib/sandfleet/images /etc/systemd/system -printf '%p %i %C@\n' 2>&1 | sort
		systemctl show -p MainPID sandfleet.service`)
}

// unchanged returns a function that fails the test if a host has changed since.
func unchanged(t *testing.T, hosts ...*lab.Host) func() {
	t.Helper()
	before := map[*lab.Host]string{}
	for _, host := range hosts {
		before[host] = fingerprint(t, host)
	}
	return func() {
		t.Helper()
		for host, was := range before {
			if diff := cmp.Diff(was, fingerprint(t, host)); diff != "" {
				t.Errorf("%s was changed:\n%s", host.Name, diff)
			}
		}
	}
}

// assertRuns checks that a sandbox starts, and has one of the versions.
func assertRuns(t *testing.T, host *lab.Host, versions ...string) {
	t.Helper()
	if got := host.Run(t, "sandfleet run test -- cat /version"); !slices.Contains(versions, got) {
		t.Errorf("a sandbox on %s has version %q, want one of %q", host.Name, got, versions)
	}
}

func assertWarnings(t *testing.T, result harness.Result, want int) {
	t.Helper()
	if got := strings.Count(result.Text(), "Warning:"); got != want || result.Says("more similar warning") {
		t.Errorf("got %d warnings, want %d: %s", got, want, result)
	}
}
