//go:build linux

package filter

import (
	"maps"
	"slices"

	"github.com/google/nftables"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/egress/gateway"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/egress/nft"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/policy"
)

// A link with gateway.NarrowedBit in its group reaches only the addresses that
// are listed for it, and only as far as its policy allows. The sets list what
// is open, so losing their elements closes the link.
var narrowed = nft.InGroup.Masked(nft.Native(gateway.NarrowedBit)).IsNot(nft.Native(0))

func openSet(family nft.Family) *nftables.Set {
	return &nftables.Set{
		Table: table, Name: "left_open" + family.Suffix, Interval: true, Concatenation: true,
		KeyType: nftables.MustConcatSetType(nftables.TypeIFIndex, family.Type),
	}
}

// addNarrowing adds a chain that returns if a narrowed link may reach the address.
func (f *Filter) addNarrowing() {
	var rules []nft.Rule
	judge := func(address nft.Rule, as nft.Family) {
		rules = append(rules, nft.All(address.AfterInIndex().In(openSet(as).Name), nft.Return), nft.All(address, nft.Goto(string(Refused))))
	}
	eachDestination(judge)
	f.conn.Chain(table, "narrowed", rules...)
}

// ChangeNarrowing replaces the addresses that are open to one link.
func (f *Filter) ChangeNarrowing(index int, before, after []policy.Span) error {
	without := func(spans, others []policy.Span) []policy.Span {
		return slices.DeleteFunc(slices.Clone(spans), func(span policy.Span) bool { return slices.Contains(others, span) })
	}
	for _, family := range nft.Families {
		f.conn.Delete(openSet(family), spanElements(family, index, without(before, after))...)
		f.conn.Add(openSet(family), spanElements(family, index, without(after, before))...)
	}
	return f.conn.Commit()
}

// ReplaceNarrowings leaves only the given addresses open, by interface index.
func (f *Filter) ReplaceNarrowings(open map[int][]policy.Span) error {
	for _, family := range nft.Families {
		f.conn.FlushSet(openSet(family))
		for _, index := range slices.Sorted(maps.Keys(open)) {
			f.conn.Add(openSet(family), spanElements(family, index, open[index])...)
		}
	}
	return f.conn.Commit()
}

func spanElements(family nft.Family, index int, spans []policy.Span) []nftables.SetElement {
	var elements []nftables.SetElement
	for _, span := range spans {
		if nft.FamilyOf(span.First) == family {
			elements = append(elements, nftables.SetElement{Key: linkAndAddress(index, span.First), KeyEnd: linkAndAddress(index, span.Last)})
		}
	}
	return elements
}
