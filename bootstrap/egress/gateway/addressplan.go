//go:build linux

package gateway

import (
	"encoding/binary"
	"hash/fnv"
	"net/netip"
)

// UplinkName names both ends of the link between the host and the gateway.
const UplinkName = "sandfleet0"

// AddressPlan divides a subnet into point-to-point links of four addresses, called
// slots. Slot 0 is the uplink; each of the others serves one sandbox.
type AddressPlan struct {
	Subnet netip.Prefix `json:"subnet"`
	// IPv6 is false on a kernel without it.
	IPv6 bool `json:"ipv6"`
}

// Subnet6 is the IPv6 twin of Subnet: the same bits under a unique-local prefix.
func (p AddressPlan) Subnet6() netip.Prefix {
	return netip.PrefixFrom(twin(p.Subnet.Addr()), 96+p.Subnet.Bits())
}

// Subnets lists the ranges that sandboxes take their addresses from.
func (p AddressPlan) Subnets() []netip.Prefix {
	if p.IPv6 {
		return []netip.Prefix{p.Subnet, p.Subnet6()}
	}
	return []netip.Prefix{p.Subnet}
}

// Outer gives the addresses of a slot's end that is nearer to the outside world.
func (p AddressPlan) Outer(slot int) []netip.Prefix { return p.addressesAt(slot, 1) }

// Inner gives the addresses of a slot's other end.
func (p AddressPlan) Inner(slot int) []netip.Prefix { return p.addressesAt(slot, 2) }

// Slot finds the slot that an address of either family belongs to.
func (p AddressPlan) Slot(addr netip.Addr) (int, bool) {
	addr = addr.Unmap()
	if !p.Subnet.Contains(addr) && !p.Subnet6().Contains(addr) {
		return 0, false
	}
	return int(low32(addr)-low32(p.Subnet.Addr())) / 4, true
}

// Links is how many sandboxes the subnet has room for.
func (p AddressPlan) Links() int { return 1<<(30-p.Subnet.Bits()) - 1 }

func (p AddressPlan) addressesAt(slot, offset int) []netip.Prefix {
	var raw [4]byte
	binary.BigEndian.PutUint32(raw[:], low32(p.Subnet.Addr())+uint32(4*slot+offset))
	addr := netip.AddrFrom4(raw)
	if p.IPv6 {
		return []netip.Prefix{netip.PrefixFrom(addr, 30), netip.PrefixFrom(twin(addr), 126)}
	}
	return []netip.Prefix{netip.PrefixFrom(addr, 30)}
}

func twin(addr netip.Addr) netip.Addr {
	raw := [16]byte{0xfd, 0x73, 0x61, 0x6e, 0x64, 0x66}
	copy(raw[12:], addr.AsSlice())
	return netip.AddrFrom16(raw)
}

func low32(addr netip.Addr) uint32 {
	raw := addr.As16()
	return binary.BigEndian.Uint32(raw[12:])
}

// Group is the interface group that puts a link under the named policy. The
// filter dispatches on it, so attaching a sandbox changes no rule and leaves
// none behind. It is never 0, the group of every other interface.
func Group(policy string) uint32 {
	h := fnv.New32a()
	_, _ = h.Write([]byte(policy))
	return h.Sum32()>>2 | 1<<30
}

// NarrowedBit is set in the group of a link whose sandbox has rules of its own.
// A filter that does not know the bit finds no policy for the link, and refuses it.
const NarrowedBit = 1 << 31
