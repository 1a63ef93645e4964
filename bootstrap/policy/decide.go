package policy

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"
)

// Flow is a connection that a sandbox tries to make.
type Flow struct {
	// Name is one that resolves to Addr, as CleanName returns it, or "".
	Name string
	// Unnamed says that the connection itself does not carry Name, as a TLS
	// server name or an HTTP host.
	Unnamed bool
	// Addr may be unset, and then stands for a public address that no CIDR names.
	Addr     netip.Addr
	Protocol Protocol
	Port     uint16
}

// Verdict is a decision, and what made it.
type Verdict struct {
	Allowed bool
	// Audited is set, with Allowed, when only audit mode lets it through.
	Audited bool
	// Inspect is set for a name in requests. An allowed connection must then be
	// decrypted, and each request on it put to DecideRequest.
	Inspect bool
	// Credential names the one that an allowed request gets, if any.
	Credential string
	// Rule is a place such as "allow[2]", or "protected", "audit" or "default".
	Rule   string
	Reason string
}

// String gives a phrase such as "refused by deny[0]: the rule denies it".
func (v Verdict) String() string {
	outcome := "refused"
	if v.Allowed {
		outcome = "allowed"
	}
	if v.Rule == "protected" {
		return outcome + " as protected: " + v.Reason
	}
	return outcome + " by " + v.Rule + ": " + v.Reason
}

// Decide judges a flow.
func (p *Policy) Decide(f Flow, site Site) Verdict {
	addr := Canonical(f.Addr)
	for r := range p.deny.matching(f.Name, addr) {
		if r.services.Contains(f.Protocol, f.Port) {
			return Verdict{Rule: r.String(), Reason: "the rule denies it"}
		}
	}
	if covers(site.Sandboxes, addr) {
		return Verdict{Rule: "protected", Reason: addr.String() + " is in the sandboxes' own subnet, which no rule opens"}
	}
	guard := guardOf(addr, site)
	var wrongPort, needsName *rule
	for o := range p.opening(f.Name, addr, guard) {
		switch r := o.rule; {
		case !o.opens.Contains(f.Protocol, f.Port):
			wrongPort = cmp.Or(wrongPort, r)
		case len(r.domains) == 0:
			return Verdict{Allowed: true, Rule: r.String(), Reason: "the address is in " + o.by.String()}
		case r.List == "requests" && !f.Unnamed:
			return Verdict{Allowed: true, Inspect: true, Rule: r.String(), Reason: "the name is listed, and each request is judged"}
		case r.addressOnly || !f.Unnamed:
			return Verdict{Allowed: true, Rule: r.String(), Reason: "the name is listed"}
		default:
			needsName = r
		}
	}
	switch {
	case guard != nil && needsName == nil:
		return Verdict{Rule: "protected", Reason: guard.explain(addr)}
	case guard == nil && p.audit && audited.Contains(f.Protocol, f.Port):
		return Verdict{Allowed: true, Audited: true, Rule: "audit", Reason: auditReason}
	case needsName != nil && needsName.List == "requests":
		return Verdict{Rule: "default", Reason: fmt.Sprintf("the connection does not carry the name in TLS or HTTP, which %s needs", needsName)}
	case needsName != nil:
		return Verdict{Rule: "default", Reason: fmt.Sprintf("the connection carries no name, which %s needs unless it sets address_only", needsName)}
	case wrongPort != nil:
		return Verdict{Rule: "default", Reason: fmt.Sprintf("no rule allows it; %s allows only %s", wrongPort, wrongPort.services)}
	}
	return Verdict{Rule: "default", Reason: "no rule allows it"}
}

const auditReason = "no rule allows it, but the policy is in audit mode"

// audited is what audit mode opens on public addresses.
var audited = Services{TCP: allButDNS, UDP: allButDNS, ICMP: echoPort}

// Predict judges a flow whose name has not been resolved, as a plan must. A
// name is taken to resolve to a public address, or into its rule's CIDRs.
func (p *Policy) Predict(f Flow, site Site) Verdict {
	verdict := p.Decide(f, site)
	if f.Addr.IsValid() {
		return verdict
	}
	if verdict = p.overEitherFamily(f, verdict); verdict.Allowed && !verdict.Audited {
		return verdict
	}
	for r := range p.listOf(f.Name).naming(f.Name) {
		for _, cidr := range r.cidrs {
			for _, f.Addr = range p.deny.samples(cidr) {
				if v := p.Decide(f, site); v.Allowed && (v.Rule == r.String() || v.Inspect) {
					v.Reason += ", provided that it resolves into " + cidr.String()
					return v
				}
			}
		}
	}
	return verdict
}

