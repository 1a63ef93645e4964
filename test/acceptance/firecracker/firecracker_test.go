//go:build linux

// Package firecracker_test covers what the Firecracker runtime does without KVM.
// The rest is in test/kvm.
package firecracker_test

import (
	"runtime"
	"strings"
	"testing"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/spec"
	"github.com/sandfleet/terraform-provider-sandfleet/test/harness"
	"github.com/sandfleet/terraform-provider-sandfleet/test/lab"
)

func TestMain(m *testing.M) { harness.Main(m) }

func firecracker(name string, arguments ...string) string {
	return `resource "sandfleet_firecracker_runtime" "` + name + `" {
  pool = sandfleet_host_pool.test.ref
  ` + strings.Join(arguments, "\n  ") + "\n}\n"
}

func TestMistakesAreFoundAtPlan(t *testing.T) {
	t.Parallel()
	pool := harness.PoolOf([]string{`a = { address = "192.0.2.11" }`})
	tf := harness.New(t)
	kernel, version := "kernel = "+harness.Upload(tf.WriteFile(t, "vmlinux", "a kernel")), `version = "1.16.1"`

	tf.Write(t, pool,
		firecracker("a", kernel, `version = "latest"`),
		firecracker("b", kernel, version, `kernel_args = "init=/bin/sh"`),
		firecracker("c", kernel, version, `boot_timeout = "1h"`),
		firecracker("d", kernel),
		firecracker("e", version))
	tf.PlanFails(t, `"latest" is not a Firecracker version`, `"init=/bin/sh" would change how`, "write at most 15m", "source", `"kernel" is required`)

	tf.Write(t, pool,
		firecracker("a", version, `kernel = { amd64 = { path = "missing" } }`),
		firecracker("b", version, `kernel = { amd64 = { path = "vmlinux" } }`, `initrd = { arm64 = { path = "vmlinux" } }`))
	tf.PlanFails(t, "open missing: no such file", "Add kernel.arm64")
}

func TestHostWithoutKVM(t *testing.T) {
	t.Parallel()
	host, mirror := lab.NewHost(t), lab.NewMirror(t)
	tf := harness.New(t)
	file := tf.WriteFile(t, "file", "never booted")
	write := func(version string) {
		tf.Write(t, harness.Provider(t), harness.Pool([]*lab.Host{host}),
			firecracker("test", `version = "`+version+`"`, `mirror = "`+mirror.URL+`/"`, "kernel = "+harness.Upload(file)))
	}
	archive := "/v1.16.1/firecracker-v1.16.1-" + spec.Machine(runtime.GOARCH) + ".tgz"
	mirror.Serve(archive+".sha256.txt", tf.WriteFile(t, "checksum", strings.TrimPrefix(lab.Checksum(t, file), "sha256:")+"  release.tgz\n"))

	write("1.99.0")
	tf.ApplyFails(t, "find Firecracker 1.99.0", "Check the version")

	write(" v1.16.1")
	tf.ApplyFails(t, "this host has no working KVM", "use sandfleet_gvisor_runtime")
	if state := tf.Attributes(t, "sandfleet_firecracker_runtime.test"); state != nil {
		t.Errorf("the failed create is in the state: %v", state)
	}
	tf.Destroy(t)
	host.AssertClean(t)
}
