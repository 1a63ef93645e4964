//go:build linux

package pool

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/sandfleet/terraform-provider-sandfleet/test/harness"
	"github.com/sandfleet/terraform-provider-sandfleet/test/lab"
)

func TestHostsComeAndGo(t *testing.T) {
	t.Parallel()
	hosts := lab.NewHosts(t, 2)
	a, b := hosts[0], hosts[1]
	resources := everything(t, 1)
	tf := harness.New(t, impatient(t), harness.Pool(hosts[:1]), resources)
	write := func(entries ...string) {
		tf.Write(t, impatient(t), harness.PoolOf(entries, "trust_on_first_use = true"), resources,
			fmt.Sprintf(`resource "terraform_data" "b" { input = %q }`, b.Address))
	}
	tf.Apply(t)

	t.Run("added, at an address that the plan does not know", func(t *testing.T) {
		defer unchanged(t, a)()
		write(entry("a", a), `b = { address = terraform_data.b.output, instance_id = "1" }`)
		planTouches(t, tf, all("b"))
		tf.Must(t, "apply", "plan")
		assertStates(t, tf, profile, "a=ready b=ready")
		tf.AssertAttributes(t, pool, map[string]string{"ref.hosts.b.host_key": b.HostKey})
	})

	t.Run("replaced by a new machine", func(t *testing.T) {
		defer unchanged(t, a)()
		b.Wipe(t)
		result := tf.AssertEmptyPlan(t)
		result.AssertSays(t, `host "b"`, "key")
		assertWarnings(t, result, 1)
		write(entry("a", a), `b = { address = terraform_data.b.output, instance_id = "1", port = 22 }`)
		tf.ApplyFails(t, "the host key has changed")
		write(entry("a", a), `b = { address = terraform_data.b.output, instance_id = "2", port = 22 }`)
		planTouches(t, tf, all("b"))
		tf.Must(t, "apply", "plan")
		assertRuns(t, b, "1")
	})

	t.Run("renamed, readdressed and drained", func(t *testing.T) {
		a.Run(t, "sandfleet create test --name task")
		write(fmt.Sprintf(`first = { address = %q, host_key = %q }`, a.Address6, a.HostKey), entry("b", b, "drain = true"))
		assertWarnings(t, tf.Apply(t), 0)
		assertStates(t, tf, pool, "b=drained first=ready")
		assertStates(t, tf, profile, "b=ready first=ready")
		a.Run(t, "sandfleet exec task -- true")
		if result := b.Exec(t, "sandfleet run test -- true"); result.Code != 75 {
			t.Errorf("a drained host: %s", result)
		}
	})

	t.Run("removed, once its sandbox has finished", func(t *testing.T) {
		defer unchanged(t, b)()
		// The task ends by itself when it sees the host closing to new ones.
		a.Run(t, "sandfleet kill task")
		task := a.Command("sh", "-c", `(until sandfleet capacity | grep -q drained; do sleep 0.1; done; sleep 1) | sandfleet run test -- cat`)
		if err := task.Start(); err != nil {
			t.Fatal(err)
		}
		lab.Eventually(t, func() error {
			if !strings.Contains(a.Run(t, "sandfleet events"), `["cat"]`) {
				return errors.New("the task has not started")
			}
			return nil
		})
		write(entry("b", b, "drain = true"))
		planTouches(t, tf, map[string]string{})
		tf.Must(t, "apply", "plan")
		if err := task.Wait(); err != nil {
			t.Errorf("the sandbox was not left to finish: %v", err)
		}
		assertStates(t, tf, profile, "b=ready")
		a.AssertClean(t)
		tf.AssertEmptyPlan(t)
	})
}

