package spec

import (
	"fmt"
	"net/netip"
	"strings"
)

// EgressPolicy says where sandboxes may connect. Package policy gives it its meaning.
type EgressPolicy struct {
	// Audit lets public traffic through that no rule allows, and logs it.
	Audit    bool          `json:"audit,omitempty"`
	Allow    []EgressRule  `json:"allow,omitempty"`
	Deny     []EgressRule  `json:"deny,omitempty"`
	Requests []RequestRule `json:"requests,omitempty"`
	Network  Network       `json:"network,omitzero"`
}

// EgressRule is one element of a policy's allow or deny list.
type EgressRule struct {
	Domains     []string `json:"domains,omitempty"`
	CIDRs       []string `json:"cidrs,omitempty"`
	Ports       []string `json:"ports,omitempty"`
	Protocol    string   `json:"protocol,omitempty"`
	AddressOnly bool     `json:"address_only,omitempty"`
}

const (
	// DefaultSubnet is in the range for benchmarks, which company networks, clouds,
	// VPNs and container engines leave alone. It has room for 4,095 sandboxes.
	DefaultSubnet = "198.19.64.0/18"
	// FormerDefaultSubnet stays on the hosts that have it. Tailscale assigns addresses from it.
	FormerDefaultSubnet = "100.115.192.0/18"
)

// ParseSubnet reads Network.Subnet. Empty text gives DefaultSubnet.
func ParseSubnet(text string) (netip.Prefix, error) {
	if text = strings.TrimSpace(text); text == "" {
		text = DefaultSubnet
	}
	subnet, err := netip.ParsePrefix(text)
	switch {
	case err != nil || !subnet.Addr().Is4() || !subnet.Addr().IsGlobalUnicast():
		return subnet, fmt.Errorf("%q is not an IPv4 subnet: write one such as %q", text, DefaultSubnet)
	case subnet != subnet.Masked():
		return subnet, fmt.Errorf("%q has host bits set: write %q", text, subnet.Masked())
	case subnet.Bits() < 12 || subnet.Bits() > 26:
		return subnet, fmt.Errorf("%q is not between /12 and /26: each sandbox takes four addresses", text)
	}
	return subnet, nil
}

// ParseDNSServer reads one of Network.DNSServers: an address, with port 53 unless it has another.
func ParseDNSServer(text string) (netip.AddrPort, error) {
	text = strings.TrimSpace(text)
	if addr, err := netip.ParseAddr(text); err == nil {
		return netip.AddrPortFrom(addr, 53), nil
	}
	server, err := netip.ParseAddrPort(text)
	if err != nil || server.Port() == 0 {
		return server, fmt.Errorf(`%q is not a DNS server: write an address, such as "192.0.2.53" or "[2001:db8::53]:5353"`, text)
	}
	return server, nil
}
