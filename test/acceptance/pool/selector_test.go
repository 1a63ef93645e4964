//go:build linux

package pool

import (
	"encoding/json"
	"fmt"
	"maps"
	"strings"
	"testing"

	"github.com/sandfleet/terraform-provider-sandfleet/test/harness"
	"github.com/sandfleet/terraform-provider-sandfleet/test/lab"
)

const onFast = `selector = { disk = "fast" }`

func TestSelectorsAndPlanSize(t *testing.T) {
	t.Parallel()
	hosts := lab.NewHosts(t, 2)
	a, b := hosts[0], hosts[1]
	const fast, slow = `labels = { disk = "fast" }`, `labels = { disk = "slow" }`
	resources := harness.GVisor(t) + harness.Image(t, onFast, `files = { "/version" = { content = "1" } }`) +
		harness.Policy() + harness.Profile(onFast, harness.WithPolicy) + `
		locals { pool = sandfleet_host_pool.test.ref }
		data "sandfleet_capacity" "fast" {
			pool = local.pool
			` + onFast + `
		}`
	tf := harness.New(t)
	write := func(extraB string, more ...string) {
		tf.Write(t, impatient(t), harness.PoolOf(append(more, entry("a", a, fast), entry("b", b, extraB))), resources)
	}

	write(slow)
	if first := tf.Apply(t).Stdout; strings.Count(first, a.Address) != 1 {
		t.Errorf("the first plan should list a host once:\n%s", first)
	}
	assertStates(t, tf, runtime, "a=ready b=ready")
	assertStates(t, tf, profile, "a=ready")
	assertRuns(t, a, "1")
	const lacksImage = "test ! -e /var/lib/sandfleet/rootfs/test.ext4 && ! sandfleet run test -- true"
	b.Run(t, lacksImage)
	if room := tf.Attributes(t, "data.sandfleet_capacity.fast"); room["hosts.a.state"] != "ready" || room["hosts.b.state"] != "" {
		t.Errorf("capacity should count only host a: %v", room)
	}

	t.Run("what runs now", func(t *testing.T) {
		a.Run(t, "sandfleet create test --name task")
		defer a.Run(t, "sandfleet kill task")
		tf.WriteFile(t, "more.tf", `data "sandfleet_sandboxes" "now" { pool = sandfleet_host_pool.test.ref }`)
		defer tf.WriteFile(t, "more.tf", "")
		tf.Apply(t)
		tf.AssertAttributes(t, "data.sandfleet_sandboxes.now", map[string]string{
			"running": "1", "warm": "0", "profiles.test.running": "1", "hosts.a.profiles.test.running": "1", "hosts.b.running": "0", "hosts.b.state": "ready",
		})
	})

	t.Run("a new label brings the resources", func(t *testing.T) {
		defer unchanged(t, a)()
		write(fast)
		planTouches(t, tf, map[string]string{pool: "b", image: "b", profile: "b"})
		tf.Must(t, "apply", "plan")
		assertRuns(t, b, "1")
	})

	t.Run("50 hosts", func(t *testing.T) {
		tf.Apply(t, "-refresh-only").AssertSays(t, "No changes")
		state := tf.State(t)
		defer tf.WriteFile(t, "terraform.tfstate", state)
		copies := copyHost(t, tf, 48, b.HostKey, fast)
		resources, _, _ := strings.Cut(resources, "locals") // the copies cannot be asked for their capacity
		plan := func(changes string, most int, extraB string, more ...string) {
			t.Helper()
			tf.Write(t, impatient(t), harness.PoolOf(append(append(more, copies...), entry("a", a, fast), entry("b", b, extraB))), resources)
			result := tf.Plan(t, "-refresh=false")
			result.AssertSays(t, "0 to add, "+changes+" to change")
			if lines := strings.Count(result.Stdout, "\n"); lines >= most {
				t.Errorf("the plan has %d lines, want under %d:\n%s", lines, most, result.Stdout)
			}
			t.Logf("%s changed: %d lines", changes, strings.Count(result.Stdout, "\n"))
		}
		plan("1", 60, fast+", drain = true")
		plan("1", 60, `labels = { disk = "fast", rack = "7" }`)
		plan("5", 70+4*30, fast, fmt.Sprintf(`new = { address = "new.example.com", host_key = %q, %s }`, b.HostKey, fast))
	})

	t.Run("drained with a label that the plan does not know", func(t *testing.T) {
		tf.WriteFile(t, "late.tf", `resource "terraform_data" "late" { input = "fast" }`)
		write(`labels = { disk = terraform_data.late.output }, drain = true`)
		tf.Apply(t)
		assertStates(t, tf, pool, "a=ready b=drained")
		assertStates(t, tf, profile, "a=ready b=ready")
	})

	t.Run("a lost label takes them off, when the host is back", func(t *testing.T) {
		defer unchanged(t, a)()
		b.Cut(t)
		write(slow + ", drain = true")
		tf.Apply(t).AssertSays(t, `Could not take image "test" off 1 host`)
		assertStates(t, tf, profile, "a=ready")
		b.Reconnect(t)
		write(slow)
		assertWarnings(t, tf.Apply(t), 0)
		b.Run(t, lacksImage)
		tf.AssertEmptyPlan(t)
	})
}

