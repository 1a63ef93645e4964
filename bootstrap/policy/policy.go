// Package policy gives egress rules their meaning, as pure functions. Plans,
// the resolver, the proxy and the kernel's filter all take it from here.
//
// The order is: deny rules, protected ranges, CIDR rules, domain rules, refuse.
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
	audit       bool
	allow, deny index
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
	x.byCIDR, x.byDomain = map[netip.Prefix][]*rule{}, map[string][]*rule{}
	for i, text := range texts {
		r, err := parseRule(Place{list, i}, text)
		if err != nil {
			return err
		}
		x.rules = append(x.rules, r)
		for _, domain := range r.domains {
			x.byDomain[domain] = append(x.byDomain[domain], r)
		}
		if len(r.domains) > 0 {
			continue
		}
		for _, cidr := range r.cidrs {
			x.byCIDR[cidr] = append(x.byCIDR[cidr], r)
			x.lengths = append(x.lengths, cidr.Bits())
		}
	}
	slices.Sort(x.lengths)
	x.lengths = slices.Compact(x.lengths)
	slices.Reverse(x.lengths)
	return nil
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
