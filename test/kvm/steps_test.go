//go:build linux && kvm

package kvm

import (
	"fmt"
	"strings"
	"testing"
)

// findVMM defines "vmm ID", which prints the /proc directory of a sandbox's Firecracker.
const findVMM = `vmm() { for p in /proc/[0-9]*; do grep -qs "$1" $p/cgroup && grep -qsx firecracker $p/comm && echo $p && return; done; }
`

func (f *fleet) testCommands(t *testing.T) {
	f.Script(t, `
		exits 42 sandfleet run warm -- sh -c 'cat /proc/cmdline; exit 42'
		has out sandfleet.port=

		id=$(create plain)
		exits 127 sandfleet exec "$id" -- absent
		exits 1 sandfleet exec "$id" --result-file result -- dd if=/dev/zero of=big bs=1M count=64
		has result '"disk"'
		exits 137 sandfleet exec "$id" --result-file result -- sh -c 'rm big; exec dd if=/dev/zero of=/dev/null bs=512M count=1'
		outcome out_of_memory
		# The guest's own kernel enforced that limit, so the sandbox is still there.
		exits 2 sandfleet exec "$id" --result-file result -- sh -c 'for i in $(seq 64); do sleep 999 & done'
		has result '"pids"'`)
}

func (f *fleet) testJail(t *testing.T) {
	f.Script(t, findVMM+`
		id=$(create plain)
		eventually warm_ids warm
		p=$(vmm "$id") other=$(vmm "$(warm_ids warm)")
		has $p/status '^Uid:(\s+18[0-9]{8}){4}$' '^Gid:(\s+18[0-9]{8}){4}$' '^CapEff:\s+0+$'
		[ "$(grep ^Uid: $p/status)" != "$(grep ^Uid: $other/status)" ] || fail "two microVMs share a uid"
		lacks $p/cmdline no-seccomp
		for thread in $p/task/*; do
			if grep -Eq '^(firecracker|fc_)' $thread/comm; then has $thread/status '^Seccomp:\s+2$'; fi
		done
		for ns in mnt net; do [ "$(readlink $p/ns/$ns)" != "$(readlink /proc/1/ns/$ns)" ] || fail "it shares the host's $ns namespace"; done
		not test -e $p/root/etc
		has $p/mountinfo ' /rootfs.ext4 ro,' ' /kernel ro,'
		prints "$(stat -Lc %d:%i /var/lib/sandfleet/rootfs/test.ext4)" stat -c %d:%i $p/root/rootfs.ext4
		lacks /proc/1/mountinfo "$id"

		group=/sys/fs/cgroup$(cut -d: -f3 $p/cgroup)
		has "$group/cpu.max" "^${MILLICPUS}00 100000$"
		[ "$(cat "$group/memory.max")" -le $((MEMORY_MIB << 20)) ] || fail "memory.max is $(cat "$group/memory.max")"`)
}

// testRootWorkload uses the suite's profile "bare", whose user is root.
func (f *fleet) testRootWorkload(t *testing.T) {
	f.Script(t, `
		exits 0 sandfleet run bare -- sh -c '
			echo x >/proc/sys/kernel/core_pattern
			echo h >/proc/sysrq-trigger
			echo 1 >/sys/kernel/profiling
			echo "helpers: [$(cat /proc/sys/kernel/modprobe)]" $(cat /proc/sys/kernel/usermodehelper/bset)
			ls /dev/vdb /proc/1/root/
			kill -SEGV 1; kill -TERM 1; sleep 1'
		has err 'core_pattern: Read-only' 'sysrq-trigger: Read-only' 'profiling: Read-only' 'vdb: No such file' 'root/: Permission denied'
		has out '^helpers: \[\] 0 0$'`)
}

func (f *fleet) testEgress(t *testing.T) { f.checkEgress(t, "plain") }

