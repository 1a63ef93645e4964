package policy

import (
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/spec"
)

// MaxNarrowingEntries is the most entries that one sandbox's rules may hold.
const MaxNarrowingEntries = 1000

// Narrowing is one sandbox's compiled spec.NetworkRules. It can only refuse
// what the sandbox's policy allows. A nil Narrowing refuses nothing.
type Narrowing struct {
	// The values are true for allow, and false for deny.
	domains map[string]bool
	cidrs   map[netip.Prefix]bool
	// closed says that whatever no entry matches is refused.
	closed bool
}

// CompileNarrowing checks a sandbox's rules. It returns nil if there are none.
func CompileNarrowing(rules spec.NetworkRules) (*Narrowing, error) {
	if rules.IsZero() {
		return nil, nil
	}
	if entries := len(rules.Allow) + len(rules.Deny); entries > MaxNarrowingEntries {
		return nil, fmt.Errorf("they hold %d entries, and the limit is %d: use wider ranges or wildcards", entries, MaxNarrowingEntries)
	}
	n := &Narrowing{domains: map[string]bool{}, cidrs: map[netip.Prefix]bool{}, closed: len(rules.Deny) == 0}
	// Allow comes second, so that it wins a tie.
	for i, text := range slices.Concat(rules.Deny, rules.Allow) {
		if err := n.add(strings.TrimSpace(text), i >= len(rules.Deny)); err != nil {
			return nil, err
		}
	}
	return n, nil
}

func (n *Narrowing) add(text string, allow bool) error {
	address, _, _ := strings.Cut(text, "/")
	if _, err := netip.ParseAddr(address); err != nil {
		domain, err := ParseDomain(text)
		n.domains[domain] = allow
		return err
	}
	cidr, err := ParseCIDR(text)
	if cidr.String() == spec.AnyAddress {
		n.closed = !allow
	} else {
		n.cidrs[cidr] = allow
	}
	return err
}

func (n *Narrowing) matchName(name string) (allow, matched bool) {
	for pattern := name; pattern != ""; pattern = widen(pattern) {
		if allow, matched = n.domains[pattern]; matched {
			break
		}
	}
	return allow, matched
}

func (n *Narrowing) allowsAddress(addr netip.Addr) bool {
	for bits := addr.BitLen(); bits >= 0 && len(n.cidrs) > 0; bits-- {
		cidr, _ := addr.Prefix(bits)
		if allow, matched := n.cidrs[cidr]; matched {
			return allow
		}
	}
	return !n.closed
}

var refusedByNarrowing = Verdict{Rule: "sandbox", Reason: "the sandbox's own network rules do not allow it"}

// Lookup narrows a policy's verdict on a DNS question. As in a policy, an
// allowed CIDR makes no name resolve.
func (n *Narrowing) Lookup(name string, verdict Verdict) Verdict {
	if n == nil || !verdict.Allowed {
		return verdict
	}
	if allow, matched := n.matchName(name); allow || !matched && !n.closed {
		return verdict
	}
	return refusedByNarrowing
}

// Answer narrows a policy's verdict on an address that a name resolves to.
func (n *Narrowing) Answer(name string, addr netip.Addr, verdict Verdict) Verdict {
	if n == nil || !verdict.Allowed {
		return verdict
	}
	if allow, matched := n.matchName(name); allow || !matched && n.allowsAddress(Canonical(addr)) {
		return verdict
	}
	return refusedByNarrowing
}

// Decide judges a flow by a policy, and then by the narrowing.
func (n *Narrowing) Decide(p *Policy, f Flow, site Site) Verdict {
	verdict := p.Decide(f, site)
	if n == nil || !verdict.Allowed {
		return verdict
	}
	// An allowed domain opens a connection that does not carry the name only
	// where the policy's own rule says address_only.
	if allow, _ := n.matchName(f.Name); allow && (f.Unnamed || f.Protocol != TCP) {
		if f.Name = ""; !p.Decide(f, site).Allowed {
			return verdict
		}
	}
	return n.Answer(f.Name, f.Addr, verdict)
}

// Spans lists, in order, the addresses that stay open without regard to names.
func (n *Narrowing) Spans() []Span {
	if n == nil {
		return nil
	}
	prefixes := []netip.Prefix{netip.PrefixFrom(netip.IPv4Unspecified(), 0), netip.PrefixFrom(netip.IPv6Unspecified(), 0)}
	starts := edges(slices.AppendSeq(prefixes, maps.Keys(n.cidrs)))
	var open []Span
	for i, first := range starts {
		last := LastAddr(netip.PrefixFrom(first, 0))
		if i+1 < len(starts) && starts[i+1].Is4() == first.Is4() {
			last = starts[i+1].Prev()
		}
		if n.allowsAddress(first) {
			open = append(open, Span{First: first, Last: last})
		}
	}
	return open
}

// Exceptions says what the rules deny while they leave the rest open. Those
// are the entries that a sandbox might get round.
func (n *Narrowing) Exceptions() (domains, cidrs bool) {
	if n == nil || n.closed {
		return false, false
	}
	return slices.Contains(slices.Collect(maps.Values(n.domains)), false), slices.Contains(slices.Collect(maps.Values(n.cidrs)), false)
}
