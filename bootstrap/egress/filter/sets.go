//go:build linux

package filter

import (
	"encoding/binary"
	"net/netip"
	"slices"

	"github.com/google/nftables"
	"golang.org/x/sys/unix"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/egress/nft"
)

// These meters count the packets that were over a sandbox's log rate.
const (
	unloggedAllowed = "unlogged_allowed"
	unloggedRefused = "unlogged_refused"
)

func hostSet(family nft.Family) *nftables.Set {
	return &nftables.Set{Table: table, Name: "host" + family.Suffix, KeyType: family.Type, Interval: true}
}

func grantSet(family nft.Family) *nftables.Set {
	return &nftables.Set{Table: table, Name: "grants" + family.Suffix, KeyType: nftables.MustConcatSetType(nftables.TypeIFIndex, family.Type)}
}

// HasHost reports whether the filter takes exactly these for the host's own addresses.
func (f *Filter) HasHost(host []netip.Prefix) bool {
	for _, family := range nft.Families {
		elements, err := f.conn.List(unix.NFT_MSG_GETSETELEM, table.Family, table.Name, hostSet(family).Name)
		var have, want []string
		for _, element := range elements {
			have = append(have, string(element.Nested(unix.NFTA_SET_ELEM_KEY).Attributes[unix.NFTA_DATA_VALUE]))
		}
		for _, element := range family.Intervals(host) {
			want = append(want, string(element.Key))
		}
		slices.Sort(have)
		if err != nil || !slices.Equal(have, want) {
			return false
		}
	}
	return true
}

// SetHost tells the filter the host's own addresses.
func (f *Filter) SetHost(host []netip.Prefix) error {
	if f.HasHost(host) {
		return nil
	}
	for _, family := range nft.Families {
		f.conn.FlushSet(hostSet(family))
		f.conn.Add(hostSet(family), family.Intervals(host)...)
	}
	return f.conn.Commit()
}

// Grant lets one link's connections to an address reach the proxy. It opens
// nothing by itself: the proxy still judges each connection.
type Grant struct {
	Index int
	Addr  netip.Addr
}

// ChangeGrants adds and revokes grants at once.
func (f *Filter) ChangeGrants(add, revoke []Grant) error {
	for _, family := range nft.Families {
		// Deleting an element that is missing would fail the transaction.
		f.conn.Add(grantSet(family), grantElements(family, slices.Concat(add, revoke))...)
		f.conn.Delete(grantSet(family), grantElements(family, revoke)...)
	}
	return f.conn.Commit()
}

// ReplaceGrants leaves only the given grants.
func (f *Filter) ReplaceGrants(grants []Grant) error {
	for _, family := range nft.Families {
		f.conn.FlushSet(grantSet(family))
	}
	return f.ChangeGrants(grants, nil)
}

func grantElements(family nft.Family, grants []Grant) []nftables.SetElement {
	var elements []nftables.SetElement
	for _, g := range grants {
		if nft.FamilyOf(g.Addr) == family {
			elements = append(elements, nftables.SetElement{Key: linkAndAddress(g.Index, g.Addr)})
		}
	}
	return elements
}

func linkAndAddress(index int, addr netip.Addr) []byte {
	return append(nft.Native(uint32(index)), addr.AsSlice()...)
}

// Unlogged counts, by interface index, the packets that were over the log
// rate. A count starts again from zero after a quiet minute.
func (f *Filter) Unlogged(refused bool) (map[int]uint64, error) {
	name := unloggedAllowed
	if refused {
		name = unloggedRefused
	}
	elements, err := f.conn.GetSetElements(meter(name))
	counts := map[int]uint64{}
	for _, element := range elements {
		if element.Counter != nil {
			counts[int(binary.NativeEndian.Uint32(element.Key))] = element.Counter.Packets
		}
	}
	return counts, err
}
