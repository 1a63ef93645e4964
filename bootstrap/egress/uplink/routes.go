//go:build linux

package uplink

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/egress/gateway"
)

// HostAddresses returns, in order, everything that the host delivers to itself.
func HostAddresses() ([]netip.Prefix, error) {
	var host []netip.Prefix
	err := eachRoute(unix.RT_TABLE_LOCAL, func(to netip.Prefix, route netlink.Route) {
		if route.Type == unix.RTN_LOCAL || route.Type == unix.RTN_BROADCAST || route.Type == unix.RTN_ANYCAST {
			// Link-local addresses come and go with containers, and no router leads to them.
			if to.Addr().Is4() || !to.Addr().IsLinkLocalUnicast() {
				host = append(host, to)
			}
		}
	})
	slices.SortFunc(host, netip.Prefix.Compare)
	return slices.Compact(host), err
}

// CheckSubnets fails if the host has a route of its own into the sandboxes' addresses.
func CheckSubnets(addresses gateway.AddressPlan) error {
	// Routes this short are default routes, or VPNs' halves of one.
	const shortest = 8
	ours := -1
	if link, err := netlink.LinkByName(gateway.UplinkName); err == nil {
		ours = link.Attrs().Index
	}
	var collision error
	err := eachRoute(unix.RT_TABLE_UNSPEC, func(to netip.Prefix, route netlink.Route) {
		for _, subnet := range addresses.Subnets() {
			// The IPv6 prefix is ours by its random bits; only a route inside it collides.
			near := to.Bits() >= shortest && (to.Addr().Is4() || to.Bits() >= subnet.Bits())
			if collision == nil && route.LinkIndex != ours && near && to.Overlaps(subnet) {
				collision = fmt.Errorf("the sandboxes' subnet %s overlaps the host's route to %s", subnet, to)
			}
		}
	})
	return errors.Join(err, collision)
}

func eachRoute(table int, visit func(to netip.Prefix, route netlink.Route)) error {
	routes, err := retryDump(func() ([]netlink.Route, error) {
		return netlink.RouteListFiltered(netlink.FAMILY_ALL, &netlink.Route{Table: table}, netlink.RT_FILTER_TABLE)
	})
	if err != nil {
		return fmt.Errorf("list the host's routes: %w", err)
	}
	for _, route := range routes {
		if route.Dst == nil {
			continue
		}
		if to, err := netip.ParsePrefix(route.Dst.String()); err == nil {
			visit(to, route)
		}
	}
	return nil
}

// retryDump repeats a dump that a concurrent change interrupted.
func retryDump[T any](dump func() (T, error)) (result T, err error) {
	for range 10 {
		if result, err = dump(); !errors.Is(err, netlink.ErrDumpInterrupted) {
			break
		}
	}
	return result, err
}
