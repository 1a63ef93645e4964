// Package policytest generates egress policies and flows for property tests.
// They come from a small world, so that rules often overlap, and it holds no
// metadata address, since some tests send what they draw.
package policytest

import (
	"net/netip"
	"slices"

	"pgregory.net/rapid"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/policy"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/spec"
)

// Host is the addresses that the world's host has.
var Host = []netip.Prefix{netip.MustParsePrefix("198.51.100.1/32"), netip.MustParsePrefix("10.1.0.2/32"), netip.MustParsePrefix("2001:db8::1/128")}

var (
	cidrs = []string{
		"0.0.0.0/0", "198.51.100.0/24", "198.51.100.0/30", "198.51.100.1", "198.51.100.2/31", "198.51.100.4",
		"10.0.0.0/7", "10.0.0.0/8", "10.1.0.0/30", "10.1.0.2", "100.64.0.0/10", "64:ff9b::198.51.100.3",
		"::/0", "2000::/3", "2001:db8::/126", "2001:db8::1", "2001:db8::3", "fc00::/7", "fd00:1::/127",
	}
	addresses = []string{
		"198.51.100.1", "198.51.100.2", "198.51.100.3", "198.51.100.4", "198.51.100.5", "203.0.113.1", "10.1.0.1", "10.1.0.2", "10.1.0.4",
		"100.64.0.1", "100.115.200.2", "2001:db8::1", "2001:db8::2", "2001:db8::3", "2001:db8::4", "fd00:1::1", "fd00:1::2",
		"64:ff9b::198.51.100.1", "64:ff9b::198.51.100.3", "64:ff9b::10.1.0.1", "64:ff9b::100.115.200.2", "2002:c633:6404::1", "2002:a01:2::1",
		"::198.51.100.2", "::ffff:0:198.51.100.5",
	}
	portRules  = []string{"1", "22", "53", "80", "443", "50-90", "400-900", "853", "2000", "2002", "2004", "2006", "65535", "1-65535"}
	ports      = []uint16{1, 22, 49, 50, 53, 80, 90, 91, 443, 853, 2000, 2001, 2006, 65535}
	namedPorts = []uint16{22, 53, 80, 443}
	patterns   = []string{"*", "example.com", "*.example.com", "a.example.com", "*.a.example.com", "example.net"}
	names      = []string{"", "example.com", "a.example.com", "b.example.com", "x.a.example.com", "example.net", "notexample.com"}
)

func some(t *rapid.T, from []string, least, most int) []string {
	return rapid.SliceOfN(rapid.SampledFrom(from), least, most).Draw(t, "list")
}

func rule(allow bool) *rapid.Generator[spec.EgressRule] {
	return rapid.Custom(func(t *rapid.T) spec.EgressRule {
		if rapid.IntRange(0, 2).Draw(t, "kind") == 2 {
			return spec.EgressRule{
				Domains: some(t, patterns, 1, 2), CIDRs: some(t, cidrs, 0, 1), Ports: some(t, portRules, 0, 2),
				AddressOnly: allow && rapid.Bool().Draw(t, "address_only"),
			}
		}
		r := spec.EgressRule{CIDRs: some(t, cidrs, 1, 3), Protocol: rapid.SampledFrom([]string{"", "tcp", "udp", "icmp", "all"}).Draw(t, "protocol")}
		if r.Protocol != "icmp" {
			r.Ports = some(t, portRules, 0, 12)
		}
		return r
	})
}

// Spec draws a valid policy.
func Spec(t *rapid.T) spec.EgressPolicy {
	return spec.EgressPolicy{
		Audit: rapid.IntRange(0, 5).Draw(t, "mode") == 5,
		Allow: rapid.SliceOfN(rule(true), 0, 8).Draw(t, "allow"),
		Deny:  rapid.SliceOfN(rule(false), 0, 2).Draw(t, "deny"),
	}
}

// Compile fails the test if a spec is not valid.
func Compile(t rapid.TB, s spec.EgressPolicy) *policy.Policy {
	t.Helper()
	p, err := policy.Compile(s)
	if err != nil {
		t.Fatal(err)
	}
	return p
}

// Flows lists every flow of the world that has no name.
func Flows() []policy.Flow {
	var flows []policy.Flow
	for _, address := range addresses {
		addr := netip.MustParseAddr(address)
		flows = append(flows, policy.Flow{Addr: addr, Protocol: policy.ICMP})
		for _, port := range ports {
			flows = append(flows, policy.Flow{Addr: addr, Port: port}, policy.Flow{Addr: addr, Protocol: policy.UDP, Port: port})
		}
	}
	return flows
}

// NamedFlows lists the world's flows, and, on a few ports, each under every name, carried and not.
func NamedFlows() []policy.Flow {
	var flows []policy.Flow
	for _, flow := range Flows() {
		for _, flow.Name = range names {
			if flow.Name == "" {
				flows = append(flows, flow)
			} else if flow.Protocol == policy.TCP && slices.Contains(namedPorts, flow.Port) {
				flows = append(flows, flow, policy.Flow{Name: flow.Name, Unnamed: true, Addr: flow.Addr, Protocol: flow.Protocol, Port: flow.Port})
			}
		}
	}
	return flows
}
