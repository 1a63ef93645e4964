//go:build linux

package egress

import (
	"errors"
	"net/netip"
	"testing"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/spec"
	"github.com/sandfleet/terraform-provider-sandfleet/test/layouttest"
)

func TestOnlyAHostThatHasTheFormerDefaultSubnetKeepsIt(t *testing.T) {
	layouttest.Root(t)
	if netip.MustParsePrefix("100.64.0.0/10").Overlaps(netip.MustParsePrefix(spec.DefaultSubnet)) {
		t.Error("the default subnet is in Tailscale's range")
	}
	for _, c := range []struct{ stored, configured, want string }{
		{"", "", spec.DefaultSubnet},
		{spec.FormerDefaultSubnet, "", spec.FormerDefaultSubnet},
		{spec.FormerDefaultSubnet, "172.29.0.0/26", "172.29.0.0/26"},
		{"172.29.0.0/26", "", spec.DefaultSubnet},
	} {
		if c.stored != "" {
			if err := storeSubnet(netip.MustParsePrefix(c.stored)); err != nil {
				t.Fatal(err)
			}
		}
		if got, err := chooseAddresses(spec.Network{Subnet: c.configured}); err != nil || got.Subnet.String() != c.want {
			t.Errorf("%+v: got %s, %v", c, got.Subnet, err)
		}
	}
}

func TestRulesThatASandboxCouldGetRoundAreRefused(t *testing.T) {
	layouttest.Root(t)
	names := []spec.EgressRule{{Domains: []string{"*.example.com"}}}
	for name, p := range map[string]spec.EgressPolicy{
		"names":   {Allow: names},
		"open":    {Allow: []spec.EgressRule{{CIDRs: []string{"0.0.0.0/0"}}}},
		"audit":   {Audit: true},
		"proxied": {Allow: names, Network: spec.Network{Proxy: "http://proxy.example.com:3128"}},
	} {
		if err := policies().Save(name, p); err != nil {
			t.Fatal(err)
		}
		for deny, refused := range map[string]bool{
			"a.example.com": name == "open" || name == "audit", "198.51.100.7": name == "proxied", spec.AnyAddress: false, "not a name": true,
		} {
			if err := CheckRules(name, spec.NetworkRules{Deny: []string{deny}}); errors.Is(err, ErrUnenforceable) != refused || !refused && err != nil {
				t.Errorf("denying %q under %q: %v", deny, name, err)
			}
		}
	}
}
