//go:build linux

package sandbox_test

import (
	"cmp"
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/sandfleet/terraform-provider-sandfleet/test/harness"
	"github.com/sandfleet/terraform-provider-sandfleet/test/lab"
	"github.com/sandfleet/terraform-provider-sandfleet/test/suite"
)

// fleet is one host with memory for six sandboxes, and the profiles "test" and
// "other".
type fleet struct {
	suite.Target
	host *lab.Host
	tf   *harness.Workspace

	drain     bool
	image     string
	otherLife string
}

const fits = 6

// Script adds the function settle, which waits until the host has its two warm
// sandboxes and no other.
func (f *fleet) Script(t *testing.T, script string) {
	t.Helper()
	f.Target.Script(t, `settled() { [ "$(sandfleet ps --all | awk 'NR > 1 { printf $4 }')" = warmwarm ]; }
		settle() { eventually settled; }
		`+script)
}

func (f *fleet) apply(t *testing.T) {
	t.Helper()
	const limits = "cpus = 0.1, memory_mib = 128, disk_mib = 32"
	parts := []string{
		harness.Provider(t),
		harness.PoolOf([]string{"a = " + harness.Host(f.host, fmt.Sprintf("drain = %t", f.drain))},
			fmt.Sprintf("reserve = { cpus = 0, memory_mib = %d }", 2048-fits*128-100)),
		harness.GVisor(t), harness.ImageFrom(f.image), harness.Policy(),
		harness.Profile(harness.WithPolicy, "limits = { "+limits+" }"),
		strings.NewReplacer(`profile" "test"`, `profile" "other"`, `name = "test"`, `name = "other"`).Replace(harness.Profile(harness.WithPolicy,
			"warm_per_host = 2", fmt.Sprintf("limits = { %s, max_lifetime = %q }", limits, f.otherLife))),
	}
	if f.tf == nil {
		f.tf = harness.New(t, parts...)
	}
	f.tf.Write(t, parts...)
	f.tf.Apply(t)
}

// TestHost follows one host through its life. The steps depend on each other.
func TestHost(t *testing.T) {
	t.Parallel()
	f := &fleet{host: lab.NewHost(t, lab.Memory(2048)), otherLife: "1h"}
	f.Target = suite.Target{Host: f.host}
	f.image = lab.SaveImage(t, lab.Busybox(t, map[string]string{"/version": "old"}))
	nextImage := lab.SaveImage(t, lab.Busybox(t, map[string]string{"/version": "new"}))
	f.apply(t)

	t.Run("admission", func(t *testing.T) { f.Script(t, fmt.Sprintf("FITS=%d\n", fits)+script(t, "admission")) })
	t.Run("new image", func(t *testing.T) {
		f.Script(t, `sandfleet create other --name old >/dev/null
			both_warm() { warm_ids other >/run/outdated && [ "$(wc -l </run/outdated)" = 2 ]; }
			eventually both_warm`)
		oldImage := f.host.Run(t, "readlink /var/lib/sandfleet/rootfs/test.ext4")
		f.image = nextImage
		f.apply(t)
		// gVisor has the image mapped, so the sandbox alone would not show that it was collected.
		f.host.Run(t, "test -f "+oldImage)
		f.Script(t, `
			for id in $(cat /run/outdated); do eventually gone "$id"; done
			rm /run/outdated
			eventually warm_ids other
			prints new sandfleet run other --result-file result -- cat /version
			has result '"start": "warm"'
			prints old sandfleet exec old -- cat /version
			sandfleet kill old`)
	})
	t.Run("rebuilt gateway", func(t *testing.T) {
		f.Script(t, `
			settle
			systemctl stop sandfleet-egress
			umount /run/sandfleet/egress/netns
			systemctl start sandfleet-egress
			exits 1 sandfleet run other -- nslookup -type=a refused.example.com
			has out NXDOMAIN`)
	})
	t.Run("restart and upgrade", f.testUpgrade)
	t.Run("nothing lingers", f.testChurn)
	t.Run("drain and destroy", func(t *testing.T) {
		f.Script(t, "sandfleet create test --name last >/dev/null")
		f.drain = true
		f.apply(t)
		f.Script(t, `
			exits 75 sandfleet run test -- true
			has err draining
			exits 75 sandfleet run unheard-of -- true
			eventually not warm_ids other
			sandfleet exec last -- true`)
		f.tf.Destroy(t)
		if left := f.host.Run(t, "systemctl list-units --all --no-legend 'sandfleet*'; grep -l sandfleet /proc/[0-9]*/cgroup || true"); left != "" {
			t.Errorf("destroy left:\n%s", left)
		}
	})
}

