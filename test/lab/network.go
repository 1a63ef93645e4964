//go:build linux

package lab

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"runtime"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

// Hosts share a link, 192.0.2.0/24 and 2001:db8:1::/64, with the lab's own
// namespace. That is their router, and it holds every outside address, so the
// outside is a hop away. It has no route to anywhere else.
var (
	Gateway  = netip.MustParseAddr("192.0.2.1")
	Gateway6 = netip.MustParseAddr("2001:db8:1::1")
)

func (w *world) createNetwork() error {
	if err := errors.Join(setSysctl("ipv4/ip_forward", "1"), setSysctl("ipv6/conf/all/forwarding", "1")); err != nil {
		return err
	}
	// A bridge without an address of its own takes one from a port, and loses it with that host.
	bridge := &netlink.Bridge{LinkAttrs: netlink.LinkAttrs{Name: "lab0", HardwareAddr: hardwareAddress(1)}, MulticastSnooping: new(false)}
	if err := errors.Join(withoutDAD(), netlink.LinkAdd(bridge)); err != nil {
		return fmt.Errorf("create the lab's bridge: %w", err)
	}
	w.bridgeIdx = bridge.Index
	return errors.Join(raise("lo"), raise("lab0", netip.PrefixFrom(Gateway, 24), netip.PrefixFrom(Gateway6, 64)))
}

// withoutDAD makes the IPv6 addresses of new links usable at once.
func withoutDAD() error { return setSysctl("ipv6/conf/default/accept_dad", "0") }

func setSysctl(name, value string) error {
	return os.WriteFile("/proc/sys/net/"+name, []byte(value), 0)
}

// raise gives a link addresses and sets it up, in the calling thread's namespace.
func raise(name string, addresses ...netip.Prefix) error {
	link, err := netlink.LinkByName(name)
	if err != nil {
		return fmt.Errorf("find link %s: %w", name, err)
	}
	for _, prefix := range addresses {
		if err := netlink.AddrAdd(link, &netlink.Addr{IPNet: ipNet(prefix), Flags: unix.IFA_F_NODAD}); err != nil {
			return fmt.Errorf("add %s to %s: %w", prefix, name, err)
		}
	}
	return netlink.LinkSetUp(link)
}

func ipNet(prefix netip.Prefix) *net.IPNet {
	return &net.IPNet{IP: prefix.Addr().AsSlice(), Mask: net.CIDRMask(prefix.Bits(), prefix.Addr().BitLen())}
}

func single(address netip.Addr) netip.Prefix { return netip.PrefixFrom(address, address.BitLen()) }

// hardwareAddress follows from the IP address, so that neighbours' caches stay
// right when a host is rebuilt.
func hardwareAddress(number int) net.HardwareAddr {
	return net.HardwareAddr{0x02, 0, 0, 0, 0, byte(number)}
}

// onSpareThread runs do on a thread that ends with it, so do may change the
// thread's namespaces.
func onSpareThread(do func() error) error {
	done := make(chan error)
	go func() {
		runtime.LockOSThread()
		if unix.Gettid() == os.Getpid() {
			// The main thread never ends, and /proc/self speaks for it.
			defer runtime.UnlockOSThread()
			done <- onSpareThread(do)
			return
		}
		done <- do()
	}()
	return <-done
}

// numbers hands out the last parts of addresses, the longest unused first.
type numbers struct{ free chan int }

func newNumbers(first, last int) *numbers {
	n := &numbers{free: make(chan int, last-first+1)}
	for number := first; number <= last; number++ {
		n.free <- number
	}
	return n
}

func (n *numbers) take(t T) int {
	t.Helper()
	select {
	case number := <-n.free:
		t.Cleanup(func() { n.free <- number })
		return number
	default:
		t.Fatalf("lab: all %d addresses are in use", cap(n.free))
		return 0
	}
}
