//go:build linux

package pool

import (
	"fmt"
	"strings"
	"testing"

	"github.com/sandfleet/terraform-provider-sandfleet/test/harness"
	"github.com/sandfleet/terraform-provider-sandfleet/test/lab"
)

func TestOwnership(t *testing.T) {
	t.Parallel()
	host := lab.NewHost(t)
	config := impatient(t) + harness.Pool([]*lab.Host{host}) + everything(t, 1)
	first, second := harness.New(t, config), harness.New(t, config)
	first.Apply(t)
	// What an adoption must neither send nor build again.
	const content = `find /opt/sandfleet/*/* /var/lib/sandfleet/images/* -type f -printf '%p %i\n' | sort`
	before := host.Run(t, content)

	t.Run("another pool is refused, even under the same name", func(t *testing.T) {
		defer unchanged(t, host)()
		second.ApplyFails(t, `host "a": join the pool: the host belongs to another pool, named "test"`, "terraform import")
	})

	t.Run("every resource imports", func(t *testing.T) {
		second.Import(t, pool, "test:a="+host.Address)
		second.Write(t, config, fmt.Sprintf(strings.Repeat("import {\n to = %s\n id = %q\n}\n", 4), runtime, "gvisor", image, "test", policy, "test", profile, "test"))
		second.Apply(t).AssertSays(t, "4 imported, 0 added, 5 changed, 0 destroyed")
		second.AssertEmptyPlan(t)
		second.Write(t, config)
	})

	t.Run("the state that lost the host removes nothing", func(t *testing.T) {
		defer unchanged(t, host)()
		first.Destroy(t)
	})

	t.Run("create_before_destroy keeps the replacement", func(t *testing.T) {
		second.Write(t, strings.ReplaceAll(config, "pool = sandfleet_host_pool.test.ref", "pool = sandfleet_host_pool.test.ref\nlifecycle { create_before_destroy = true }"))
		second.Apply(t, "-replace="+runtime, "-replace="+image, "-replace="+policy, "-replace="+profile).AssertSays(t, "4 added, 0 changed, 4 destroyed")
		assertRuns(t, host, "1")
		if after := host.Run(t, content); after != before {
			t.Errorf("adopting changed the content:\n%s\nto\n%s", before, after)
		}
	})

	t.Run("a renamed resource leaves no twin", func(t *testing.T) {
		second.Write(t, strings.ReplaceAll(config, "pool = sandfleet_host_pool.test.ref\n  name = \"test\"", "pool = sandfleet_host_pool.test.ref\nname = \"new\""))
		second.Apply(t).AssertSays(t, "0 added, 3 changed, 0 destroyed", `Renaming egress policy "test" interrupts`)
		if records := host.Run(t, "cd /var/lib/sandfleet/records; echo *"); records != "gvisor.gvisor.json image.new.json policy.new.json pool.json profile.new.json" {
			t.Errorf("records: %s", records)
		}
	})

	t.Run("a new pool redoes every host, and replaces nothing else", func(t *testing.T) {
		second.Write(t, config)
		planTouches(t, second, allOfNewPool("a"), "-replace="+pool).AssertSays(t, "1 to add, 4 to change, 1 to destroy")
		second.Must(t, "apply", "plan")
		assertRuns(t, host, "1")
	})

	t.Run("an older provider refuses newer state", func(t *testing.T) {
		host.Run(t, `sed -i 's/"format": 1/"format": 99/' /var/lib/sandfleet/records/pool.json`)
		defer unchanged(t, host)()
		second.ApplyFails(t, "it has format 99", "Upgrade the provider")
		if result := second.Run(t, "destroy", "-auto-approve", "-no-color"); result.Code == 0 {
			t.Errorf("destroy: %s", result)
		}
	})
}