func (f *fleet) testUpgrade(t *testing.T) {
	// The host goes back to an agent with other bytes, for the apply to replace.
	f.Script(t, `
		earlier=/opt/sandfleet/agents/earlier
		mkdir $earlier && cp /opt/sandfleet/bin/sandfleet $earlier && echo >>$earlier/sandfleet
		ln -sf $earlier/sandfleet /opt/sandfleet/bin/sandfleet
		systemctl restart sandfleet
		sandfleet create test --name kept >/dev/null
		sandfleet exec kept -- sh -c 'echo state >note'
		systemd-run -q --unit stream sh -c 'sandfleet exec kept -- sh -c "touch started; until test -e stop; do sleep 0.2; done; echo whole" >/run/stream'
		eventually sandfleet exec kept -- test -e started
		sandfleet exec kept --detach -- sh -c 'echo before; until test -e stop; do sleep 0.2; done; echo after; exit 4'
		sandfleet ps --json >/run/before`)
	f.otherLife = "5s"
	f.apply(t)
	f.Script(t, `
		[ ! -e /opt/sandfleet/agents/earlier ]
		sandfleet ps --json | cmp - /run/before
		prints state sandfleet exec kept -- sh -c 'cat note; touch stop'
		eventually grep -q whole /run/stream
		exits 4 sandfleet wait kept 1
		prints $'before\nafter' sandfleet logs kept 1
		sandfleet kill kept

		# A deadline holds with no daemon at all.
		settle
		box=$(sandfleet create other)
		systemctl stop sandfleet
		eventually gone "$box"
		systemctl start sandfleet`)
}

// testChurn makes 500 runs with SANDFLEET_TEST_RUNS=500.
func (f *fleet) testChurn(t *testing.T) {
	// Warm sandboxes have other IDs afterwards, so what remains is compared with the IDs blanked.
	const census = `{
			find /run/sandfleet/sandboxes /var/lib/sandfleet/sandboxes /sys/fs/cgroup/ -path '*sandbox*' -type d
			grep -hs sandfleet-sandbox /proc/[0-9]*/cgroup | sort -u
			cut -d ' ' -f 5 /proc/1/mountinfo
			systemctl list-units --all --plain --no-legend 'sandfleet*' | cut -d ' ' -f 1
			ls /run/sandfleet/egress/ids
			nsenter --net=/run/sandfleet/egress/netns cat /proc/net/dev | wc -l
			ls /proc/$(systemctl show -p MainPID --value sandfleet)/fd | wc -l | sed 's/^..\?$/few descriptors/'
		} | sed -E 's/[0-9a-f]{12}/ID/g' | sort`
	f.Script(t, "settle")
	// The daemon may be running a trial sandbox, which ps does not list.
	var before string
	lab.Eventually(t, func() error {
		last := before
		if before = f.host.Run(t, census); before != last || strings.Count(before, "/run/sandfleet/sandboxes/ID\n") != 2 {
			return fmt.Errorf("the host has not settled on its warm sandboxes:\n%s", before)
		}
		return nil
	})
	if !strings.Contains(before, "\nID\nID\n") || !strings.Contains(before, "ID.service/machine") {
		t.Fatalf("the census misses the warm sandboxes' links or cgroups:\n%s", before)
	}
	f.Script(t, "RUNS="+cmp.Or(os.Getenv("SANDFLEET_TEST_RUNS"), "24")+"\n"+script(t, "churn")+"settle")
	lab.Eventually(t, func() error {
		if after := f.host.Run(t, census); after != before {
			return fmt.Errorf("before the runs:\n%s\nafter:\n%s", before, after)
		}
		return nil
	})
}
