//go:build linux

package gateway

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"slices"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/host/netns"
)

// What a sandbox finds in its namespace.
const (
	InterfaceName = "eth0"
	MTU           = 1500
)

// checkIsolated refuses a namespace with a way out that the filter would not see.
func checkIsolated() error {
	links, err := netlink.LinkList()
	if err != nil {
		return err
	}
	for _, link := range links {
		attrs := link.Attrs()
		switch kind := link.Type(); {
		case attrs.Flags&net.FlagLoopback != 0, kind == "bridge", kind == "dummy":
		case kind == "tuntap" && !hasAddress(link):
			// A guest's tap has no address. That of a VPN or a user-mode network has.
		case attrs.Flags&net.FlagUp == 0 && attrs.EncapType != "ether" && kind != "tuntap", attrs.Name == "gretap0", attrs.Name == "erspan0":
			// Tunnel modules put an idle device into every namespace.
		default:
			return fmt.Errorf("the namespace already has the interface %s, which would bypass the policy: use one with no network", attrs.Name)
		}
	}
	return nil
}

func hasAddress(link netlink.Link) bool {
	addrs, err := netlink.AddrList(link, netlink.FAMILY_ALL)
	return err != nil || slices.ContainsFunc(addrs, func(a netlink.Addr) bool { return a.IP.IsGlobalUnicast() })
}

// configureInner makes the named link the current namespace's way out.
func configureInner(name string, addresses AddressPlan, slot int) error {
	link, err := netlink.LinkByName(name)
	if err != nil {
		return fmt.Errorf("find %s: %w", name, err)
	}
	if err := netlink.LinkSetUp(&netlink.Device{LinkAttrs: netlink.LinkAttrs{Index: 1}}); err != nil {
		return fmt.Errorf("bring up lo: %w", err)
	}
	if err := Raise(link, addresses.Inner(slot)); err != nil {
		return err
	}
	for _, via := range addresses.Outer(slot) {
		route := &netlink.Route{LinkIndex: link.Attrs().Index, Gw: via.Addr().AsSlice()}
		if err := netlink.RouteReplace(route); err != nil {
			return fmt.Errorf("add a default route through %s: %w", via.Addr(), err)
		}
	}
	return nil
}

// Raise gives a link its addresses and brings it up.
func Raise(link netlink.Link, prefixes []netip.Prefix) error {
	name := link.Attrs().Name
	for _, address := range prefixes {
		addr := &netlink.Addr{IPNet: IPNet(address), Flags: unix.IFA_F_NODAD}
		err := netlink.AddrReplace(link, addr)
		if errors.Is(err, unix.EACCES) && address.Addr().Is6() {
			// Container engines turn IPv6 off in the namespaces they make.
			if err = os.WriteFile("/proc/sys/net/ipv6/conf/"+name+"/disable_ipv6", []byte("0"), 0o644); err == nil {
				err = netlink.AddrReplace(link, addr)
			}
		}
		if err != nil {
			return fmt.Errorf("add %s to %s: %w", address, name, err)
		}
	}
	if err := netlink.LinkSetUp(link); err != nil {
		return fmt.Errorf("bring up %s: %w", name, err)
	}
	return nil
}

// Connect links the gateway to the current namespace, or repairs that link.
func (g Gateway) Connect(addresses AddressPlan) error {
	link, err := netlink.LinkByName(UplinkName)
	if errors.As(err, &netlink.LinkNotFoundError{}) {
		link, err = g.addUplink()
	}
	if err != nil {
		return fmt.Errorf("create %s: %w", UplinkName, err)
	}
	if err := Raise(link, addresses.Outer(0)); err != nil {
		return err
	}
	if err := netns.Enter(g.Netns(), func() error { return configureInner(UplinkName, addresses, 0) }); err != nil {
		return err
	}
	for i, subnet := range addresses.Subnets() {
		route := &netlink.Route{LinkIndex: link.Attrs().Index, Dst: IPNet(subnet), Gw: addresses.Inner(0)[i].Addr().AsSlice()}
		if err := netlink.RouteReplace(route); err != nil {
			return fmt.Errorf("route %s to the gateway: %w", subnet, err)
		}
	}
	return nil
}

func (g Gateway) addUplink() (netlink.Link, error) {
	ns, err := os.Open(g.Netns())
	if err != nil {
		return nil, err
	}
	defer ns.Close()
	attrs := netlink.NewLinkAttrs()
	// udev would replace a random address, and the gateway's neighbour entry would go stale.
	attrs.Name, attrs.HardwareAddr = UplinkName, Attachment{}.MAC()
	veth := netlink.NewVeth(attrs)
	veth.PeerName, veth.PeerNamespace = UplinkName, netlink.NsFd(ns.Fd())
	return veth, netlink.LinkAdd(veth)
}

// Connected reports whether the current namespace routes the sandboxes'
// addresses to the gateway. It needs no privileges.
func Connected(addresses AddressPlan) bool {
	link, err := netlink.LinkByName(UplinkName)
	if err != nil || link.Attrs().RawFlags&unix.IFF_LOWER_UP == 0 {
		return false
	}
	for _, address := range addresses.Inner(1) {
		routes, err := netlink.RouteGet(address.Addr().AsSlice())
		if err != nil || len(routes) == 0 || routes[0].LinkIndex != link.Attrs().Index {
			return false
		}
	}
	return true
}

// Disconnect deletes the current namespace's end of the uplink, if there is one.
func Disconnect() error {
	link, err := netlink.LinkByName(UplinkName)
	if err == nil {
		err = netlink.LinkDel(link)
	}
	if err != nil && !errors.As(err, &netlink.LinkNotFoundError{}) && !errors.Is(err, unix.ENODEV) {
		return fmt.Errorf("delete %s: %w", UplinkName, err)
	}
	return nil
}

// Family returns a prefix's address family, as netlink wants it.
func Family(p netip.Prefix) int {
	if p.Addr().Is4() {
		return unix.AF_INET
	}
	return unix.AF_INET6
}

// IPNet converts a prefix for netlink.
func IPNet(p netip.Prefix) *net.IPNet {
	return &net.IPNet{IP: p.Addr().AsSlice(), Mask: net.CIDRMask(p.Bits(), p.Addr().BitLen())}
}
