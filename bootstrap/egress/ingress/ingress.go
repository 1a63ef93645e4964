//go:build linux

// Package ingress lets connections into a pod whose sandbox is under an egress
// policy, without giving the sandbox a second way out.
//
// The namespace that the cluster's network plugin made for the pod becomes a
// router, with a link of ours to the sandbox's namespace. The rules are in the
// router, because gVisor sends whole frames, which pass no filter on its own side.
package ingress

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"slices"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/egress/gateway"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/host/netns"
)

const (
	// linkName names both ends of the link.
	linkName = "ingress0"
	// admitted is the mark of the packets that may pass to the sandbox, and the
	// number of the routing table that sends them there.
	admitted = 0x5346
)

// An end is one side of the link. Every pod has the same addresses there, which
// no packet carries beyond it. RFC 7335 keeps the IPv4 range for such links.
type end struct {
	mac        net.HardwareAddr
	ipv4, ipv6 netip.Prefix
}

func routerEnd() end {
	return end{net.HardwareAddr{0x02, 0x5e, 0, 0, 0, 1}, netip.MustParsePrefix("192.0.0.5/30"), netip.MustParsePrefix("fd73:616e:6469::1/126")}
}

func sandboxEnd() end {
	return end{net.HardwareAddr{0x02, 0x5e, 0, 0, 0, 2}, netip.MustParsePrefix("192.0.0.6/30"), netip.MustParsePrefix("fd73:616e:6469::2/126")}
}

// addresses has IPv4 even for a pod without it, since port-forwarding uses that.
func (e end) addresses(pod []netip.Addr) []netip.Prefix {
	if slices.ContainsFunc(pod, netip.Addr.Is6) {
		return []netip.Prefix{e.ipv4, e.ipv6}
	}
	return []netip.Prefix{e.ipv4}
}

// Open links a pod's namespace to its sandbox's, which gets the pod's addresses
// too. It admits the node and sources. The link ends with either namespace.
func Open(podNetns, sandboxNetns string, sources []netip.Prefix) error {
	sources, err := withNode(sources)
	if err != nil {
		return err
	}
	peer, err := os.Open(sandboxNetns)
	if err != nil {
		return err
	}
	defer peer.Close()
	var pod []netip.Addr
	err = netns.Enter(podNetns, func() (err error) {
		var mtu int
		if pod, mtu, err = survey(); err != nil {
			return err
		}
		if err := loadTable(pod, sources); err != nil { // before there is a link to misuse
			return err
		}
		attrs := netlink.NewLinkAttrs()
		attrs.Name, attrs.HardwareAddr, attrs.MTU, attrs.NumTxQueues, attrs.NumRxQueues = linkName, routerEnd().mac, mtu, 1, 1
		veth := netlink.NewVeth(attrs)
		veth.PeerName, veth.PeerHardwareAddr, veth.PeerNamespace = linkName, sandboxEnd().mac, netlink.NsFd(peer.Fd())
		if err := netlink.LinkAdd(veth); err != nil {
			return fmt.Errorf("create a veth pair: %w", err)
		}
		if err := raise(veth, routerEnd().addresses(pod), sandboxEnd(), pod); err != nil {
			return err
		}
		return route(veth, pod)
	})
	if err != nil {
		return err
	}
	return netns.Enter(sandboxNetns, func() error {
		link, err := netlink.LinkByName(linkName)
		if err != nil {
			return err
		}
		return raise(link, append(sandboxEnd().addresses(pod), singles(pod)...), routerEnd(), pod)
	})
}

// survey returns the current namespace's addresses, and its smallest MTU.
func survey() (addresses []netip.Addr, mtu int, err error) {
	links, err := netlink.LinkList()
	if err != nil {
		return nil, 0, err
	}
	mtu = gateway.MTU
	for _, link := range links {
		if link.Attrs().Flags&net.FlagUp != 0 {
			mtu = min(mtu, link.Attrs().MTU)
		}
	}
	addresses, err = ownAddresses()
	return addresses, mtu, err
}

// ownAddresses lists those of the current namespace that can be routed.
func ownAddresses() ([]netip.Addr, error) {
	all, err := net.InterfaceAddrs()
	var addresses []netip.Addr
	for _, entry := range all {
		prefix, _ := netip.ParsePrefix(entry.String())
		if addr := prefix.Addr(); addr.IsGlobalUnicast() || addr.Is4() && addr.IsLinkLocalUnicast() {
			addresses = append(addresses, addr)
		}
	}
	return addresses, err
}

// withNode adds the node's own addresses, from which the kubelet probes.
func withNode(sources []netip.Prefix) ([]netip.Prefix, error) {
	node, err := ownAddresses()
	return slices.Concat(sources, singles(node)), err
}

func singles(addresses []netip.Addr) []netip.Prefix {
	prefixes := make([]netip.Prefix, len(addresses))
	for i, addr := range addresses {
		prefixes[i] = netip.PrefixFrom(addr, addr.BitLen())
	}
	return prefixes
}

// raise brings one end up. Its neighbour is fixed, so that a sandbox cannot
// fill the neighbour table, which the whole node shares.
func raise(link netlink.Link, addresses []netip.Prefix, other end, pod []netip.Addr) error {
	err := errors.Join(netlink.LinkSetARPOff(link), gateway.Raise(link, addresses))
	for _, address := range other.addresses(pod) {
		err = errors.Join(err, netlink.NeighSet(&netlink.Neigh{
			LinkIndex: link.Attrs().Index, State: netlink.NUD_PERMANENT, IP: address.Addr().AsSlice(), HardwareAddr: other.mac,
		}))
	}
	return err
}

// route sends admitted packets down the link, although they are for the current
// namespace's own addresses. It keeps those, as the network plugin expects.
func route(link netlink.Link, pod []netip.Addr) error {
	settings := [][2]string{
		{"ipv4/ip_forward", "1"},
		// Replies come from the pod's address, and those to a forwarded port go to loopback.
		{"ipv4/conf/all/rp_filter", "0"},
		{"ipv4/conf/" + linkName + "/rp_filter", "0"},
		{"ipv4/conf/" + linkName + "/accept_local", "1"},
		{"ipv4/conf/" + linkName + "/route_localnet", "1"},
	}
	for _, via := range sandboxEnd().addresses(pod) {
		if via.Addr().Is6() {
			settings = append(settings, [2]string{"ipv6/conf/all/forwarding", "1"})
		}
		rule := func(priority, table int, mark uint32) *netlink.Rule {
			r := netlink.NewRule()
			r.Family, r.Priority, r.Table, r.Mark = gateway.Family(via), priority, table, mark
			return r
		}
		// No rule can come before the kernel's for local addresses, so that one moves to a later priority.
		if err := errors.Join(
			netlink.RouteAdd(&netlink.Route{LinkIndex: link.Attrs().Index, Gw: via.Addr().AsSlice(), Table: admitted}),
			netlink.RuleAdd(rule(1, admitted, admitted)),
			netlink.RuleAdd(rule(2, unix.RT_TABLE_LOCAL, 0)),
			netlink.RuleDel(rule(0, unix.RT_TABLE_LOCAL, 0)),
		); err != nil {
			return fmt.Errorf("route to the sandbox: %w", err)
		}
	}
	for _, setting := range settings {
		if err := os.WriteFile("/proc/sys/net/"+setting[0], []byte(setting[1]), 0o644); err != nil {
			return err
		}
	}
	return nil
}
