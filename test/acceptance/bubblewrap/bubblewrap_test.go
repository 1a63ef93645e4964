//go:build linux

// Package bubblewrap_test runs sandboxes under bubblewrap. The leak suite runs on
// it in package egress, and AppArmor in test/cgroupv2.
package bubblewrap_test

import (
	"encoding/binary"
	"log"
	"os"
	"strings"
	"testing"

	"golang.org/x/net/bpf"
	"golang.org/x/sys/unix"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/runtimes/bubblewrap"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/runtimes/machine"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/spec"
	"github.com/sandfleet/terraform-provider-sandfleet/test/drivertest"
	"github.com/sandfleet/terraform-provider-sandfleet/test/harness"
	"github.com/sandfleet/terraform-provider-sandfleet/test/lab"
	"github.com/sandfleet/terraform-provider-sandfleet/test/sdktest"
	"github.com/sandfleet/terraform-provider-sandfleet/test/suite"
)

const address = "sandfleet_bubblewrap_runtime.test"

func TestMain(m *testing.M) {
	drivertest.Main(machine.Drivers{spec.KindBubblewrap: bubblewrap.Driver{}})
	if os.Geteuid() == 0 && !lab.Entered() {
		if _, err := sdktest.Python(); err != nil {
			log.Fatal(err)
		}
	}
	harness.Main(m, lab.Bubblewrap)
}

func TestSandboxes(t *testing.T) {
	t.Parallel()
	host, key := lab.NewHost(t, lab.Bubblewrap), spec.NewKey()
	// As on a hardened host, nothing that the agent stores may be run where it is.
	host.Run(t, "mount --rbind /var/lib /var/lib; mount -o remount,bind,noexec /var/lib")
	target := suite.Target{Host: host, Runtime: address + ".ref", CPUs: 0.2, MemoryMiB: 128, Slowness: 1, Parallel: true}
	target.Prepare(t)
	tf := harness.New(t, harness.Provider(t), harness.Pool([]*lab.Host{host}, "reserve = { cpus = 0, memory_mib = 0 }"),
		harness.Bubblewrap(), harness.Image(t), harness.Policy(), target.Profiles(),
		harness.NamedProfile("test", address, "limits = { cpus = 0.5 }", `setup = { run = ["echo prepared >/note"], user = "root" }`),
		sdktest.Resources("sandfleet_sandbox_profile.test", key))
	tf.Apply(t)
	tf.AssertEmptyPlan(t)

	target.Run(t)
	for _, name := range []string{"layers", "frozen"} {
		t.Run(name, func(t *testing.T) {
			script, err := os.ReadFile("testdata/" + name + ".sh")
			if err != nil {
				t.Fatal(err)
			}
			target.Script(t, string(script))
		})
	}
	t.Run("setup", func(t *testing.T) { target.Script(t, "prints prepared sandfleet run test -- cat /note") })
	t.Run("a released snapshot opens", func(t *testing.T) { testReleasedSnapshot(t, target, host) })
	t.Run("api", func(t *testing.T) { sdktest.ClientOf(t, tf, key).Short(t, "test", spec.KindBubblewrap) })
	t.Run("driver", func(t *testing.T) {
		if said := drivertest.Run(t, host, "bubblewrap/bubblewrap"); strings.Count(said, "refused") != 1 || !strings.Contains(said, "cannot save a sandbox's memory") {
			t.Error("bubblewrap should save files, and refuse to save memory")
		}
	})

	tf.Destroy(t)
	host.Run(t, "rm -r /srv/suite /srv/suite-peer; umount --recursive /var/lib")
	host.AssertClean(t)
}

// filterFile is a seccomp filter that allows every call but one, as a kernel without it would.
func filterFile(t *testing.T, skipped uint32) string {
	t.Helper()
	program, err := bpf.Assemble([]bpf.Instruction{
		bpf.LoadAbsolute{Size: 4}, bpf.JumpIf{Cond: bpf.JumpEqual, Val: skipped, SkipFalse: 1},
		bpf.RetConstant{Val: unix.SECCOMP_RET_ERRNO | uint32(unix.ENOSYS)}, bpf.RetConstant{Val: unix.SECCOMP_RET_ALLOW},
	})
	if err != nil {
		t.Fatal(err)
	}
	data, _ := binary.Append(nil, binary.NativeEndian, program)
	return string(data)
}

