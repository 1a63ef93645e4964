package policy_test

import (
	"net/netip"
	"slices"
	"testing"

	"pgregory.net/rapid"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/policy"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/spec"
	"github.com/sandfleet/terraform-provider-sandfleet/test/policytest"
	_ "github.com/sandfleet/terraform-provider-sandfleet/test/seeded"
)

var everyFlow = policytest.NamedFlows()

func allowed(p *policy.Policy) []policy.Flow {
	return slices.DeleteFunc(slices.Clone(everyFlow), func(f policy.Flow) bool { return !p.Decide(f, site).Allowed })
}

func TestTableAgreesWithDecide(t *testing.T) {
	t.Parallel()
	rapid.Check(t, func(t *rapid.T) {
		p := policytest.Compile(t, policytest.Spec(t))
		table, err := p.Table()
		if err != nil {
			t.Fatal(err)
		}
		for _, f := range policytest.Flows() {
			addr := policy.Canonical(f.Addr)
			for host, spans := range map[*policy.Site][]policy.Span{{}: table.Spans, {Host: prefixOf(addr)}: table.HostSpans} {
				open := slices.ContainsFunc(spans, func(s policy.Span) bool {
					return s.First.Compare(addr) <= 0 && addr.Compare(s.Last) <= 0 && table.Classes[s.Class].Contains(f.Protocol, f.Port)
				})
				if verdict := p.Decide(f, *host); verdict.Allowed != open {
					t.Fatalf("%+v at %v is %s, but the table says %t", f, host, verdict, open)
				}
			}
		}
	})
}

// What a name allows must get through the resolver and reach the proxy.
func TestAllowedNamesResolveAndAreDiverted(t *testing.T) {
	t.Parallel()
	rapid.Check(t, func(t *rapid.T) {
		p := policytest.Compile(t, policytest.Spec(t))
		table, _ := p.Table()
		for _, f := range allowed(p) {
			if p.Decide(policy.Flow{Addr: f.Addr, Protocol: f.Protocol, Port: f.Port}, site).Allowed {
				continue
			}
			if !p.Lookup(f.Name).Allowed || !p.Answer(f.Name, f.Addr, site).Allowed || !table.Named.Contains(f.Port) {
				t.Fatalf("%+v is allowed, but cannot be made", f)
			}
		}
	})
}

func TestOrderAndSpellingDoNotMatter(t *testing.T) {
	t.Parallel()
	rapid.Check(t, func(t *rapid.T) {
		s := policytest.Spec(t)
		other := spec.EgressPolicy{Audit: s.Audit, Allow: rapid.Permutation(s.Allow).Draw(t, "order"), Deny: s.Deny}
		for i, r := range other.Allow {
			other.Allow[i] = policy.Clean(r)
		}
		a, b := policytest.Compile(t, s), policytest.Compile(t, other)
		if !slices.Equal(allowed(a), allowed(b)) || len(a.Gains(b)) > 0 {
			t.Fatalf("they differ: %v", a.Gains(b))
		}
	})
}

func TestDenyRulesOnlyTakeAway(t *testing.T) {
	t.Parallel()
	rapid.Check(t, func(t *rapid.T) {
		s := policytest.Spec(t)
		strict := policytest.Compile(t, s)
		s.Deny = nil
		lax := policytest.Compile(t, s)
		if i := slices.IndexFunc(allowed(strict), func(f policy.Flow) bool { return !lax.Decide(f, site).Allowed }); i >= 0 {
			t.Fatalf("a deny rule allows %+v", allowed(strict)[i])
		}
		if gains := strict.Gains(lax); len(gains) > 0 {
			t.Fatalf("a deny rule is said to allow %v", gains)
		}
	})
}

func TestNoWideningGoesUnreported(t *testing.T) {
	t.Parallel()
	rapid.Check(t, func(t *rapid.T) {
		// A small edit, as in a pull request: unrelated policies nearly always differ in something.
		before, other := policytest.Spec(t), policytest.Spec(t)
		after := before
		switch rapid.IntRange(0, 2).Draw(t, "edit") {
		case 0:
			after.Deny = other.Deny
		case 1:
			after.Allow = slices.Concat(before.Allow, other.Allow[:min(1, len(other.Allow))])
		default:
			before.Audit, after.Audit = true, false
		}
		old, now := policytest.Compile(t, before), policytest.Compile(t, after)
		if len(now.Gains(old)) > 0 {
			return
		}
		for _, f := range allowed(now) {
			if !old.Decide(f, site).Allowed {
				t.Fatalf("%+v is newly allowed, without a warning", f)
			}
		}
	})
}

func TestSuggestionAllowsWhatWasSeenAndNoOtherPort(t *testing.T) {
	t.Parallel()
	possible := slices.DeleteFunc(slices.Clone(everyFlow), func(f policy.Flow) bool { return site.Sandboxes[0].Contains(policy.Canonical(f.Addr)) })
	rapid.Check(t, func(t *rapid.T) {
		seen := rapid.SliceOfN(rapid.SampledFrom(possible), 0, 12).Draw(t, "seen")
		p := policytest.Compile(t, spec.EgressPolicy{Allow: policy.Suggest(seen)})
		for _, f := range seen {
			if v := p.Decide(f, policy.Site{}); !v.Allowed {
				t.Fatalf("%+v is %s", f, v)
			}
		}
		for _, f := range allowed(p) {
			if !slices.ContainsFunc(seen, func(s policy.Flow) bool {
				return s.Port == f.Port && s.Protocol == f.Protocol && (s.Name != "" && s.Name == f.Name || policy.Canonical(s.Addr) == policy.Canonical(f.Addr))
			}) {
				t.Fatalf("%+v was never seen", f)
			}
		}
	})
}

func TestSuggestionRepeatsNoPortOfAnAddressOnlyRule(t *testing.T) {
	t.Parallel()
	flow := func(port uint16, unnamed bool) policy.Flow {
		return policy.Flow{Name: "git.example.com", Addr: netip.MustParseAddr("198.51.100.7"), Port: port, Protocol: policy.TCP, Unnamed: unnamed}
	}
	const shell = `  { domains = ["git.example.com"], ports = [22], address_only = true },` + "\n"
	for want, seen := range map[string][]policy.Flow{
		shell: {flow(22, false), flow(22, true)},
		`  { domains = ["git.example.com"], ports = [443] },` + "\n" + shell: {flow(22, true), flow(22, false), flow(443, false)},
	} {
		if got := policy.HCL(policy.Suggest(seen)); got != "allow = [\n"+want+"]\n" {
			t.Errorf("got\n%swant\n%s", got, want)
		}
	}
}

func prefixOf(addr netip.Addr) []netip.Prefix {
	return []netip.Prefix{netip.PrefixFrom(addr, addr.BitLen())}
}
