//go:build linux

package pool

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/sandfleet/terraform-provider-sandfleet/test/harness"
	"github.com/sandfleet/terraform-provider-sandfleet/test/lab"
)

func TestDayTwo(t *testing.T) {
	t.Parallel()
	hosts := lab.NewHosts(t, 2, lab.User("ci", "planners"), lab.User("stranger"))
	a, b := hosts[0], hosts[1]
	config := harness.PoolOf([]string{entry("a", a, `labels = { rack = "r2" }`), entry("b", b)},
		`access = { group = "sandfleet", read_only_group = "planners" }`) + everything(t, 1)
	tf := harness.New(t, impatient(t), config)
	tf.Env = []string{"TF_LOG_PROVIDER=INFO"}
	tf.Apply(t).AssertSays(t, "delivering the agent", `profile "test" is ready`, "host=a", "host=b")
	tf.Env = nil
	bUnchanged := unchanged(t, b)

	for _, drift := range []struct {
		name, script string
		touches      map[string]string
		says         []string
	}{
		{
			"runsc is replaced by a file of the same size and time",
			`f=$(ls /opt/sandfleet/runtimes/*/runsc); cp -p $f /root/runsc; printf x | dd of=/root/runsc bs=1 seek=9000 conv=notrunc; touch -r $f /root/runsc; cp -p /root/runsc $f; rm /root/runsc`,
			map[string]string{runtime: "a", profile: "a"}, []string{"runsc has changed"},
		},
		{
			"the image is deleted, and the services are stopped",
			"rm /var/lib/sandfleet/images/*/rootfs.ext4; systemctl stop sandfleet.service sandfleet-egress.service",
			map[string]string{pool: "a", image: "a", policy: "a", profile: "a"}, []string{"rootfs.ext4 is missing", "sandfleet.service is not running"},
		},
		{
			"the callers' group gets another number",
			"groupmod --gid 4242 sandfleet", map[string]string{pool: "a"}, []string{"is missing or has another number"},
		},
		{
			"a rename was cut short",
			`cd /var/lib/sandfleet/records; sed '0,/"name": "test"/s//"name": "old"/' profile.test.json >profile.old.json`,
			map[string]string{profile: "a"}, []string{"the host still has it as profile"},
		},
		{
			"the host is wiped",
			"sandfleet uninstall --yes", all("a"), []string{"the agent is not installed"},
		},
		{
			"the agent answers garbage",
			`f=$(readlink /opt/sandfleet/bin/sandfleet); rm $f; printf '#!/bin/sh\nyes "\033[2Jgarbage"' >$f; chmod +x $f`,
			all("a"), []string{"does not speak its protocol"},
		},
	} {
		t.Run(drift.name, func(t *testing.T) {
			a.Run(t, drift.script)
			aUnchanged := unchanged(t, a)
			planTouches(t, tf, drift.touches).AssertSays(t, drift.says...)
			aUnchanged()
			tf.Must(t, "apply", "plan")
			assertRuns(t, a, "1")
		})
	}

	t.Run("a host comes back from a reboot by itself", func(t *testing.T) {
		a.Reboot(t)
		assertRuns(t, a, "1")
		assertWarnings(t, tf.AssertEmptyPlan(t), 0)
	})

	t.Run("a planner needs no sudo", func(t *testing.T) {
		tf.Write(t, providerAs("ci", lab.ClientKey(t)), config)
		assertWarnings(t, tf.AssertEmptyPlan(t), 0)
		a.Run(t, "rm /var/lib/sandfleet/rootfs/test.ext4")
		planTouches(t, tf, map[string]string{image: "a"})
		tf.ApplyFails(t, `host "a"`, "sudo")
		if result := a.SSH(t, "ci", "sandfleet status"); result.Code != 1 || !strings.Contains(result.Stdout, "drifted: /var/lib/sandfleet/rootfs/test.ext4") {
			t.Errorf("status does not show the drift: %s", result)
		}
		if result := a.SSH(t, "stranger", "sandfleet status"); result.Code != 77 {
			t.Errorf("a stranger may read: %s", result)
		}
		tf.Write(t, impatient(t), config)
		tf.Apply(t)
	})

	t.Run("status, capacity and metrics agree", func(t *testing.T) { checkReports(t, a) })

	bUnchanged()
	tf.Destroy(t)
	// groupadd and groupdel rewrite these files, and keep a copy of each.
	a.AssertClean(t, "/etc/group", "/etc/gshadow")
	if groups := a.Run(t, "cut -d: -f1 /etc/group"); strings.Contains(groups, "sandfleet") || !strings.Contains(groups, "planners") {
		t.Errorf("destroy must delete the group that it made, and no other:\n%s", groups)
	}
}

func checkReports(t *testing.T, host *lab.Host) {
	fits := func() (n int64) {
		var capacity struct{ Format, Fits int64 }
		if err := json.Unmarshal([]byte(host.Run(t, "sandfleet capacity test --json")), &capacity); err != nil || capacity.Format != 1 {
			t.Fatalf("capacity: %+v, %v", capacity, err)
		}
		return capacity.Fits
	}
	before := fits()
	host.Run(t, "sandfleet create test --name task")
	if after := fits(); after != before-1 {
		t.Errorf("%d fit before a sandbox was made, and %d after", before, after)
	}
	for command, lines := range map[string][]string{
		"status":        {"a in pool test: ready", "rack=r2", "profile test ready", "used 0.5 512 MiB 1024 MiB"},
		"status --json": {`"format": 1`, `"state": "ready"`, `"running": 1`},
		"status --prometheus": {
			`sandfleet_host_state{pool="test",state="ready"} 1`, `sandfleet_capacity_cpus{part="used"} 0.5`,
			`sandfleet_sandboxes{profile="test",state="running"} 1`, `sandfleet_start_seconds_count{profile="test",start="cold"} 2`,
		},
	} {
		harness.Result{Result: host.SSH(t, "ci", "sandfleet "+command)}.AssertSays(t, lines...)
	}
}