func TestFailedCreateIsAdoptedOrSwept(t *testing.T) {
	t.Parallel()
	hosts := lab.NewHosts(t, 2)
	a, b := hosts[0], hosts[1]
	b.WriteFile(t, "/usr/local/bin/sandfleet", "someone else's", 0o755)
	tf := harness.New(t, impatient(t), harness.Pool(hosts))
	tf.ApplyFails(t, `host "b": install the agent: /usr/local/bin/sandfleet exists and is not ours. Move it out of the way.`)
	if state := tf.Attributes(t, pool); state != nil {
		t.Fatalf("a failed create saved state: %v", state)
	}

	b.Run(t, `grep -q "someone else" /usr/local/bin/sandfleet && rm /usr/local/bin/sandfleet`)
	b.Run(t, "mkdir -p /var/lib/sandfleet/rootfs/test.ext4/in-the-way")
	received, _ := a.Traffic(t)
	tf.Write(t, impatient(t), harness.Pool(hosts), harness.Image(t))
	tf.ApplyFails(t, `Could not apply image "test"`, `host "b"`)
	if now, _ := a.Traffic(t); now-received > 5<<20 {
		t.Errorf("the second try sent %d bytes: the agent was delivered again", now-received)
	}
	assertStates(t, tf, pool, "a=ready b=ready")
	if state := tf.Attributes(t, image); state != nil {
		t.Fatalf("a failed create saved state: %v", state)
	}

	a.Run(t, "test -f /var/lib/sandfleet/rootfs/test.ext4")
	b.Run(t, "rm -r /var/lib/sandfleet/rootfs")
	tf.Destroy(t)
	a.AssertClean(t)
	b.AssertClean(t)
}

func TestAwkwardApplies(t *testing.T) {
	t.Parallel()
	host := lab.NewHost(t)
	hosts := []*lab.Host{host}
	twin := strings.Replace(harness.Policy(`allow = [{ domains = ["*"] }]`), `"test" {`, `"twin" {`, 1)
	tf := harness.New(t, impatient(t), harness.Pool(hosts), harness.Policy(), twin)

	t.Run("two resources with one name", func(t *testing.T) {
		tf.ApplyFails(t, `Another resource of this pool is also policy "test"`)
		tf.Write(t, impatient(t), harness.Pool(hosts))
		tf.Apply(t)
		strict := harness.Policy("lifecycle { ignore_changes = [mode] }")
		tf.Write(t, impatient(t), harness.Pool(hosts), strict)
		tf.Apply(t)
		defer unchanged(t, host)()
		tf.Write(t, impatient(t), harness.Pool(hosts), strict, twin)
		tf.Plan(t).AssertSays(t, "Error: Duplicate name")
	})

	t.Run("a replacement is no duplicate, even over another login", func(t *testing.T) {
		tf.Write(t, impatient(t), harness.PoolOf([]string{entry("a", host, "port = 22")}),
			harness.Policy(`mode = "audit"`, "lifecycle {\nignore_changes = [mode]\ncreate_before_destroy = true\n}"))
		tf.Apply(t, "-replace="+policy).AssertSays(t, "1 added, 1 changed, 1 destroyed")
		tf.Write(t, impatient(t), harness.PoolOf([]string{entry("a", host, "port = 22")}), harness.Policy())
		tf.Apply(t)
	})

	t.Run("a removal over the old login and a change over the new, without a refresh", func(t *testing.T) {
		sensitive := fmt.Sprintf(`a = { address = sensitive(%q), host_key = %q, user = "root" }`, host.Address, host.HostKey)
		config := impatient(t) + harness.PoolOf([]string{sensitive}) + harness.Image(t)
		tf.Write(t, config)
		tf.Apply(t, "-refresh=false").AssertSays(t, "1 added, 1 changed, 1 destroyed")
		tf.Write(t, config, harness.Policy())
		tf.Apply(t, "-target="+policy)
		tf.AssertEmptyPlan(t)
	})

	t.Run("destroy after the records are lost, and writes were cut short", func(t *testing.T) {
		host.Run(t, `rm -r /var/lib/sandfleet/records
			for dir in /usr/local/bin /etc/systemd/system /etc/systemd/system/multi-user.target.wants; do touch $dir/.sandfleet-staging-X; done`)
		tf.Destroy(t)
		host.AssertClean(t)
	})
}

func TestMovingToAnotherPoolLeavesNothingBehind(t *testing.T) {
	t.Parallel()
	hosts := lab.NewHosts(t, 2)
	pools := impatient(t) + harness.Pool(hosts[:1]) + strings.ReplaceAll(harness.Pool(hosts[1:]), `"test"`, `"other"`)
	tf := harness.New(t, pools, harness.Policy())
	tf.Apply(t)
	tf.Write(t, pools, strings.Replace(harness.Policy(), pool, "sandfleet_host_pool.other", 1))
	tf.Apply(t).AssertSays(t, "0 added, 1 changed, 0 destroyed")
	for i, want := range []string{"pool.json", "policy.test.json pool.json"} {
		if records := hosts[i].Run(t, "cd /var/lib/sandfleet/records; echo *"); records != want {
			t.Errorf("host %d has %s, want %s", i, records, want)
		}
	}
}
