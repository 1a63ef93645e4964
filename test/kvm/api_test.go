//go:build linux && kvm

package kvm

import (
	"fmt"
	"net"
	"slices"
	"testing"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/spec"
	"github.com/sandfleet/terraform-provider-sandfleet/test/harness"
	"github.com/sandfleet/terraform-provider-sandfleet/test/lab"
	"github.com/sandfleet/terraform-provider-sandfleet/test/sdktest"
)

// TestAPI drives E2B's SDK against a profile on Firecracker.
func TestAPI(t *testing.T) {
	if testing.Short() {
		t.Skip("left out by -short")
	}
	f, key := newFleet(t), spec.NewKey()
	fresh := f.host.Footprint(t)
	f.common = f.common[:2] // the provider block and the pool
	f.working = f.runtime(t) + harness.Image(t) + fmt.Sprintf(`resource "sandfleet_sandbox_profile" "test" {
  pool    = sandfleet_host_pool.test.ref
  name    = "test"
  runtime = %s.ref
  image   = sandfleet_rootfs_image.test.ref
  limits  = { memory_mib = 256, disk_mib = 64 }
  reserve = { cpus = 0.4 } # leaves room for a fork
}`, runtimeAddress) + sdktest.Resources("sandfleet_sandbox_profile.test", key, "port = 8443", `host_addresses = { a = "127.0.0.1" }`)
	f.converge(t)

	// The host is reached only by SSH, whose connection keeps the tunnel until the test ends.
	tunnel := f.host.Command("true")
	tunnel.Args = slices.Insert(tunnel.Args, 1, "-L", "8443:127.0.0.1:8443")
	must(t, tunnel.Run())
	lab.Eventually(t, func() error {
		conn, err := net.Dial("tcp", "127.0.0.1:8443")
		if err == nil {
			conn.Close()
		}
		return err
	})
	sdktest.ClientOf(t, f.tf, key).Short(t, "test", spec.KindFirecracker)

	f.tf.Destroy(t)
	f.host.AwaitFootprint(t, fresh)
}
