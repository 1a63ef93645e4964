package policy

import (
	"maps"
	"net/netip"
	"slices"
	"strings"
)

// Gains lists what p allows and old does not, a phrase each. It is empty for a
// change that only tightens, and old.Gains(p) for one that only widens.
func (p *Policy) Gains(old *Policy) []string {
	var gains []string
	if p.audit && !old.audit {
		gains = append(gains, "every public address and every name, because of audit mode")
		enforcing := *p
		enforcing.audit, p = false, &enforcing
	}
	found := findings{}
	p.addressGains(old, found)
	p.nameGains(old, found)
	// Plans cut a long list short, so what is widest or holds a credential comes first.
	var first, rest []string
	for _, where := range slices.Sorted(maps.Keys(found)) {
		if strings.ContainsAny(where, "*/ ") {
			first = append(first, where)
		} else {
			rest = append(rest, where)
		}
	}
	for _, where := range append(first, rest...) {
		gains = append(gains, where+": "+found[where].merged().String())
	}
	return gains
}

// Opens lists all that p allows, a phrase each.
func (p *Policy) Opens() []string { return p.Gains(&Policy{}) }

// findings gathers newly opened services by destination.
type findings map[string]Services

func (f findings) add(where string, gained Services) {
	if gained.size() > 0 {
		services := f[where]
		services.gather(gained)
		f[where] = services
	}
}

func (p *Policy) addressGains(old *Policy, found findings) {
	named := Services{TCP: p.namedPorts()}
	for _, span := range partition(&p.allow, &p.deny, &old.allow, &old.deny) {
		addr := span.First
		guard := guardOf(addr, Site{})
		open := p.open("", addr, guard)
		// The narrowest CIDR in play is the one that the reader added or removed.
		var cause netip.Prefix
		for _, x := range []*index{&p.allow, &old.deny} {
			for _, by := range x.matching("", addr) {
				if by.Bits() > cause.Bits() {
					cause = by
				}
			}
		}
		gained := open.without(old.open("", addr, guard))
		found.add(cause.String(), gained)
		if span.First == span.Last {
			asHost := p.open("", addr, &hostGuard).without(old.open("", addr, &hostGuard))
			found.add(cause.String()+", if that is a host's own address", asHost.without(gained))
		}
		undenied := old.denied("", addr).without(p.denied("", addr)).without(open)
		found.add("allowed names that resolve into "+cause.String(), undenied.within(named))
	}
}

// nameGains tries every pattern of either policy. As a name, a wildcard
// pattern stands for all the names below it that no narrower pattern singles out.
func (p *Policy) nameGains(old *Policy, found findings) {
	patterns := map[string]bool{}
	for _, x := range []*index{&p.allow, &p.deny, &p.requests, &old.allow, &old.deny, &old.requests} {
		for pattern := range x.byDomain {
			patterns[pattern] = true
		}
	}
	var byAddress Services
	for _, r := range p.allow.rules {
		if len(r.domains) == 0 {
			byAddress.gather(r.services)
		}
	}
	byAddress = byAddress.merged()
	for name := range patterns {
		p.requestGains(old, name, found)
		if old.Inspects(name) {
			guarded := Services{TCP: old.inspectedPorts}
			if p.Inspects(name) {
				guarded = guarded.without(Services{TCP: p.inspectedPorts})
			}
			found.add(name+" uninspected, if a CIDR rule covers its address", guarded.within(byAddress))
		}
		compare := func(where string, addr netip.Addr, guard *guard, known Services) Services {
			named, unchecked := p.byName(name, addr, guard)
			oldNamed, oldUnchecked := old.byName(name, addr, guard)
			gained := named.without(oldNamed)
			found.add(where, gained.without(known))
			found.add(where+", whatever name the connection carries", unchecked.without(oldUnchecked))
			undenied := old.denied(name, addr).without(old.denied("", addr)).without(p.denied(name, addr))
			found.add(where+", if a CIDR rule covers its address", undenied.within(byAddress).without(gained))
			return gained
		}
		anywhere := compare(name, netip.Addr{}, nil, Services{})
		for _, x := range []*index{&p.allow, &old.deny} {
			for r := range x.naming(name) {
				for _, cidr := range r.cidrs {
					if cidr.IsSingleIP() {
						compare(name+" in "+cidr.String(), cidr.Addr(), &hostGuard, anywhere)
					}
					for _, addr := range slices.Concat(p.deny.samples(cidr), old.allow.samples(cidr), old.deny.samples(cidr)) {
						compare(name+" in "+cidr.String(), addr, guardOf(addr, Site{}), anywhere)
					}
				}
			}
		}
	}
}

// byName is what having a name opens at an address, and the part of that which
// needs no name in the connection. It counts even where a CIDR opens the same,
// since it also makes the name resolve. What requests open is left out.
func (p *Policy) byName(name string, addr netip.Addr, guard *guard) (named, unchecked Services) {
	if p.audit && guard == nil {
		named.gather(audited)
		unchecked.gather(audited)
	}
	for o := range p.opening(name, addr, guard) {
		if len(o.domains) > 0 && o.List == "allow" {
			named.gather(o.opens)
		}
		if o.addressOnly {
			unchecked.gather(o.opens)
		}
	}
	denied := p.denied(name, addr)
	return named.merged().without(denied), unchecked.merged().without(denied)
}
