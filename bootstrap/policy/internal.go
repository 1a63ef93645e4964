package policy

import "net/netip"

// IsInternal reports whether an address is in a range that sites number their
// own servers from. Loopback and the clouds' metadata services are not.
func IsInternal(addr netip.Addr) bool {
	addr = Canonical(addr)
	g := guardOf(addr, Site{})
	return g != nil && !g.exact && (addr.IsPrivate() || addr.Is4() && (addr.IsLinkLocalUnicast() || g.what == "carrier-grade NAT"))
}