// overEitherFamily amends a name's verdict by the rules for 0.0.0.0/0 and ::/0,
// which hold wherever it resolves. One open family is enough to get out.
func (p *Policy) overEitherFamily(f Flow, byName Verdict) Verdict {
	if p.denied(f.Name, netip.Addr{}).Contains(f.Protocol, f.Port) {
		return byName
	}
	covering := func(rules []*rule) int {
		return slices.IndexFunc(rules, func(r *rule) bool { return r.services.Contains(f.Protocol, f.Port) })
	}
	var verdicts []Verdict
	for _, all := range []netip.Prefix{netip.PrefixFrom(netip.IPv4Unspecified(), 0), netip.PrefixFrom(netip.IPv6Unspecified(), 0)} {
		deny, allow, verdict := p.deny.byCIDR[all], p.allow.byCIDR[all], byName
		if i := covering(deny); i >= 0 {
			verdict = Verdict{Rule: deny[i].String(), Reason: "the rule denies it"}
		} else if i := covering(allow); i >= 0 && p.Lookup(f.Name).Allowed && !p.guardsPort(f) {
			verdict = Verdict{Allowed: true, Rule: allow[i].String(), Reason: "the name resolves, and any public address is in " + all.String()}
		}
		verdicts = append(verdicts, verdict)
	}
	if verdicts[1].Allowed && !verdicts[0].Allowed {
		verdicts[1].Reason += ", over IPv6"
		return verdicts[1]
	}
	return verdicts[0]
}

// guardsPort reports whether requests keep every allow rule from opening a flow.
func (p *Policy) guardsPort(f Flow) bool {
	return f.Protocol == TCP && p.inspectedPorts.Contains(f.Port) && p.Inspects(f.Name)
}

// Lookup judges a DNS question. A name resolves only if some connection to it could be allowed.
func (p *Policy) Lookup(name string) Verdict {
	var denied Services
	refusal := Verdict{Rule: "default", Reason: "no rule lists the name"}
	for r := range p.deny.matching(name, netip.Addr{}) {
		denied.gather(r.services)
		refusal = Verdict{Rule: r.String(), Reason: "the rule denies the name"}
	}
	denied = denied.merged()
	for r := range p.listOf(name).naming(name) {
		if r.services.without(denied).size() > 0 {
			return Verdict{Allowed: true, Rule: r.String(), Reason: "the name is listed"}
		}
	}
	if p.audit && len(audited[TCP].without(denied[TCP])) > 0 {
		return Verdict{Allowed: true, Audited: true, Rule: "audit", Reason: "no rule lists the name, but the policy is in audit mode"}
	}
	return refusal
}

// Answer judges an address that a name resolves to. The sandbox is told only
// of addresses at which it can reach something.
func (p *Policy) Answer(name string, addr netip.Addr, site Site) Verdict {
	canonical := Canonical(addr)
	open := p.open(name, canonical, guardOf(canonical, site))
	for protocol := range Other {
		if len(open[protocol]) > 0 {
			return p.Decide(Flow{Name: name, Addr: addr, Protocol: protocol, Port: open[protocol][0].First}, site)
		}
	}
	// Everything is closed. The port that the name's rule was meant for gives the best reason.
	flow := Flow{Name: name, Addr: addr, Port: httpsPort[0].First}
	for r := range p.listOf(name).naming(name) {
		flow.Port = r.services[TCP][0].First
	}
	return p.Decide(flow, site)
}

// open is Decide for every port at once.
func (p *Policy) open(name string, addr netip.Addr, guard *guard) Services {
	var allowed Services
	for o := range p.opening(name, addr, guard) {
		allowed.gather(o.opens)
	}
	if p.audit && guard == nil {
		allowed.gather(audited)
	}
	return allowed.merged().without(p.denied(name, addr))
}

func (p *Policy) denied(name string, addr netip.Addr) Services {
	var denied Services
	for r := range p.deny.matching(name, addr) {
		denied.gather(r.services)
	}
	return denied.merged()
}
