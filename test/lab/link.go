//go:build linux

package lab

import (
	"errors"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

// NetworkNamespace is the path of the running host's network namespace.
func (h *Host) NetworkNamespace() string { return filepath.Join(h.dir, "netns") }

// InNetwork runs do in the host's network namespace. Sockets that it opens and
// processes that it starts stay there; goroutines that it starts are outside.
func (h *Host) InNetwork(do func() error) error {
	return onSpareThread(func() error {
		namespace, err := os.Open(h.NetworkNamespace())
		if err != nil {
			return err
		}
		defer namespace.Close()
		if err := unix.Setns(int(namespace.Fd()), unix.CLONE_NEWNET); err != nil {
			return fmt.Errorf("enter the network of %s: %w", h.Name, err)
		}
		return do()
	})
}

// plugIn gives the host a new network namespace, as a boot loses every link and
// rule. The lab's end of the cable has the host's name.
func (h *Host) plugIn() error {
	if err := os.WriteFile(h.NetworkNamespace(), nil, 0o600); err != nil {
		return err
	}
	err := onSpareThread(func() error {
		if err := unix.Unshare(unix.CLONE_NEWNET); err != nil {
			return fmt.Errorf("create a network namespace: %w", err)
		}
		// A new namespace copies IPv4 settings from the machine, which may be a router.
		if err := errors.Join(setSysctl("ipv4/ip_forward", "0"), withoutDAD()); err != nil {
			return err
		}
		cable := &netlink.Veth{
			LinkAttrs: netlink.LinkAttrs{Name: "eth0", HardwareAddr: hardwareAddress(h.number), TxQLen: -1},
			PeerName:  h.Name, PeerNamespace: netlink.NsPid(os.Getpid()),
		}
		if err := netlink.LinkAdd(cable); err != nil {
			return fmt.Errorf("create a veth pair: %w", err)
		}
		addresses := h.addresses()
		return errors.Join(
			raise("lo"),
			raise("eth0", netip.PrefixFrom(addresses[0], 24), netip.PrefixFrom(addresses[1], 64)),
			netlink.RouteAdd(&netlink.Route{Gw: Gateway.AsSlice()}),
			netlink.RouteAdd(&netlink.Route{Gw: Gateway6.AsSlice()}),
			mount("/proc/thread-self/ns/net", h.NetworkNamespace(), "", unix.MS_BIND, ""),
		)
	})
	if err != nil {
		return err
	}
	return errors.Join(h.setBridge(current.bridgeIdx), raise(h.Name), h.reconnect())
}

func (h *Host) unplug() error {
	link, err := netlink.LinkByName(h.Name)
	if err != nil {
		return err
	}
	return errors.Join(netlink.LinkDel(link), unix.Unmount(h.NetworkNamespace(), unix.MNT_DETACH))
}

// Hide leaves the host reachable from other hosts only, as behind a bastion.
// It loses the outside too.
func (h *Host) Hide(t T) {
	t.Helper()
	for _, address := range h.addresses() {
		must(t, netlink.RouteReplace(unreachable(address)))
	}
}

// Cut takes the host off the network. New connections to it fail at once.
func (h *Host) Cut(t T) {
	t.Helper()
	h.Hide(t)
	must(t, h.setBridge(0))
}

// BlackHole drops the host's packets in silence, so its peers can only time out.
func (h *Host) BlackHole(t T) {
	t.Helper()
	for _, address := range h.addresses() {
		must(t, netlink.NeighSet(h.neighbour(address)))
	}
	must(t, h.setBridge(0))
}

// Reconnect undoes Hide, Cut and BlackHole. So does a boot.
func (h *Host) Reconnect(t T) {
	t.Helper()
	must(t, errors.Join(h.setBridge(current.bridgeIdx), h.reconnect()))
}

// Traffic counts the bytes that the host has received and sent since its boot.
func (h *Host) Traffic(t T) (received, sent uint64) {
	t.Helper()
	link, err := netlink.LinkByName(h.Name)
	must(t, err)
	return link.Attrs().Statistics.TxBytes, link.Attrs().Statistics.RxBytes
}

func (h *Host) reconnect() error {
	for _, address := range h.addresses() {
		for _, err := range []error{netlink.RouteDel(unreachable(address)), netlink.NeighDel(h.neighbour(address))} {
			if err != nil && !errors.Is(err, unix.ESRCH) && !errors.Is(err, unix.ENOENT) {
				return fmt.Errorf("reconnect %s: %w", address, err)
			}
		}
	}
	return nil
}

func (h *Host) setBridge(index int) error {
	link, err := netlink.LinkByName(h.Name)
	if err != nil {
		return fmt.Errorf("find the link of %s: %w", h.Name, err)
	}
	return netlink.LinkSetMasterByIndex(link, index)
}

func (h *Host) addresses() []netip.Addr {
	return []netip.Addr{netip.MustParseAddr(h.Address), netip.MustParseAddr(h.Address6)}
}

// neighbour is a permanent entry: without it a failed ARP request would turn
// silence into "no route to host".
func (h *Host) neighbour(address netip.Addr) *netlink.Neigh {
	return &netlink.Neigh{LinkIndex: current.bridgeIdx, State: netlink.NUD_PERMANENT, IP: address.AsSlice(), HardwareAddr: hardwareAddress(h.number)}
}

func unreachable(address netip.Addr) *netlink.Route {
	return &netlink.Route{Dst: ipNet(single(address)), Type: unix.RTN_UNREACHABLE}
}
