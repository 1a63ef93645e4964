package policy

import (
	"errors"
	"maps"
	"net/netip"
	"slices"
)

// Table is what a policy opens without regard to names, flattened for the
// kernel: one search finds an address's span, however many rules there are.
type Table struct {
	// Spans are disjoint and in order, IPv4 first. They do not apply to the
	// host's own addresses; HostSpans do.
	Spans, HostSpans []Span
	// Classes are the distinct sets of services that spans open.
	Classes []Services
	// Named are the TCP ports on which a name can make a difference.
	Named Ports
	// Watched are TCP ports that a CIDR rule opens and requests inspect. No span
	// opens them. Every connection to them must go to the name check, which keeps
	// the CIDR rule from being a way round requests.
	Watched Ports
}

// Span is a run of addresses, both ends included, that are treated alike.
type Span struct {
	First, Last netip.Addr
	Class       int
}

// Nested CIDRs multiply their port lists. These bound the time that takes, and
// the kernel memory.
const (
	maxTableWork   = 5_000_000
	maxTableRanges = 200_000
)

// ErrTooComplex means that a policy's table would pass those bounds.
var ErrTooComplex = errors.New("overlapping CIDRs with different ports make too many combinations: give them fewer port ranges, or split the policy")

// Table flattens the policy.
func (p *Policy) Table() (Table, error) {
	t := Table{Named: p.namedPorts(), Watched: p.watchedPorts()}
	classes, work, ranges := map[string]int{}, 0, 0
	add := func(spans []Span, span Span, open Services) []Span {
		if open[TCP] = open[TCP].without(t.Watched); open.size() == 0 {
			return spans
		}
		key := open.String()
		class, ok := classes[key]
		if !ok {
			class, classes[key] = len(t.Classes), len(t.Classes)
			t.Classes, ranges = append(t.Classes, open), ranges+open.size()
		}
		if n := len(spans); n > 0 && spans[n-1].Class == class && spans[n-1].Last.Next() == span.First {
			spans[n-1].Last = span.Last
			return spans
		}
		span.Class = class
		return append(spans, span)
	}
	for _, span := range partition(&p.allow, &p.deny) {
		if work += p.allow.weight(span.First) + p.deny.weight(span.First); work > maxTableWork || ranges > maxTableRanges {
			return Table{}, ErrTooComplex
		}
		t.Spans = add(t.Spans, span, p.open("", span.First, guardOf(span.First, Site{})))
		if span.First == span.Last {
			t.HostSpans = add(t.HostSpans, span, p.open("", span.First, &hostGuard))
		}
	}
	return t, nil
}

func (p *Policy) namedPorts() Ports {
	ports := slices.Clone(p.inspectedPorts)
	if p.audit {
		ports = append(ports, audited[TCP]...)
	}
	for _, r := range p.allow.rules {
		if len(r.domains) > 0 {
			ports = append(ports, r.services[TCP]...)
		}
	}
	return merge(ports)
}

func (p *Policy) watchedPorts() Ports {
	var watched Services
	for _, allow := range p.allow.rules {
		reaches := func(r *rule) bool { return slices.ContainsFunc(allow.cidrs, r.mayResolveInto) }
		if len(allow.domains) == 0 && slices.ContainsFunc(p.requests.rules, reaches) {
			watched.gather(allow.services.within(Services{TCP: p.inspectedPorts}))
		}
	}
	return watched.merged()[TCP]
}

func (x *index) weight(addr netip.Addr) (ranges int) {
	for r := range x.matching("", addr) {
		ranges += r.services.size()
	}
	return ranges
}

// partition cuts both address spaces wherever a guard, or a CIDR of a rule
// without domains, starts or ends.
func partition(lists ...*index) []Span {
	prefixes := []netip.Prefix{netip.PrefixFrom(netip.IPv4Unspecified(), 0), netip.PrefixFrom(netip.IPv6Unspecified(), 0)}
	for _, g := range guards {
		prefixes = append(prefixes, g.prefix)
	}
	for _, x := range lists {
		prefixes = slices.AppendSeq(prefixes, maps.Keys(x.byCIDR))
	}
	starts := edges(prefixes)
	spans := make([]Span, len(starts))
	for i, first := range starts {
		if i+1 < len(starts) && starts[i+1].Is4() == first.Is4() {
			spans[i] = Span{First: first, Last: starts[i+1].Prev()}
		} else {
			spans[i] = Span{First: first, Last: LastAddr(netip.PrefixFrom(first, 0))}
		}
	}
	return spans
}

// edges lists, in order, the first address inside and after each prefix.
func edges(prefixes []netip.Prefix) []netip.Addr {
	var starts []netip.Addr
	for _, prefix := range prefixes {
		starts = append(starts, prefix.Addr())
		if after := LastAddr(prefix).Next(); after.IsValid() {
			starts = append(starts, after)
		}
	}
	slices.SortFunc(starts, netip.Addr.Compare)
	return slices.Compact(starts)
}

// samples returns an address from each part into which guards and the list's
// CIDRs cut a range.
func (x *index) samples(cidr netip.Prefix) []netip.Addr {
	prefixes := []netip.Prefix{cidr}
	if cidr.IsSingleIP() {
		return []netip.Addr{cidr.Addr()}
	}
	for _, g := range guards {
		prefixes = append(prefixes, g.prefix)
	}
	for _, r := range x.rules {
		for _, other := range r.cidrs {
			if other.Overlaps(cidr) {
				prefixes = append(prefixes, other)
			}
		}
	}
	return slices.DeleteFunc(edges(prefixes), func(addr netip.Addr) bool { return !cidr.Contains(addr) })
}
