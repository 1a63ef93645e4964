//go:build linux && kvm

package kvm

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/sandfleet/terraform-provider-sandfleet/test/guestkernel"
	"github.com/sandfleet/terraform-provider-sandfleet/test/harness"
	"github.com/sandfleet/terraform-provider-sandfleet/test/lab"
)

// TestModule applies modules/fleet with nothing for a kernel but Debian's package.
func TestModule(t *testing.T) {
	if testing.Short() {
		t.Skip("left out by -short")
	}
	f := newFleet(t)
	host, fresh := f.host, f.host.Footprint(t)
	must(t, os.CopyFS(filepath.Join(f.tf.Dir, "fleet"), os.DirFS(filepath.Join(harness.Root(t), "modules/fleet"))))
	f.common = f.common[:1] // the provider block
	f.working = fmt.Sprintf(`module "fleet" {
  source    = "./fleet"
  name      = "module"
  hosts     = { a = { address = %q, port = %d, host_key = %q } }
  reserve   = { memory_mib = 256 }
  isolation = "firecracker"
  firecracker = { source = %s, kernel = %s, boot_timeout = "5m" }
  images = { shell = { source = %s, limits = { memory_mib = 256, disk_mib = 64 } } }
  egress = {}
}`, host.Address, host.Port, host.Run(t, "cat /etc/ssh/ssh_host_ed25519_key.pub"),
		harness.Upload(os.Getenv(archiveVariable)), harness.Upload(guestkernel.Prepared().Package()), harness.Upload(lab.SaveImage(t, lab.Busybox(t))))
	f.tf.Write(t, f.working)
	f.tf.Init(t)
	f.converge(t)

	if guest := host.Run(t, "sandfleet run shell -- cat /proc/cmdline /proc/net/dev"); !strings.Contains(guest, "sandfleet.port=") || !strings.Contains(guest, "eth0") {
		t.Errorf("want a microVM with a network device, got:\n%s", guest)
	}
	f.tf.Destroy(t)
	host.AwaitFootprint(t, fresh)
}
