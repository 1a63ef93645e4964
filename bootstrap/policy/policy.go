// Package policy gives egress rules their meaning, as pure functions. Plans,
// the resolver, the proxy and the kernel's filter all take it from here.
//
// The order is: deny rules, protected ranges, requests, CIDR rules, domain rules, refuse.
package policy

import (
	"fmt"
	"iter"
	"net/netip"
	"slices"
	"strings"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/spec"
)

// MaxEntries is the most domains and CIDRs that a policy may hold in all.
const MaxEntries = 50_000

// Policy is a compiled spec. It is immutable. The cost of a decision depends
// on how many rules match, not on how many there are.
type Policy struct {
	audit                 bool
	allow, deny, requests index
	// inspectedPorts is the union of the ports of requests.
	inspectedPorts Ports
}

// Compile checks a spec. A fault in a rule is a *RuleError.
func Compile(s spec.EgressPolicy) (*Policy, error) {
	entries := 0
	for _, r := range slices.Concat(s.Allow, s.Deny) {
		entries += len(r.Domains) + len(r.CIDRs)
	}
	if entries > MaxEntries {
		return nil, fmt.Errorf("the rules hold %d domains and CIDRs, and the limit is %d: use wider ranges or wildcards", entries, MaxEntries)
	}
	p := &Policy{audit: s.Audit}
	if err := p.allow.fill("allow", s.Allow); err != nil {
		return nil, err
	}
	if err := p.deny.fill("deny", s.Deny); err != nil {
		return nil, err
	}
	if err := p.requests.fillRequests(s.Requests); err != nil {
		return nil, err
	}
	for _, r := range p.requests.rules {
		p.inspectedPorts = append(p.inspectedPorts, r.services[TCP]...)
	}
	p.inspectedPorts = merge(p.inspectedPorts)
	return p, nil
}

// Audits reports whether the policy is in audit mode.
func (p *Policy) Audits() bool { return p.audit }

// index finds the rules of one list that match an address or a name.
type index struct {
	rules []*rule
	// byCIDR holds the rules without domains, and byDomain the rest.
	byCIDR   map[netip.Prefix][]*rule
	byDomain map[string][]*rule
	lengths  []int // of the keys of byCIDR, longest first
}

func (x *index) fill(list string, texts []spec.EgressRule) error {
	for i, text := range texts {
		r, err := parseRule(Place{list, i}, text)
		if err != nil {
			return err
		}
		x.add(r)
	}
	slices.Sort(x.lengths)
	x.lengths = slices.Compact(x.lengths)
	slices.Reverse(x.lengths)
	return nil
}

func (x *index) add(r *rule) {
	if x.rules == nil {
		x.byCIDR, x.byDomain = map[netip.Prefix][]*rule{}, map[string][]*rule{}
	}
	x.rules = append(x.rules, r)
	for _, domain := range r.domains {
		x.byDomain[domain] = append(x.byDomain[domain], r)
	}
	if len(r.domains) > 0 {
		return
	}
	for _, cidr := range r.cidrs {
		x.byCIDR[cidr] = append(x.byCIDR[cidr], r)
		x.lengths = append(x.lengths, cidr.Bits())
	}
}

// listOf returns the list whose domains can open a name. No allow rule opens a
// name that is in requests.
func (p *Policy) listOf(name string) *index {
	if p.Inspects(name) {
		return &p.requests
	}
	return &p.allow
}

// opening yields the matching rules of requests and allow, each with what it opens
// behind guard. For a name in requests the rules of requests come first, and rules
// without domains then open only the ports that are not inspected.
func (p *Policy) opening(name string, addr netip.Addr, guard *guard) iter.Seq[opening] {
	return func(yield func(opening) bool) {
		var inspected Services
		for r, by := range p.requests.matching(name, addr) {
			if !yield(opening{r, by, guard.opens(r, by)}) {
				return
			}
		}
		if p.Inspects(name) {
			name, inspected[TCP] = "", p.inspectedPorts
		}
		for r, by := range p.allow.matching(name, addr) {
			opens := guard.opens(r, by)
			if inspected.size() > 0 {
				opens = opens.without(inspected)
			}
			if !yield(opening{r, by, opens}) {
				return
			}
		}
	}
}

type opening struct {
	*rule
	by    netip.Prefix
	opens Services
}

// matching yields the rules that match an address and the name, if any, that
// led to it, each with the CIDR by which it does. Rules without domains come
// first, and the more specific before the less.
func (x *index) matching(name string, addr netip.Addr) iter.Seq2[*rule, netip.Prefix] {
	return func(yield func(*rule, netip.Prefix) bool) {
		for _, bits := range x.lengths {
			cidr, _ := addr.Prefix(bits) // a length from the other family gives no key
			for _, r := range x.byCIDR[cidr] {
				if !yield(r, cidr) {
					return
				}
			}
		}
		for r := range x.naming(name) {
			if by, ok := r.narrowest(addr); ok && !yield(r, by) {
				return
			}
		}
	}
}

// naming yields the rules whose domains match a name, whatever their CIDRs.
// Given a pattern, it yields those that match every name of that pattern.
func (x *index) naming(name string) iter.Seq[*rule] {
	return func(yield func(*rule) bool) {
		for pattern := name; pattern != ""; pattern = widen(pattern) {
			for _, r := range x.byDomain[pattern] {
				if !yield(r) {
					return
				}
			}
		}
	}
}

// widen steps from a.example.com to *.example.com, *.com, * and "".
func widen(pattern string) string {
	if pattern == "*" {
		return ""
	}
	if _, parent, ok := strings.Cut(strings.TrimPrefix(pattern, "*."), "."); ok {
		return "*." + parent
	}
	return "*"
}
