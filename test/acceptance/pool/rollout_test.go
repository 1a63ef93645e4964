//go:build linux

package pool

import (
	"context"
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/fleet"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/spec"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/transport"
	"github.com/sandfleet/terraform-provider-sandfleet/test/harness"
	"github.com/sandfleet/terraform-provider-sandfleet/test/lab"
)

func TestRolloutStopsAtTheBudget(t *testing.T) {
	t.Parallel()
	hosts := lab.NewHosts(t, 4)
	resources := harness.GVisor(t) + harness.Image(t, `files = { "/version" = { content = "1" } }`)
	config := func(budget int, profile ...string) string {
		return impatient(t) + harness.Pool(hosts, fmt.Sprintf("rollout = { batch_percent = 50, max_failed_hosts = %d }", budget)) + resources + harness.Profile(profile...)
	}
	tf := harness.New(t, config(0))
	tf.Env = []string{"TF_LOG_PROVIDER=INFO"}
	var order []string
	for _, match := range regexp.MustCompile(`(applying profile|profile "test" is ready).* host=(\w)`).FindAllStringSubmatch(tf.Apply(t).Stderr, -1) {
		order = append(order, map[bool]string{true: "start", false: "done"}[match[1] == "applying profile"]+" "+match[2])
	}
	if len(order) != 8 || !slices.Equal(order[:2], []string{"start a", "done a"}) || !slices.Equal(slices.Sorted(slices.Values(order[2:4])), []string{"start b", "start c"}) || order[6] != "start d" {
		t.Errorf("want a, then b and c together, then d: %q", order)
	}
	tf.Env = nil

	// The new profile's proof fails on the hosts that lack this directory.
	const mount = `mounts = [{ source = "/srv/data", target = "/data" }]`
	mend := func(host *lab.Host) { host.Run(t, "mkdir -p /srv/data") }
	mend(hosts[0])
	mend(hosts[2])
	mend(hosts[3])
	dUnchanged := unchanged(t, hosts[3])
	tf.Write(t, config(0, mount))
	tf.ApplyFails(t, `host "b"`, "/srv/data", "max_failed_hosts is 0", `Nothing was changed on host "d"`)
	assertStates(t, tf, profile, "a=ready b=failed c=ready d=pending")
	tf.AssertAttributes(t, profile, map[string]string{"mounts.0.target": "/data"})
	assertRuns(t, hosts[1], "1")
	dUnchanged()

	tf.Write(t, config(1, mount))
	planTouches(t, tf, map[string]string{profile: "b d"})
	tf.Must(t, "apply", "-no-color", "plan").AssertSays(t, `Warning: Could not apply profile "test" on 1 host`)
	assertStates(t, tf, profile, "a=ready b=failed c=ready d=ready")

	mend(hosts[1])
	planTouches(t, tf, map[string]string{profile: "b"})
	tf.Must(t, "apply", "plan")
	tf.AssertEmptyPlan(t)
}

func TestBudgetIsSharedByResources(t *testing.T) {
	t.Parallel()
	hosts := lab.NewHosts(t, 3)
	hosts[0].Run(t, "mkdir -p /var/lib/sandfleet/rootfs/test.ext4/in-the-way")
	hosts[1].Run(t, "mkdir -p /var/lib/sandfleet/rootfs/other.ext4/in-the-way")
	other := strings.ReplaceAll(harness.Image(t, "depends_on = ["+image+"]"), `"test"`, `"other"`)
	tf := harness.New(t, impatient(t), harness.Pool(hosts, "rollout = { max_failed_hosts = 1 }"), harness.Image(t), other)
	tf.ApplyFails(t, `Warning: Could not apply image "test" on 1 host`, `Error: Could not apply image "other"`, `hosts "a", "b" failed`)
	assertStates(t, tf, image, "a=failed b=ready c=ready")
}

// olderAgent is the real agent under another digest.
type olderAgent []byte

func (a olderAgent) Digest(string) spec.Digest     { return spec.DigestOfBytes(a) }
func (a olderAgent) Binary(string) ([]byte, error) { return a, nil }

// joinWithOlderAgent does what an earlier provider would have, and keeps its
// connections, and so the hosts' locks, until the returned function is called.
func joinWithOlderAgent(t *testing.T, uid string, hosts []*lab.Host) (release func()) {
	t.Helper()
	binary, err := os.ReadFile(harness.Agent(t))
	if err != nil {
		t.Fatal(err)
	}
	dialer, err := transport.NewDialer(transport.Config{ConfigFile: "none", Host: transport.Credentials{User: lab.Login, PrivateKeyFile: lab.ClientKey(t).File}})
	if err != nil {
		t.Fatal(err)
	}
	f := fleet.New(dialer, olderAgent(append(binary, "older"...)), func(context.Context, string, string) {})
	m := fleet.Membership{Pool: fleet.Pool{UID: uid, Name: "test", Hosts: map[string]fleet.Member{}, BatchPercent: 100}, Specs: map[string]spec.Pool{}}
	for i, host := range hosts {
		m.Hosts[harness.HostName(i)] = fleet.Member{Endpoint: transport.Endpoint{Address: host.Address, HostKey: host.HostKey}}
		m.Specs[harness.HostName(i)] = spec.Pool{Host: harness.HostName(i), Reserve: spec.Shape{MemoryMiB: 512, DiskMiB: 1024}}
	}
	if outcome := f.Join(t.Context(), m, m.Names()); len(outcome.Failures) > 0 {
		t.Fatal(outcome.Failures)
	}
	return func() { _ = f.Close() }
}

func TestAgentUpgrade(t *testing.T) {
	t.Parallel()
	hosts := lab.NewHosts(t, 3)
	tf := harness.New(t, impatient(t), harness.Pool(hosts))
	tf.Apply(t)
	release := joinWithOlderAgent(t, tf.Attributes(t, pool)["id"], hosts)
	const running = "readlink /proc/$(systemctl show -p MainPID --value sandfleet.service)/exe"
	older := hosts[0].Run(t, running)

	// A plan needs no lock, and leaves even the agent as it is.
	planTouches(t, tf, map[string]string{pool: "a b c"}).AssertSays(t, "another agent")
	tf.ApplyFails(t, `host "a": lock the host: another apply is changing it`)
	release()

	hosts[1].WriteFile(t, "/etc/systemd/system/sandfleet.service.d/only-older.conf", "[Service]\nExecStartPre=/usr/bin/test /opt/sandfleet/bin/sandfleet -ef "+older+"\n", 0o644)
	hosts[1].Run(t, "systemctl daemon-reload")
	tf.ApplyFails(t, `host "b": start sandfleet.service`)
	assertStates(t, tf, pool, "a=ready b=failed c=pending")
	for i, want := range []bool{false, true, true} {
		if got := hosts[i].Run(t, running); (got == older) != want {
			t.Errorf("host %d runs %s, and the older agent is %s", i, got, older)
		}
	}

	hosts[1].Run(t, "rm -r /etc/systemd/system/sandfleet.service.d; systemctl daemon-reload")
	tf.Apply(t)
	tf.AssertEmptyPlan(t)
	hosts[1].Run(t, "test ! -e "+older)
}