func TestDeadHostsBlockNothing(t *testing.T) {
	t.Parallel()
	hosts := lab.NewHosts(t, 3)
	const capacity = `data "sandfleet_capacity" "now" { pool = sandfleet_host_pool.test.ref }`
	tf := harness.New(t, impatient(t), harness.Pool(hosts), harness.Image(t), capacity)
	tf.Apply(t)
	hosts[1].Cut(t)
	hosts[2].Cut(t)

	result := tf.AssertEmptyPlan(t)
	result.AssertSays(t, "Could not read 2 hosts", `"b"`, `"c"`)
	assertWarnings(t, result, 1)

	tf.Write(t, impatient(t), harness.Pool(hosts[:2]), harness.Image(t), capacity)
	tf.Apply(t).AssertSays(t, `Forgot 1 host of pool "test"`, `host "c"`)
	assertStates(t, tf, image, "a=ready b=ready")
	tf.AssertAttributes(t, "data.sandfleet_capacity.now", map[string]string{"hosts.a.state": "ready", "hosts.b.state": "unreachable", "hosts.b.fits": "0"})

	// A key that no host accepts is our fault, and must not make us forget them.
	tf.Write(t, providerAs(lab.Login, lab.NewKey(t)), harness.Pool(hosts[:2]), harness.Image(t))
	if result := tf.Run(t, "destroy", "-auto-approve", "-no-color"); result.Code == 0 || !result.Says("Could not remove") {
		t.Errorf("destroy with a wrong key: %s", result)
	}

	tf.Write(t, impatient(t), harness.Pool(hosts[:2]), harness.Image(t))
	tf.Destroy(t).AssertSays(t, `Forgot 1 host of pool "test"`, `host "b"`)
	hosts[0].AssertClean(t)
}

func TestMistypedAddressWipesNothing(t *testing.T) {
	t.Parallel()
	hosts := lab.NewHosts(t, 2)
	a, spare := hosts[0], hosts[1]
	spare.Cut(t)
	tf := harness.New(t, impatient(t), harness.Pool(hosts[:1]))
	tf.Apply(t)
	aUnchanged := unchanged(t, a)

	// A successor that fails, beyond the budget and within it, under another name and under the same.
	tf.Write(t, impatient(t), harness.PoolOf([]string{entry("next", spare)}))
	tf.ApplyFails(t, `host "next"`)
	tf.Write(t, impatient(t), harness.PoolOf([]string{entry("next", spare)}, "rollout = { max_failed_hosts = 1 }"))
	tf.Apply(t)
	tf.Write(t, impatient(t), harness.Pool(hosts[1:], "rollout = { max_failed_hosts = 1 }"))
	tf.Apply(t)
	assertStates(t, tf, pool, "a=unreachable")
	aUnchanged()

	spare.Reconnect(t)
	tf.Apply(t)
	a.AssertClean(t)

	tf.Write(t, impatient(t), harness.PoolOf([]string{entry("a", spare), fmt.Sprintf(`b = { address = %q, host_key = %q }`, spare.Address6, spare.HostKey)}))
	spareUnchanged := unchanged(t, spare)
	tf.ApplyFails(t, `host "b": join the pool: it is the same machine as host "a"`)
	tf.Write(t, impatient(t), harness.Pool(hosts[1:]))
	tf.Apply(t)
	spareUnchanged()
}

func TestRemovalCatchesUpWithAHostThatWasAway(t *testing.T) {
	t.Parallel()
	hosts := lab.NewHosts(t, 2)
	b := hosts[1]
	tf := harness.New(t, impatient(t), harness.Pool(hosts), harness.Policy(`allow = [{ domains = ["*"] }]`))
	tf.Apply(t)
	b.Cut(t)
	tf.Write(t, impatient(t), harness.Pool(hosts))
	tf.Apply(t).AssertSays(t, `Could not remove resources from 1 host of pool "test"`)

	b.Reconnect(t)
	planTouches(t, tf, map[string]string{pool: "b"}).AssertSays(t, `the host still has policy \"test\"`)
	tf.Must(t, "apply", "plan")
	b.Run(t, "test ! -e /etc/systemd/system/sandfleet-egress.service")

	// A host that refuses our key is not forgotten while the others refuse it too.
	tf.Write(t, providerAs(lab.Login, lab.NewKey(t)), harness.Pool(hosts[:1]))
	tf.ApplyFails(t, `Could not remove 1 host from pool "test"`)
	tf.Write(t, impatient(t), harness.Pool(hosts[:1]))
	tf.Apply(t)
	b.AssertClean(t)
}

func TestRemovalFollowsAHostToItsNewAddress(t *testing.T) {
	t.Parallel()
	host := lab.NewHost(t)
	tf := harness.New(t, impatient(t), harness.PoolOf([]string{fmt.Sprintf("a = { address = %q, host_key = %q }", host.Address6, host.HostKey)}), harness.Policy())
	tf.Apply(t)
	host.Run(t, "echo ListenAddress "+host.Address+" >/etc/ssh/sshd_config.d/moved.conf; systemctl restart ssh")
	tf.Write(t, impatient(t), harness.Pool([]*lab.Host{host}))
	tf.Apply(t).AssertSays(t, "No host was reached to remember this")
	tf.Apply(t)
	host.Run(t, "test ! -e /var/lib/sandfleet/records/policy.test.json")
	tf.AssertEmptyPlan(t)
}
