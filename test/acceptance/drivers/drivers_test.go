//go:build linux

// Package drivers_test runs the gVisor driver's snapshots on a lab host.
// Firecracker's run in test/kvm.
package drivers_test

import (
	"strings"
	"testing"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/runtimes/gvisor"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/runtimes/machine"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/spec"
	"github.com/sandfleet/terraform-provider-sandfleet/test/drivertest"
	"github.com/sandfleet/terraform-provider-sandfleet/test/harness"
	"github.com/sandfleet/terraform-provider-sandfleet/test/lab"
)

func TestMain(m *testing.M) {
	drivertest.Main(machine.Drivers{spec.KindGVisor: gvisor.Driver{}})
	harness.Main(m, lab.OldGVisor)
}

func TestGVisorSnapshots(t *testing.T) {
	const cannot = "cannot save a sandbox's files faithfully"
	host := lab.NewHost(t)
	// On a hardened host, runsc and the commands that save it have different mounts.
	host.Run(t, "chmod 750 /opt; mount --rbind /var/lib /var/lib; mount -o remount,bind,noexec /var/lib")
	old := `resource "sandfleet_gvisor_runtime" "old" {
		pool = sandfleet_host_pool.test.ref
		name = "old"
		source = ` + harness.Upload(lab.OldGVisor.File(t, lab.GVisorZstd)) + "\n}\n"
	applied := harness.New(t, harness.Provider(t), harness.Pool([]*lab.Host{host}), harness.GVisor(t), old, harness.Image(t)).Apply(t)
	applied.AssertSays(t, `Applied gvisor "old", with limits`, cannot)
	if applied.Says(`Applied gvisor "gvisor", with limits`) {
		t.Errorf("current gVisor has limits: %s", applied.Text())
	}

	if said := drivertest.Run(t, host, "gvisor/gvisor"); strings.Contains(said, "refused") {
		t.Error("current gVisor refused a snapshot")
	}
	if said := drivertest.Run(t, host, "gvisor/old"); strings.Count(said, "refused") != 1 || !strings.Contains(said, cannot) {
		t.Error("February's gVisor should refuse to save files alone, and save memory")
	}
}
