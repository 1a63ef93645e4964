package policy

import (
	"net/netip"
	"slices"
)

// Site is what a decision needs to know about the host. At plan time it is empty.
type Site struct {
	// Host covers the host's own addresses.
	Host []netip.Prefix
	// Sandboxes covers the addresses of sandboxes and of their gateway.
	Sandboxes []netip.Prefix
}

// Embedding is an IPv6 range whose addresses carry an IPv4 one.
type Embedding struct {
	Prefix netip.Prefix
	// Offset is the byte at which the IPv4 address starts.
	Offset int
}

// Embeddings lists the ranges whose addresses are judged as the IPv4 address inside.
var Embeddings = []Embedding{
	{netip.MustParsePrefix("::ffff:0:0/96"), 12},   // mapped
	{netip.MustParsePrefix("::ffff:0:0:0/96"), 12}, // translated
	{netip.MustParsePrefix("::/96"), 12},           // compatible
	{netip.MustParsePrefix("64:ff9b::/96"), 12},    // NAT64
	{netip.MustParsePrefix("2002::/16"), 2},        // 6to4
}

// Canonical returns the address that addr is judged as.
func Canonical(addr netip.Addr) netip.Addr {
	addr = addr.WithZone("")
	if addr == netip.IPv6Loopback() || addr == netip.IPv6Unspecified() {
		return addr
	}
	for _, e := range Embeddings {
		if e.Prefix.Contains(addr) {
			raw := addr.As16()
			return netip.AddrFrom4([4]byte(raw[e.Offset:]))
		}
	}
	return addr
}

// A guard is a range that only some allow rules can open.
type guard struct {
	prefix netip.Prefix
	what   string
	// exact guards need a single address and single ports; the others, a CIDR inside prefix.
	exact bool
}

var guards = slices.Concat(
	guarded("a cloud metadata service", true,
		"169.254.169.254/32", "169.254.170.2/32", "169.254.170.23/32", "169.254.0.23/32", "169.254.42.42/32",
		"100.100.100.200/32", "168.63.129.16/32", "192.0.0.192/32",
		"fd00:ec2::254/128", "fd00:ec2::23/128", "fd20:ce::254/128", "fd00:c1::a9fe:a9fe/128", "fd00:42::42/128",
		"fd00:a9fe:a9fe::1/128", "fe80::a9fe:a9fe/128"),
	guarded("loopback", false, "127.0.0.0/8", "::1/128"),
	guarded("link-local", false, "169.254.0.0/16", "fe80::/10"),
	guarded("private", false, "10.0.0.0/8", "172.16.0.0/12", "192.168.0.0/16", "fec0::/10"),
	guarded("carrier-grade NAT", false, "100.64.0.0/10"),
	guarded("unique-local", false, "fc00::/7"),
	guarded("multicast", false, "224.0.0.0/4", "ff00::/8"),
	guarded("reserved", false, "0.0.0.0/8", "240.0.0.0/4", "::/128"),
	// Teredo and local NAT64 lead to IPv4 addresses that cannot be read off reliably.
	guarded("IPv4 tunnel", false, "2001::/32", "64:ff9b:1::/48"),
)

func guarded(what string, exact bool, prefixes ...string) []guard {
	list := make([]guard, len(prefixes))
	for i, text := range prefixes {
		list[i] = guard{netip.MustParsePrefix(text), what, exact}
	}
	return list
}

var hostGuard = guard{what: "the host itself", exact: true}

// guardOf returns nil for a public address, and for an unknown one.
func guardOf(addr netip.Addr, site Site) *guard {
	if covers(site.Host, addr) {
		return &hostGuard
	}
	for i := range guards {
		if guards[i].prefix.Contains(addr) {
			return &guards[i]
		}
	}
	return nil
}

// opens returns what an allow rule opens behind g, given the CIDR by which it
// matched: none for a rule with only domains.
func (g *guard) opens(r *rule, by netip.Prefix) Services {
	switch {
	case g == nil:
		return r.services
	case g.exact && by.IsSingleIP():
		return r.singles
	case !g.exact && by.IsValid() && by.Bits() >= g.prefix.Bits():
		return r.services
	}
	return Services{}
}

func (g *guard) explain(addr netip.Addr) string {
	if g.exact {
		return addr.String() + " is " + g.what + ", which only a rule with that exact address and port opens"
	}
	return addr.String() + " is in the " + g.what + " range " + g.prefix.String() + ", which only a CIDR inside it opens"
}

func covers(prefixes []netip.Prefix, addr netip.Addr) bool {
	return slices.ContainsFunc(prefixes, func(p netip.Prefix) bool { return p.Contains(addr) })
}

// LastAddr returns the highest address of a prefix.
func LastAddr(p netip.Prefix) netip.Addr {
	raw := p.Addr().AsSlice()
	for bit := p.Bits(); bit < len(raw)*8; bit++ {
		raw[bit/8] |= 0x80 >> (bit % 8)
	}
	addr, _ := netip.AddrFromSlice(raw)
	return addr
}
