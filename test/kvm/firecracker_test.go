//go:build linux && kvm

package kvm

import (
	"flag"
	"fmt"
	"maps"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/sandfleet/terraform-provider-sandfleet/test/guestkernel"
	"github.com/sandfleet/terraform-provider-sandfleet/test/harness"
	"github.com/sandfleet/terraform-provider-sandfleet/test/lab"
	"github.com/sandfleet/terraform-provider-sandfleet/test/suite"
	"github.com/sandfleet/terraform-provider-sandfleet/test/vm"
)

const runtimeAddress = "sandfleet_firecracker_runtime.test"

// fleet is one host with both runtimes. No step depends on another, so -run
// can pick any of them.
type fleet struct {
	suite.Target
	host   *vm.Host
	tf     *harness.Workspace
	common []string
	// ownAddress is the host's address as the host knows it.
	ownAddress netip.Addr
	// outside is nil for a given host, which cannot reach the lab.
	outside *lab.Server
	// working is the configuration of the runtime that every step starts with.
	working string
	// damaged is set while the last step that ran has failed.
	damaged bool
}

func TestFirecracker(t *testing.T) {
	f := newFleet(t)
	fresh := f.host.Footprint(t)
	f.Prepare(t)
	f.working = f.runtime(t)
	f.converge(t)

	f.step(t, "commands", f.testCommands)
	f.step(t, "jail", f.testJail)
	f.step(t, "root", f.testRootWorkload)
	f.step(t, "egress", f.testEgress)
	f.step(t, "gvisor", f.testGVisor)
	f.step(t, "leftovers", f.testLeftovers)
	f.step(t, "reboot", f.testReboot)
	if !testing.Short() {
		f.runSuite(t)
		f.step(t, "standalone", f.testStandalone)
		f.step(t, "snapshots", f.testDriverSnapshots)
		f.step(t, "drift", f.testDrift)
		f.step(t, "failed upgrade", f.testFailedUpgrade)
	}
	// This one is a measurement, and runs only when it is asked for by name.
	if strings.Contains(flag.Lookup("test.run").Value.String(), "speed") {
		f.step(t, "speed", f.measureStarts)
	}

	f.restore(t)
	f.tf.Destroy(t)
	f.host.Run(t, "rm -r /srv/suite")
	f.host.AwaitFootprint(t, fresh)
}

// step runs a subtest on a working host, whatever the step before it did.
func (f *fleet) step(t *testing.T, name string, test func(*testing.T)) {
	t.Run(name, func(t *testing.T) {
		defer func() { f.damaged = t.Failed() }()
		f.restore(t)
		test(t)
	})
}

// runSuite makes a step of each of the scripts that all runtimes share.
func (f *fleet) runSuite(t *testing.T) {
	scripts := suite.Scripts()
	for _, name := range slices.Sorted(maps.Keys(scripts)) {
		f.step(t, "suite-"+name, func(t *testing.T) { f.Script(t, scripts[name]) })
	}
}

// restore removes what a failed step may have left, and boots a crashed host.
func (f *fleet) restore(t *testing.T) {
	t.Helper()
	if !f.damaged && f.host.Alive().Err() == nil {
		return
	}
	if f.host.Emulated() && (f.host.Alive().Err() != nil || f.host.Exec(t, "true").Code != 0) {
		t.Log("booting the emulated host again")
		f.host.PowerCycle(t)
	}
	f.host.Exec(t, "sandfleet ps --quiet | xargs -r sandfleet kill")
	f.converge(t)
}

func newFleet(t *testing.T) *fleet {
	h := vm.Given(t)
	if h == nil {
		h = vm.Emulate(t, lab.NewHost(t))
	}
	h.Run(t, "ls /dev/kvm")
	// Three sandboxes must fit on the emulated host's one processor.
	f := &fleet{host: h, Target: suite.Target{Host: h, Runtime: runtimeAddress + ".ref", CPUs: 0.33, MemoryMiB: 256, Slowness: 10}}
	own, _, _ := strings.Cut(h.Run(t, "hostname -I"), " ")
	f.ownAddress = netip.MustParseAddr(own)
	allow := fmt.Sprintf(`{ cidrs = [%q], ports = [22] }`, own)
	if h.Emulated() {
		f.outside = lab.NewServer(t, "allowed.example.com", "refused.example.com")
		f.outside.HTTP(t, 80, nil)
		allow += `, { domains = ["allowed.example.com"], ports = [80] }`
	}
	f.common = []string{
		fmt.Sprintf("provider \"sandfleet\" {\n  ssh = { user = %q, private_key_file = %q }\n}\n", h.User, h.KeyFile),
		harness.PoolOf([]string{fmt.Sprintf("a = { address = %q, port = %d, host_key = %q }", h.Address, h.Port, h.Run(t, "cat /etc/ssh/ssh_host_ed25519_key.pub"))},
			"require = { kvm = true }", "reserve = { cpus = 0, memory_mib = 256 }"),
		harness.Image(t), harness.Policy("allow = [" + allow + "]"), f.Profiles(),
		harness.GVisor(t), harness.Profile(harness.WithPolicy, "limits = { cpus = 0.6, memory_mib = 256, disk_mib = 64 }"),
	}
	f.tf = harness.New(t)
	f.tf.Context = h.Alive
	return f
}

// apply has no time limit, unlike the harness's: it boots several microVMs.
func (f *fleet) apply(t *testing.T, runtime string) harness.Result {
	f.tf.Write(t, append(f.common, runtime)...)
	cmd := f.tf.Command(t, "apply", "-auto-approve", "-parallelism=2")
	output, err := cmd.CombinedOutput()
	if cmd.ProcessState == nil {
		t.Fatal(err)
	}
	return harness.Result{Result: lab.Result{Stdout: string(output), Code: cmd.ProcessState.ExitCode()}}
}

func (f *fleet) converge(t *testing.T) {
	t.Helper()
	if result := f.apply(t, f.working); result.Code != 0 {
		t.Fatalf("apply: %s", result)
	}
	f.tf.AssertEmptyPlan(t)
	f.host.Run(t, "sync") // so that a crash loses none of it
	t.Log("applied, and the plan is empty")
}

// runtime has an emulated host download its version from the lab's mirror.
func (f *fleet) runtime(t *testing.T, kernelArgs ...string) string {
	release := "source = " + harness.Upload(os.Getenv(archiveVariable))
	if f.host.Emulated() {
		mirror, archive := lab.NewMirror(t), os.Getenv(archiveVariable)
		checksum, name := filepath.Join(t.TempDir(), "checksum"), fmt.Sprintf("firecracker-v%s-x86_64.tgz", version)
		must(t, os.WriteFile(checksum, []byte(strings.TrimPrefix(lab.Checksum(t, archive), "sha256:")+"  "+name+"\n"), 0o644))
		mirror.Serve("/v"+version+"/"+name, archive)
		mirror.Serve("/v"+version+"/"+name+".sha256.txt", checksum)
		release = fmt.Sprintf("version = %q\n  mirror = %q", version, mirror.URL)
	}
	if f.host.Emulated() {
		kernelArgs = append(kernelArgs, guestkernel.QuickArguments)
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
