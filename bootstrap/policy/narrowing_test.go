package policy_test

import (
	"net/netip"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/policy"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/spec"
	"github.com/sandfleet/terraform-provider-sandfleet/test/policytest"
)

func TestNarrowing(t *testing.T) {
	wide := policytest.Compile(t, spec.EgressPolicy{Allow: []spec.EgressRule{{Domains: []string{"*"}}, {CIDRs: []string{"0.0.0.0/0", "::/0"}}}})
	for _, c := range []struct{ allow, deny, open, closed string }{
		{"", "0.0.0.0/0", "", "198.51.100.1 2001:db8::1 a.example.com"},
		{"198.51.100.1", "0.0.0.0/0", "198.51.100.1 64:ff9b::198.51.100.1", "198.51.100.2 2001:db8::1 a.example.com"},
		{"", "198.51.100.1", "198.51.100.2 2001:db8::1 a.example.com", "198.51.100.1 64:ff9b::198.51.100.1"},
		{"198.51.100.0/24", "198.51.100.1 0.0.0.0/0", "198.51.100.2", "198.51.100.1"},
		{"198.51.100.1", "198.51.100.1", "198.51.100.1", ""},
		{"*.Example.com", "", "a.example.com", "example.com 203.0.113.1"},
		{"*.example.com", "b.example.com 0.0.0.0/0", "a.example.com", "b.example.com"},
	} {
		n, err := policy.CompileNarrowing(spec.NetworkRules{Allow: strings.Fields(c.allow), Deny: strings.Fields(c.deny)})
		if err != nil {
			t.Fatal(err)
		}
		for want, destinations := range map[bool]string{true: c.open, false: c.closed} {
			for destination := range strings.FieldsSeq(destinations) {
				flow := policy.Flow{Port: 443}
				if flow.Addr, err = netip.ParseAddr(destination); err != nil {
					flow.Name, flow.Addr = destination, netip.MustParseAddr("203.0.113.1")
					if got := n.Lookup(destination, wide.Lookup(destination)); got.Allowed != want {
						t.Errorf("%+v: looking up %s is %s", c, destination, got)
					}
				}
				if got := n.Decide(wide, flow, policy.Site{}); got.Allowed != want {
					t.Errorf("%+v: %s is %s", c, destination, got)
				}
			}
		}
	}
	for text, want := range map[string]string{"198.51.100.1/24": "host bits", "https://a.example.com": "it is a URL", "": "not a domain"} {
		if _, err := policy.CompileNarrowing(spec.NetworkRules{Deny: []string{text}}); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v", text, err)
		}
	}
}

func TestNarrowingOpensNothingAndAgreesWithItsSpans(t *testing.T) {
	entries := rapid.SliceOfN(rapid.SampledFrom(strings.Fields(
		"0.0.0.0/0 ::/0 198.51.100.0/24 198.51.100.1 10.0.0.0/8 2001:db8::/126 * *.example.com a.example.com")), 1, 3)
	rapid.Check(t, func(t *rapid.T) {
		p := policytest.Compile(t, policytest.Spec(t))
		n, err := policy.CompileNarrowing(spec.NetworkRules{Allow: entries.Draw(t, "allow")[1:], Deny: entries.Draw(t, "deny")})
		if err != nil {
			t.Fatal(err)
		}
		spans := n.Spans()
		for _, flow := range policytest.Flows() {
			addr := policy.Canonical(flow.Addr)
			inSpan := slices.ContainsFunc(spans, func(s policy.Span) bool { return s.First.Compare(addr) <= 0 && addr.Compare(s.Last) <= 0 })
			if got := n.Decide(p, flow, policy.Site{}); got.Allowed != (inSpan && p.Decide(flow, policy.Site{}).Allowed) {
				t.Fatalf("%+v is %s, with the spans %v", flow, got, spans)
			}
			if flow.Name = "a.example.com"; n.Decide(p, flow, policy.Site{}).Allowed && !p.Decide(flow, policy.Site{}).Allowed {
				t.Fatalf("the narrowing opens %+v", flow)
			}
		}
	})
}
