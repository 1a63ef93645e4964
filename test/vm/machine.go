//go:build linux

package vm

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/vishvananda/netlink"

	"github.com/sandfleet/terraform-provider-sandfleet/test/guestkernel"
	"github.com/sandfleet/terraform-provider-sandfleet/test/lab"
)

// hardwareScript stands in for udev and a network manager, which lab hosts lack.
// An idle microVM must not poll, as that takes the only processor from the rest.
const hardwareScript = `#!/bin/sh -e
PATH=/usr/lib/lab/bin
echo /usr/lib/lab/bin/modprobe >/proc/sys/kernel/modprobe
modprobe kvm halt_poll_ns=0
modprobe kvm_amd
modprobe tun
modprobe loop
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

// machine is an emulated x86_64 computer.
type machine struct {
	dir string
	// onCrash is told at once when QEMU ends without having been asked to.
	onCrash func(error)

	qemu         *exec.Cmd
	exited       chan struct{}
	exitExpected atomic.Bool
	alive        context.Context
}

// Emulate moves a lab host onto an emulated machine, where it has a kernel of its
// own with cgroup v2 and a working /dev/kvm. It keeps its files, keys and
// addresses. It needs [guestkernel.Prepare]. A crash of the emulator, or of the
// kernel in it, fails the test at once.
func Emulate(t *testing.T, host *lab.Host) *Host {
	m := &machine{dir: t.TempDir(), onCrash: func(err error) { t.Error(err) }}
	host.Stop(t)
	m.writeDisk(t, host)

	bridge, err := netlink.LinkByName("lab0")
	must(t, err)
	tap := &netlink.Tuntap{LinkAttrs: netlink.LinkAttrs{Name: "nested0", MasterIndex: bridge.Attrs().Index}, Mode: netlink.TUNTAP_MODE_TAP}
	must(t, netlink.LinkAdd(tap))
	t.Cleanup(func() {
		m.stop()
		_ = netlink.LinkDel(tap)
	})
	must(t, netlink.LinkSetUp(tap))

	knownHosts := filepath.Join(m.dir, "known_hosts")
	must(t, os.WriteFile(knownHosts, []byte(host.KnownHosts()), 0o600))
	h := &Host{User: "root", KeyFile: lab.ClientKey(t).File, Address: host.Address, Port: 22, trust: "UserKnownHostsFile=" + knownHosts, machine: m}
	h.PowerCycle(t)
	return h
}

// OnCrash replaces what is done when the emulator crashes. Call it while the host works.
func (h *Host) OnCrash(report func(error)) { h.machine.onCrash = report }

func (m *machine) writeDisk(t *testing.T, id *lab.Host) {
	id.WriteFile(t, "/usr/lib/lab/hardware", fmt.Sprintf(hardwareScript, id.Address, id.Address6, lab.Gateway, lab.Gateway6), 0o755)
	id.WriteFile(t, "/etc/systemd/system/hardware.service", hardwareUnit, 0o644)
	id.WriteFile(t, "/etc/systemd/system/basic.target.d/hardware.conf", "[Unit]\nWants=hardware.service\n", 0o644)
	id.WriteFile(t, "/etc/systemd/system.conf.d/slow.conf", "[Manager]\nDefaultTimeoutStartSec=5min\n", 0o644)
	// Without udev, the console's device unit would never appear.
	must(t, os.Symlink("/dev/null", id.Path("/etc/systemd/system/serial-getty@.service")))
	runLocally(t, "cp", "--archive", guestkernel.Prepared().Modules(), id.Path("/usr/lib"))
	runLocally(t, "mke2fs", "-q", "-t", "ext4", "-d", id.Path("/"), filepath.Join(m.dir, "disk"), "24G")
}

func (m *machine) start(t *testing.T) {
	kernel := guestkernel.Prepared()
	clock, err := guestkernel.ClockArgument()
	must(t, err)
	// There is one processor: with two, QEMU's emulation of AMD's virtualization
	// sometimes delivers an interrupt that the kernel has masked, and the kernel
	// panics. Five-level paging and AVX2 only slow an emulated processor down.
	qemu := exec.Command("qemu-system-x86_64", "-M", "q35", "-accel", "tcg", "-cpu", "max,la57=off,avx2=off", "-smp", "1", "-m", "4096",
		"-nodefaults", "-display", "none", "-no-reboot", "-serial", "file:"+filepath.Join(m.dir, "console"),
		"-kernel", kernel.ELF(), "-initrd", kernel.Initrd(),
		"-append", "console=ttyS0 quiet oops=panic panic=-1 root=/dev/vda rw init=/lib/systemd/systemd "+guestkernel.QuickArguments+" "+clock,
		"-drive", "if=virtio,format=raw,cache=unsafe,file="+filepath.Join(m.dir, "disk"),
		"-device", "virtio-rng-pci",
		"-netdev", "tap,id=lab,ifname=nested0,script=no,downscript=no", "-device", "virtio-net-pci,netdev=lab,romfile=")
	qemu.Stderr = os.Stderr
	must(t, qemu.Start())

	alive, die := context.WithCancelCause(context.Background())
	m.qemu, m.exited, m.alive = qemu, make(chan struct{}), alive
	m.exitExpected.Store(false)
	go func() {
		defer close(m.exited)
		_ = qemu.Wait()
		if m.exitExpected.Load() {
			return
		}
		m.onCrash(fmt.Errorf("%w (QEMU: %s). The end of its console:\n%s", errCrashed, qemu.ProcessState, m.console()))
		die(errCrashed)
	}()
}

var errCrashed = errors.New("the emulated host crashed")

func (m *machine) stop() {
	if m.qemu != nil {
		m.exitExpected.Store(true)
		_ = m.qemu.Process.Kill()
		<-m.exited
	}
}

// awaitReboot waits for a host that was told to reboot: QEMU exits instead.
func (m *machine) awaitReboot(t *testing.T) {
	t.Helper()
	select {
	case <-m.exited:
	case <-time.After(5 * time.Minute):
	}
	if console := m.console(); !strings.Contains(console, "reboot: Restarting system") {
		t.Fatalf("the emulated host hung or crashed while it shut down. The end of its console:\n%s", console)
	}
}

func (m *machine) console() string {
	text, _ := os.ReadFile(filepath.Join(m.dir, "console"))
	return string(text[max(len(text)-6000, 0):])
}

func runLocally(t *testing.T, argv ...string) {
	t.Helper()
	if result := lab.Capture(t, exec.Command(argv[0], argv[1:]...)); result.Code != 0 {
		t.Fatalf("%s: %s", argv[0], result)
	}
}
