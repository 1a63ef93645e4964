//go:build linux && kvm

package kvm

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/vishvananda/netlink"

	"github.com/sandfleet/terraform-provider-sandfleet/test/guestkernel"
	"github.com/sandfleet/terraform-provider-sandfleet/test/lab"
)

// hardwareScript stands in for udev and a network manager, which lab hosts lack.
const hardwareScript = `#!/bin/sh -e
PATH=/usr/lib/lab/bin
echo /usr/lib/lab/bin/modprobe >/proc/sys/kernel/modprobe
modprobe kvm_amd
modprobe tun
ip link set eth0 up
ip address add %s/24 dev eth0
ip address add %s/64 dev eth0
ip route add default via %s
ip route add default via %s
`

const hardwareUnit = `[Unit]
DefaultDependencies=no
Before=basic.target

[Service]
Type=oneshot
RemainAfterExit=yes
ExecStart=/usr/lib/lab/hardware
`

// nestedMachine is a lab host moved onto an emulated machine, where it has a
// kernel of its own with cgroup v2 and a working /dev/kvm. It keeps its files,
// keys and addresses.
type nestedMachine struct {
	identity *lab.Host
	dir      string
	qemu     *exec.Cmd
}

func newNestedMachine(t *testing.T) *nestedMachine {
	m := &nestedMachine{identity: lab.NewHost(t), dir: t.TempDir()}
	m.identity.Stop(t)
	m.writeDisk(t)

	bridge, err := netlink.LinkByName("lab0")
	must(t, err)
	tap := &netlink.Tuntap{LinkAttrs: netlink.LinkAttrs{Name: "nested0", MasterIndex: bridge.Attrs().Index}, Mode: netlink.TUNTAP_MODE_TAP}
	must(t, netlink.LinkAdd(tap))
	must(t, netlink.LinkSetUp(tap))

	t.Cleanup(func() {
		if m.qemu != nil {
			_ = m.qemu.Process.Kill()
			_ = m.qemu.Wait()
		}
		_ = netlink.LinkDel(tap)
		if console, _ := os.ReadFile(filepath.Join(m.dir, "console")); t.Failed() {
			t.Logf("the end of the nested host's console:\n%s", console[max(len(console)-2000, 0):])
		}
	})
	m.start(t)
	return m
}

func (m *nestedMachine) writeDisk(t *testing.T) {
	id := m.identity
	id.WriteFile(t, "/usr/lib/lab/hardware", fmt.Sprintf(hardwareScript, id.Address, id.Address6, lab.Gateway, lab.Gateway6), 0o755)
	id.WriteFile(t, "/etc/systemd/system/hardware.service", hardwareUnit, 0o644)
	id.WriteFile(t, "/etc/systemd/system/basic.target.d/hardware.conf", "[Unit]\nWants=hardware.service\n", 0o644)
	id.WriteFile(t, "/etc/systemd/system.conf.d/slow.conf", "[Manager]\nDefaultTimeoutStartSec=5min\n", 0o644)
	// Without udev, the console's device unit would never appear.
	must(t, os.Symlink("/dev/null", id.Path("/etc/systemd/system/serial-getty@.service")))
	runLocally(t, "cp", "--archive", guestkernel.Prepared().Modules(), id.Path("/usr/lib"))
	runLocally(t, "mke2fs", "-q", "-t", "ext4", "-d", id.Path("/"), filepath.Join(m.dir, "disk"), "24G")
}

func (m *nestedMachine) start(t *testing.T) {
	kernel := guestkernel.Prepared()
	clock, err := guestkernel.ClockArgument()
	must(t, err)
	// Five-level paging and AVX2 only slow an emulated processor down.
	m.qemu = exec.Command("qemu-system-x86_64", "-M", "q35", "-accel", "tcg", "-cpu", "max,la57=off,avx2=off", "-smp", "2", "-m", "4096",
		"-nodefaults", "-display", "none", "-no-reboot", "-serial", "file:"+filepath.Join(m.dir, "console"),
		"-kernel", kernel.ELF(), "-initrd", kernel.Initrd(),
		"-append", "console=ttyS0 quiet panic=-1 mitigations=off root=/dev/vda rw init=/lib/systemd/systemd "+clock,
		"-drive", "if=virtio,format=raw,cache=unsafe,file="+filepath.Join(m.dir, "disk"),
		"-device", "virtio-rng-pci",
		"-netdev", "tap,id=lab,ifname=nested0,script=no,downscript=no", "-device", "virtio-net-pci,netdev=lab,romfile=")
	m.qemu.Stderr = os.Stderr
	must(t, m.qemu.Start())
}

// restart waits for a host that was told to reboot: QEMU exits instead.
func (m *nestedMachine) restart(t *testing.T) {
	must(t, m.qemu.Wait())
	m.start(t)
}

func runLocally(t *testing.T, argv ...string) {
	t.Helper()
	if result := lab.Capture(t, exec.Command(argv[0], argv[1:]...)); result.Code != 0 {
		t.Fatalf("%s: %s", argv[0], result)
	}
}