func (f *fleet) checkEgress(t *testing.T, profile string) {
	script := fmt.Sprintf(`
		id=$(create %s)
		exits 0 sandfleet exec "$id" -- sh -c 'echo | nc -w 30 %[2]s 22'
		has out ^SSH-2.0
		not sandfleet exec "$id" -- nc -w 5 %[2]s 23 2>/dev/null
		logged() { sandfleet egress log --json >log && grep -Eq "$1" log; }
		eventually logged '\b23\b'
	`, profile, f.ownAddress)
	if f.outside != nil {
		script += fmt.Sprintf(`
			prints "hello from allowed.example.com" sandfleet exec "$id" -- wget -qO- http://allowed.example.com/wanted
			exits 1 sandfleet exec "$id" -- wget -qO- http://refused.example.com/forbidden
			exits 1 sandfleet exec "$id" -- wget -qO- http://%s/forbidden
			exits 1 sandfleet exec "$id" -- wget -qO- http://[%s]/forbidden
		`, f.outside.Address, f.outside.Address6)
	}
	f.Script(t, script)
	if f.outside != nil && len(f.outside.Requests("forbidden")) > 0 {
		t.Errorf("refused requests arrived: %v", f.outside.Requests("forbidden"))
	}
}

func (f *fleet) testGVisor(t *testing.T) {
	f.Script(t, `
		test -e /sys/fs/cgroup/cgroup.controllers || echo "this host does not have cgroup v2"
		exits 3 sandfleet run test -- sh -c 'dmesg; exit 3'
		has out gVisor
		exits 137 sandfleet run test --result-file result -- dd if=/dev/zero of=/dev/null bs=512M count=1
		outcome out_of_memory`)
	f.checkEgress(t, "test")
}

// testStandalone follows the guide's recipe for booting an image without us.
func (f *fleet) testStandalone(t *testing.T) {
	f.Script(t, `
		bundle=$(echo /opt/sandfleet/runtimes/firecracker-*)
		cat >vm.json <<-JSON
			{
			  "boot-source": {
			    "kernel_image_path": "$bundle/kernel",
			    "initrd_path": "$bundle/initrd",
			    "boot_args": "console=ttyS0 quiet reboot=k panic=-1 root=/dev/vda ro init=/.sandfleet/init -- expr 6 + 36"
			  },
			  "drives": [{ "drive_id": "root", "path_on_host": "/var/lib/sandfleet/rootfs/test.ext4", "is_root_device": false, "is_read_only": true }],
			  "machine-config": { "vcpu_count": 1, "mem_size_mib": 256 }
			}
		JSON
		exits 0 "$bundle/firecracker" --no-api --config-file vm.json
		has out '^42' 'sandfleet-init: exit status 0'`)
}

// testLeftovers ends sandboxes at different points of their boot.
func (f *fleet) testLeftovers(t *testing.T) {
	f.Script(t, "eventually warm_ids warm")
	f.host.Await(t, `[ "$(sandfleet ps --all --quiet | wc -l)" = 1 ]`)
	before := f.host.Footprint(t)
	f.Script(t, findVMM+`
		for delay in 1 3 6; do timeout -s KILL $delay sandfleet run plain -- sleep 999 || true; done 2>/dev/null
		id=$(create plain)
		p=$(vmm "$id")
		kill -KILL "${p#/proc/}"
		eventually gone "$id"
		: >.created`)
	f.host.AwaitFootprint(t, before)
}

func (f *fleet) testDrift(t *testing.T) {
	f.host.Run(t, "rm /opt/sandfleet/runtimes/firecracker-*/jailer")
	f.tf.Plan(t).AssertSays(t, runtimeAddress, "jailer")
	f.converge(t)
}

// testFailedUpgrade uses a kernel argument to take away the guest's root.
func (f *fleet) testFailedUpgrade(t *testing.T) {
	f.apply(t, f.runtime(t, "module_blacklist=virtio_blk")).AssertSays(t, "boot a microVM", "its console says", "/dev/vda")
	f.Script(t, "prints still sandfleet run plain -- echo still")
	f.converge(t)
}

func (f *fleet) testReboot(t *testing.T) {
	id := f.host.Run(t, "sandfleet create plain")
	f.host.Reboot(t)
	f.Script(t, "eventually warm_ids warm; eventually gone "+strings.TrimSpace(id))
	f.checkEgress(t, "plain")
	f.tf.AssertEmptyPlan(t)
}