func TestLifeCycle(t *testing.T) {
	t.Parallel()
	host := lab.NewHost(t, lab.Bubblewrap,
		lab.File("/srv/no-filter", filterFile(t, unix.SYS_KEXEC_LOAD), 0o644),
		lab.File("/srv/no-landlock", filterFile(t, unix.SYS_LANDLOCK_RESTRICT_SELF), 0o644))
	pool := harness.Provider(t) + harness.Pool([]*lab.Host{host})
	tf := harness.New(t)
	source := func(script string) string {
		return "source = " + harness.Upload(tf.WriteFile(t, "bwrap", "#!/bin/sh\n"+script+"\n"))
	}

	t.Run("a missing layer fails the apply", func(t *testing.T) {
		for script, want := range map[string]string{
			`exec /usr/bin/bwrap "$@" 7</srv/no-filter`:                  "seccomp did not refuse an attempt to make a user namespace",
			`exec /usr/bin/bwrap "$@" 7</srv/no-landlock`:                "apply Landlock: function not implemented",
			`exec /usr/bin/bwrap $(echo "$@" | sed 's/--unshare-pid//')`: "--as-pid-1 requires --unshare-pid",
		} {
			tf.Write(t, pool, harness.Bubblewrap(source(script)))
			tf.ApplyFails(t, want)
		}
	})

	t.Run("source", func(t *testing.T) {
		tf.Write(t, pool, harness.Bubblewrap(source(`exec /usr/bin/bwrap "$@"`), `allow_syscalls = ["syslog"]`), harness.Image(t), harness.NamedProfile("test", address))
		tf.Apply(t)
		if got := host.Exec(t, "sandfleet run test -- dmesg -s 1"); strings.Contains(got.Stderr, "not implemented") || got.Code > 1 {
			t.Errorf("the call should reach the kernel: %s", got)
		}
	})

	t.Run("drift and import", func(t *testing.T) {
		tf.Write(t, pool, harness.Bubblewrap())
		tf.Apply(t)
		tf.Must(t, "state", "rm", address)
		tf.Import(t, address, "bubblewrap")
		tf.Apply(t)
		tf.AssertEmptyPlan(t)

		host.Run(t, "mv /usr/bin/bwrap /srv/")
		tf.Plan(t).AssertSays(t, "/usr/bin/bwrap is missing")
		tf.ApplyFails(t, "Install the host's package bubblewrap")
	})
}

func TestPlanErrors(t *testing.T) {
	t.Parallel()
	tf := harness.New(t, harness.Provider(t), harness.PoolOf([]string{`a = { address = "192.0.2.250" }`}, "trust_on_first_use = true"), harness.Image(t))
	tf.WriteFile(t, "wrong.tf", harness.Bubblewrap(`allow_syscalls = ["io_uring_setup"]`)+
		harness.NamedProfile("idle", address, `idle = { pause_after = "5m" }`)+
		harness.NamedProfile("evidence", address, "evidence = true")+
		harness.NamedProfile("unrecorded", address, "evidence_inside = true"))
	tf.PlanFails(t, "bubblewrap cannot save a running sandbox", "Set evidence_inside = false", "Set evidence = true as well", "io_uring gets round")

	tf.WriteFile(t, "wrong.tf", harness.Bubblewrap(`allow_syscalls = ["io_uring", "clone3"]`, `apparmor_profile = "unconfined"`,
		`selinux = { process_label = "container_t", file_label = "u:r:t" }`))
	tf.PlanFails(t, `"io_uring" is not a system call`, "clone3 cannot be allowed", "confines nothing", "not an SELinux context", "cannot be specified when")
}
