//go:build linux

package nft

import (
	"bytes"
	"net/netip"
	"slices"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"
	"golang.org/x/sys/unix"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/policy"
)

// Family is an IP version. A table of the inet family needs a rule and a set for each.
type Family struct {
	// Suffix ends the names of the family's sets.
	Suffix string
	Type   nftables.SetDatatype

	number byte
	hops   uint32 // offset of the TTL
	source uint32 // offset in the header; the destination follows
}

// The families.
var (
	IPv4     = Family{"4", nftables.TypeIPAddr, unix.NFPROTO_IPV4, 8, 12}
	IPv6     = Family{"6", nftables.TypeIP6Addr, unix.NFPROTO_IPV6, 7, 8}
	Families = []Family{IPv4, IPv6}
)

// FamilyOf returns an address's family.
func FamilyOf(addr netip.Addr) Family {
	if addr.Is4() {
		return IPv4
	}
	return IPv6
}

// Match matches the family's packets.
func (f Family) Match() Rule { return meta(expr.MetaKeyNFPROTO).Is([]byte{f.number}) }

// LastHop matches the family's packets that cannot be forwarded again.
func (f Family) LastHop() Rule {
	return All(f.Match(), network(1, f.hops, 1).Within([]byte{0}, []byte{1}))
}

// Source matches the family, and loads the source address.
func (f Family) Source() Rule { return All(f.Match(), network(1, f.source, f.Type.Bytes)) }

// Destination matches the family, and loads the destination address.
func (f Family) Destination() Rule { return All(f.Match(), f.DestinationBytes(0, f.Type.Bytes)) }

// DestinationBytes loads a part of the destination address.
func (f Family) DestinationBytes(offset, length uint32) Rule {
	return network(1, f.source+f.Type.Bytes+offset, length)
}

// AfterInIndex turns a rule that ends by loading an address into one that loads "iif . address".
func (r Rule) AfterInIndex() Rule {
	address, _ := r[len(r)-1].(*expr.Payload)
	return All(r[:len(r)-1], InIndex, network(unix.NFT_REG32_01, address.Offset, address.Len))
}

func network(register, offset, length uint32) Rule {
	return Rule{&expr.Payload{DestRegister: register, Base: expr.PayloadBaseNetworkHeader, Offset: offset, Len: length}}
}

// Interval gives the elements for a range of big-endian keys, both ends included.
func Interval(first, last []byte, verdict *expr.Verdict) []nftables.SetElement {
	elements := []nftables.SetElement{{Key: first, VerdictData: verdict}}
	after := bytes.Clone(last)
	for i := len(after) - 1; i >= 0; i-- {
		if after[i]++; after[i] != 0 {
			return append(elements, nftables.SetElement{Key: after, IntervalEnd: true})
		}
	}
	return elements // it runs to the end of the key space
}

// Intervals gives the elements for the family's share of prefixes, which may nest.
func (f Family) Intervals(prefixes []netip.Prefix) []nftables.SetElement {
	var elements []nftables.SetElement
	var outer netip.Prefix
	for _, p := range slices.SortedFunc(slices.Values(prefixes), netip.Prefix.Compare) {
		if FamilyOf(p.Addr()) == f && !outer.Contains(p.Addr()) {
			outer = p
			elements = append(elements, Interval(p.Addr().AsSlice(), policy.LastAddr(p).AsSlice(), nil)...)
		}
	}
	return elements
}
