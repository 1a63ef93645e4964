//go:build linux && kvm

package kvm

import (
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/sandfleet/terraform-provider-sandfleet/test/guestkernel"
	"github.com/sandfleet/terraform-provider-sandfleet/test/harness"
	"github.com/sandfleet/terraform-provider-sandfleet/test/lab"
	"github.com/sandfleet/terraform-provider-sandfleet/test/suite"
)

const (
	runtimeAddress = "sandfleet_firecracker_runtime.test"
	// footprint lists what a sandbox or a pool could leave behind.
	footprint = `{
		cat /proc/[0-9]*/comm | grep -E 'firecracker|jailer|runsc|sandfleet|^exe$'
		awk '{ print $5 }' /proc/1/mountinfo | grep -E 'sandfleet|netns'
		ls /sys/class/net
		find /sys/fs/cgroup /etc/systemd/system /run/systemd/transient -name '*sandfleet*'
		find /opt/sandfleet /var/lib/sandfleet /run/sandfleet /usr/local/bin/sandfleet -maxdepth 0
		ls /var/lib/sandfleet/sandboxes
	} 2>/dev/null | sort`
)

// fleet is one host with both runtimes. No step depends on another, so -run
// can pick any of them.
type fleet struct {
	*host
	suite.Target
	tf     *harness.Workspace
	common []string
	// ownAddress is the host's address as the host knows it.
	ownAddress netip.Addr
	// outside is nil for a given host, which cannot reach the lab.
	outside *lab.Server
}

func TestFirecracker(t *testing.T) {
	f := newFleet(t)
	fresh := f.run(t, footprint)
	f.Prepare(t)
	f.write(t, f.runtime(t))
	f.converge(t)

	t.Run("commands", f.testCommands)
	t.Run("jail", f.testJail)
	t.Run("root", f.testRootWorkload)
	t.Run("egress", f.testEgress)
	t.Run("gvisor", f.testGVisor)
	t.Run("leftovers", f.testLeftovers)
	t.Run("reboot", f.testReboot)
	if !testing.Short() {
		t.Run("standalone", f.testStandalone)
		t.Run("speed", f.measureStarts)
		t.Run("drift", f.testDrift)
		t.Run("failed upgrade", f.testFailedUpgrade)
		f.Run(t)
	}

	f.tf.Destroy(t)
	f.run(t, "rm -r /srv/suite")
	if now := f.run(t, footprint); now != fresh {
		t.Errorf("after destroy the host has:\n%s\nbefore apply it had:\n%s", now, fresh)
	}
}

func newFleet(t *testing.T) *fleet {
	h := newHost(t)
	f := &fleet{host: h, Target: suite.Target{Host: h, Runtime: runtimeAddress + ".ref", CPUs: 0.6, MemoryMiB: 256, Slowness: 10}}
	own, _, _ := strings.Cut(h.run(t, "hostname -I"), " ")
	f.ownAddress = netip.MustParseAddr(own)
	allow := fmt.Sprintf(`{ cidrs = [%q], ports = [22] }`, own)
	if h.nested != nil {
		f.outside = lab.NewServer(t, "allowed.example.com", "refused.example.com")
		f.outside.HTTP(t, 80, nil)
		allow += `, { domains = ["allowed.example.com"], ports = [80] }`
	}
	f.common = []string{
		fmt.Sprintf("provider \"sandfleet\" {\n  ssh = { user = %q, private_key_file = %q }\n}\n", h.user, h.keyFile),
		harness.PoolOf([]string{fmt.Sprintf("a = { address = %q, port = %d, host_key = %q }", h.address, h.port, h.run(t, "cat /etc/ssh/ssh_host_ed25519_key.pub"))},
			"require = { kvm = true }", "reserve = { cpus = 0, memory_mib = 256 }"),
		harness.Image(t), harness.Policy("allow = [" + allow + "]"), f.Profiles(),
		harness.GVisor(t), harness.Profile(harness.WithPolicy, "limits = { memory_mib = 256, disk_mib = 64 }"),
	}
	f.tf = harness.New(t)
	return f
}

func (f *fleet) write(t *testing.T, runtime string) { f.tf.Write(t, append(f.common, runtime)...) }

// apply has no time limit, unlike the harness's: it boots several microVMs.
func (f *fleet) apply(t *testing.T) harness.Result {
	cmd := f.tf.Command(t, "apply", "-auto-approve", "-parallelism=2")
	output, err := cmd.CombinedOutput()
	if cmd.ProcessState == nil {
		t.Fatal(err)
	}
	return harness.Result{Result: lab.Result{Stdout: string(output), Code: cmd.ProcessState.ExitCode()}}
}

func (f *fleet) converge(t *testing.T) {
	t.Helper()
	if result := f.apply(t); result.Code != 0 {
		t.Fatalf("apply: %s", result)
	}
	f.tf.AssertEmptyPlan(t)
	t.Log("applied, and the plan is empty")
}

// runtime has a nested host download its version from the lab's mirror.
func (f *fleet) runtime(t *testing.T, kernelArgs ...string) string {
	release := "source = " + harness.Upload(os.Getenv(archiveVariable))
	if f.nested != nil {
		mirror, archive := lab.NewMirror(t), os.Getenv(archiveVariable)
		checksum, name := filepath.Join(t.TempDir(), "checksum"), fmt.Sprintf("firecracker-v%s-x86_64.tgz", version)
		must(t, os.WriteFile(checksum, []byte(strings.TrimPrefix(lab.Checksum(t, archive), "sha256:")+"  "+name+"\n"), 0o644))
		mirror.Serve("/v"+version+"/"+name, archive)
		mirror.Serve("/v"+version+"/"+name+".sha256.txt", checksum)
		release = fmt.Sprintf("version = %q\n  mirror = %q", version, mirror.URL)
	}
	kernel := guestkernel.Prepared()
	return fmt.Sprintf(`resource "sandfleet_firecracker_runtime" "test" {
  pool = sandfleet_host_pool.test.ref
  %s
  kernel       = %s
  initrd       = %s
  kernel_args  = %q
  boot_timeout = "5m"
}
`, release, harness.Upload(kernel.ELF()), harness.Upload(kernel.Initrd()), strings.Join(kernelArgs, " "))
}
