//go:build linux && amd64

package boot_test

import (
	"bytes"
	"os"
	"path/filepath"
	"strings"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/runtimes/firecracker/kernel"
	"github.com/sandfleet/terraform-provider-sandfleet/test/guestkernel"
	"github.com/sandfleet/terraform-provider-sandfleet/test/lab"
)

func TestKernelPackageBoots(t *testing.T) {
	lab.Require(t)
	t.Parallel()
	const script = `
		/busybox nc 192.0.2.100 80
		echo written >/note && /busybox cat /note
		/busybox grep -o ^vmw_vsock_virtio_transport_common /proc/modules
		echo "$# arguments: $1"`
	root := build(t, files{"busybox": machineFile(t, "busybox")}, v1.Config{Entrypoint: []string{"/busybox", "sh", "-c", script, "sh"}})
	guestInit := []byte(run(t, "debugfs", "-R", "cat /.sandfleet/init", root))
	deb, err := os.ReadFile(guestkernel.Prepared().Package())
	must(t, err)
	dir := t.TempDir()
	if _, _, err := kernel.Unpack(t.Context(), bytes.NewReader(deb[:len(deb)/50]), guestInit, dir); err == nil || !strings.Contains(err.Error(), "unpack the kernel package") {
		t.Errorf("a package that is cut short: %v", err)
	}
	elf, initrd, err := kernel.Unpack(t.Context(), bytes.NewReader(deb), guestInit, dir)
	must(t, err)
	if left, _ := os.ReadDir(dir); len(left) > 0 {
		t.Errorf("unpacking left %v", left)
	}
	must(t, os.WriteFile(filepath.Join(dir, "vmlinux"), elf, 0o644))
	must(t, os.WriteFile(filepath.Join(dir, "initrd"), initrd, 0o644))

	console := bootOn(t, guestkernel.Kernel(dir), `ro sandfleet.address=192.0.2.15/32 sandfleet.gateway=192.0.2.2 -- "one word" two`, root+readOnly)
	assertLines(t, console, "greetings", "written", "vmw_vsock_virtio_transport_common", "2 arguments: one word", "sandfleet-init: exit status 0")
}
