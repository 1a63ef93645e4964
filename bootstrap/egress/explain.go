//go:build linux

package egress

import (
	"context"
	"fmt"
	"net/netip"
	"strconv"
	"strings"

	"github.com/miekg/dns"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/egress/lookup"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/egress/tunnel"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/egress/uplink"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/policy"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/spec"
)

// Explanation is a policy's verdict on this host.
type Explanation struct {
	policy.Verdict
	// Addresses are what the destination's name resolves to, if it was looked up.
	Addresses []netip.Addr
	// Unresolved says that the name was looked up in vain.
	Unresolved bool
	// Remedy is a rule that would allow a name whose address is protected.
	Remedy string
}

// Explain judges a destination as the service would. It looks a name up only if
// the policy lets sandboxes do so. It needs no privileges.
func Explain(ctx context.Context, policyName string, d policy.Destination) (Explanation, error) {
	if err := checkInstalled(policyName); err != nil {
		return Explanation{}, err
	}
	text, err := policies().Get(policyName)
	if err != nil {
		return Explanation{}, err
	}
	compiled, site, err := compileForHost(text)
	if err != nil {
		return Explanation{}, err
	}
	proxy, err := tunnel.New(text.Network)
	if err != nil {
		return Explanation{}, err
	}
	names := &lookup.Client{Etc: "/etc"}
	candidates := []string{d.Name}
	if d.Name != "" && !strings.Contains(d.Name, ".") {
		candidates = names.Candidates(d.Name)
	}
	e := Explanation{Verdict: compiled.Explain(d, site)}
	for _, d.Name = range candidates {
		switch {
		case d.Addr.IsValid() || !compiled.Lookup(d.Name).Allowed:
			continue
		case proxy.Carries(d.Name):
			d.Addr = tunnel.Placeholders.Addr()
			e = Explanation{Verdict: compiled.Explain(d, site)}
			e.Reason += "; the pool's network.proxy resolves the name"
			return e, nil
		}
		addrs, why := resolve(ctx, names, text.Network.DNSServers, d.Name)
		if len(addrs) > 0 {
			return explainAt(compiled, site, d, addrs), nil
		}
		e = Explanation{Verdict: compiled.Explain(d, site), Unresolved: true}
		e.Reason += "; but the name does not resolve on this host: " + why
	}
	return e, nil
}

func compileForHost(text spec.EgressPolicy) (compiled *policy.Policy, site policy.Site, err error) {
	addresses, err := chooseAddresses(text.Network)
	if err != nil {
		return nil, site, err
	}
	site.Sandboxes = addresses.Subnets()
	if site.Host, err = uplink.HostAddresses(); err != nil {
		return nil, site, err
	}
	compiled, err = policy.Compile(text)
	return compiled, site, err
}

// resolve returns a name's addresses, or else why it has none.
func resolve(ctx context.Context, names *lookup.Client, servers []string, name string) (addrs []netip.Addr, why string) {
	why = "DNS has no address for it"
	for _, qtype := range []uint16{dns.TypeA, dns.TypeAAAA} {
		found, err := names.Ask(ctx, servers, name, qtype)
		if err != nil {
			return addrs, spec.Printable(err.Error())
		}
		addrs = append(addrs, found.Addrs...)
	}
	return addrs, why
}

// explainAt allows a destination if any of its addresses is allowed, since a
// sandbox is told of no other.
func explainAt(compiled *policy.Policy, site policy.Site, d policy.Destination, addrs []netip.Addr) Explanation {
	byName := compiled.Explain(d, site)
	for _, d.Addr = range addrs {
		if verdict := compiled.Explain(d, site); verdict.Allowed {
			return Explanation{Verdict: verdict, Addresses: addrs}
		}
	}
	d.Addr = addrs[0]
	e := Explanation{Verdict: compiled.Explain(d, site), Addresses: addrs}
	if e.Rule == "default" && byName.Rule == "default" {
		e.Verdict = byName // its hint is about the name's own rules, and not about a wide CIDR's
	}
	rule := spec.EgressRule{Domains: []string{d.Name}, CIDRs: []string{policy.Canonical(d.Addr).String()}, Ports: []string{strconv.Itoa(int(d.Port))}}
	// No rule opens some protected addresses, so the rule is tried first.
	if trial, err := policy.Compile(spec.EgressPolicy{Allow: []spec.EgressRule{rule}}); e.Rule == "protected" && err == nil && trial.Decide(d.Flow, site).Allowed {
		e.Remedy = fmt.Sprintf("add { domains = [%q], cidrs = [%q], ports = [%d] } to allow", d.Name, rule.CIDRs[0], d.Port)
		if compiled.Inspects(d.Name) {
			e.Remedy = fmt.Sprintf("add cidrs = [%q] to the name's rules in requests", rule.CIDRs[0])
		}
	}
	return e
}