func TestAFailedMoveLeavesTheOldHostWorking(t *testing.T) {
	t.Parallel()
	hosts, tf := lab.NewHosts(t, 2), harness.New(t)
	a, b := hosts[0], hosts[1]
	entries := []string{entry("a", a, `labels = { name = "a" }`), entry("b", b, `labels = { name = "b" }`)}
	parts := harness.Provider(t) + harness.GVisor(t) + harness.Image(t)
	const needsData = `mounts = [{ source = "/srv/data", target = "/data" }]`
	a.Run(t, "mkdir /srv/data")
	tf.Write(t, parts, harness.PoolOf(entries), harness.Profile(needsData, `selector = { name = "a" }`))
	tf.Apply(t)

	tf.Write(t, parts, harness.PoolOf(entries), harness.Profile(needsData, `selector = { name = "b" }`))
	tf.ApplyFails(t, "/srv/data")
	a.Run(t, "sandfleet run test -- true")
	tf.Write(t, parts, harness.PoolOf(entries, "rollout = { max_failed_hosts = 1 }"), harness.Profile(needsData, `selector = { name = "b" }`))
	tf.Apply(t).AssertSays(t, "/srv/data")
	a.Run(t, "sandfleet run test -- true")

	b.Run(t, "mkdir /srv/data")
	tf.Apply(t)
	a.Run(t, "! sandfleet run test -- true")
	b.Run(t, "sandfleet run test -- true")
	tf.AssertEmptyPlan(t)
}

// copyHost makes the state say that host b has copies, and returns their entries for the pool.
func copyHost(t *testing.T, tf *harness.Workspace, count int, key, extra string) (entries []string) {
	t.Helper()
	var state any
	if err := json.Unmarshal([]byte(tf.State(t)), &state); err != nil {
		t.Fatal(err)
	}
	var visit func(any)
	visit = func(value any) {
		list, _ := value.([]any)
		object, _ := value.(map[string]any)
		for _, part := range list {
			visit(part)
		}
		for _, part := range object {
			visit(part)
		}
		if original, ok := object["b"].(map[string]any); ok {
			for i := range count {
				host := maps.Clone(original)
				if host["address"] != nil {
					host["address"] = fmt.Sprintf("h%d.example.com", i)
				}
				object[fmt.Sprint("h", i)] = host
			}
		}
	}
	visit(state)
	data, _ := json.Marshal(state)
	tf.WriteFile(t, "terraform.tfstate", string(data))
	for i := range count {
		entries = append(entries, fmt.Sprintf(`h%d = { address = "h%[1]d.example.com", host_key = %q, %s }`, i, key, extra))
	}
	return entries
}

// The runtime's and the image's refs are unknown in this plan, as in most first plans.
func TestMissingPartsFailTheFirstPlan(t *testing.T) {
	t.Parallel()
	tf := harness.New(t, harness.PoolOf([]string{`a = { address = "a.example.com", labels = { disk = "fast" } }`, `b = { address = "b.example.com" }`}), `
		resource "sandfleet_gvisor_runtime" "test" {
			pool    = sandfleet_host_pool.test.ref
			version = "20261116.0"
			`+onFast+`
		}
		resource "sandfleet_rootfs_image" "test" {
			pool  = sandfleet_host_pool.test.ref
			name  = "test"
			image = "registry.example.com/shell:1"
		}`, harness.Policy(`selector = { disc = "fast" }`), harness.Profile(harness.WithPolicy))
	result := tf.PlanFails(t, `Some hosts of profile "test" lack gvisor "gvisor"`, `labels { disk = "fast" }, which leaves out host "b"`,
		`lack policy "test"`, `No host gets policy "test"`)
	if result.Says(`lack image`) {
		t.Errorf("the image is on every host: %s", result)
	}
}
