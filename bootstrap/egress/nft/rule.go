//go:build linux

package nft

import (
	"encoding/binary"
	"net"
	"net/netip"
	"slices"

	"github.com/google/nftables/expr"
	"golang.org/x/sys/unix"
)

// Rule is a rule, or any run of expressions within one. Those that load a
// value leave it in register 1, where those that test one look for it.
type Rule []expr.Any

// All joins parts into a rule.
func All(parts ...Rule) Rule { return slices.Concat(parts...) }

// Values that rules load.
var (
	InIndex  = meta(expr.MetaKeyIIF)
	InName   = meta(expr.MetaKeyIIFNAME)
	InGroup  = meta(expr.MetaKeyIIFGROUP)
	Mark     = meta(expr.MetaKeyMARK)
	OutName  = meta(expr.MetaKeyOIFNAME)
	OutGroup = meta(expr.MetaKeyOIFGROUP)

	SourcePort      = transport(0, 2)
	DestinationPort = transport(2, 2)
	ICMPType        = transport(0, 1)
)

// Matches.
var (
	TCP   = meta(expr.MetaKeyL4PROTO).Is([]byte{unix.IPPROTO_TCP})
	UDP   = meta(expr.MetaKeyL4PROTO).Is([]byte{unix.IPPROTO_UDP})
	ICMP4 = All(IPv4.Match(), meta(expr.MetaKeyL4PROTO).Is([]byte{unix.IPPROTO_ICMP}))
	ICMP6 = All(IPv6.Match(), meta(expr.MetaKeyL4PROTO).Is([]byte{unix.IPPROTO_ICMPV6}))
	// Discovery is IPv6's ARP: neighbour solicitations and advertisements.
	Discovery = All(ICMP6, ICMPType.Within([]byte{135}, []byte{136}))

	Established = conntrack(expr.CtKeySTATE, expr.CtStateBitESTABLISHED|expr.CtStateBitRELATED).IsNot(Native(0))
	Related     = conntrack(expr.CtKeySTATE, expr.CtStateBitRELATED).IsNot(Native(0))
	Invalid     = conntrack(expr.CtKeySTATE, expr.CtStateBitINVALID).IsNot(Native(0))
	// First is a flow's first packet. "ct state new" lasts until a reply comes.
	First      = conntrack(expr.CtKeySTATUS, statusConfirmed).Is(Native(0))
	Redirected = conntrack(expr.CtKeySTATUS, statusDestinationNAT).IsNot(Native(0))
)

const (
	statusConfirmed      = 1 << 3
	statusDestinationNAT = 1 << 5
)

// Verdicts. Reset and Unreachable make the sender's call fail at once.
var (
	Accept      = Rule{&expr.Verdict{Kind: expr.VerdictAccept}}
	Drop        = Rule{&expr.Verdict{Kind: expr.VerdictDrop}}
	Return      = Rule{&expr.Verdict{Kind: expr.VerdictReturn}}
	Reset       = All(TCP, Rule{&expr.Reject{Type: unix.NFT_REJECT_TCP_RST}})
	Unreachable = Rule{&expr.Reject{Type: unix.NFT_REJECT_ICMPX_UNREACH, Code: unix.NFT_REJECT_ICMPX_PORT_UNREACH}}
)

// SetMark gives the packet a mark.
func SetMark(mark uint32) Rule {
	return Rule{&expr.Immediate{Register: 1, Data: Native(mark)}, &expr.Meta{Key: expr.MetaKeyMARK, SourceRegister: true, Register: 1}}
}

// Translate gives a flow another source or destination address.
func Translate(kind expr.NATType, to netip.Addr) Rule {
	return Rule{&expr.Immediate{Register: 1, Data: to.AsSlice()}, &expr.NAT{Type: kind, Family: uint32(FamilyOf(to).number), RegAddrMin: 1}}
}

// ClampSegmentSize lowers the segment size that a SYN offers to what fits the routes to both ends.
var ClampSegmentSize = All(TCP, transport(tcpFlagsOffset, 1).Masked([]byte{tcpSYN}).IsNot([]byte{0}), Rule{
	&expr.Rt{Register: 1, Key: expr.RtTCPMSS},
	&expr.Byteorder{SourceRegister: 1, DestRegister: 1, Op: expr.ByteorderHton, Len: 2, Size: 2},
	&expr.Exthdr{SourceRegister: 1, Op: expr.ExthdrOpTcpopt, Type: unix.TCP_MAXSEG, Offset: 2, Len: 2},
})

const tcpFlagsOffset, tcpSYN = 13, 0x02

// Jump runs a chain and comes back.
func Jump(chain string) Rule { return Rule{&expr.Verdict{Kind: expr.VerdictJump, Chain: chain}} }

// Goto runs a chain in place of the rest of this one.
func Goto(chain string) Rule { return Rule{&expr.Verdict{Kind: expr.VerdictGoto, Chain: chain}} }

func meta(key expr.MetaKey) Rule { return Rule{&expr.Meta{Key: key, Register: 1}} }

func transport(offset, length uint32) Rule {
	return Rule{&expr.Payload{DestRegister: 1, Base: expr.PayloadBaseTransportHeader, Offset: offset, Len: length}}
}

func conntrack(key expr.CtKey, bits uint32) Rule {
	return Rule{&expr.Ct{Key: key, Register: 1}}.Masked(Native(bits))
}

func (r Rule) then(e expr.Any) Rule { return All(r, Rule{e}) }

// Masked keeps some bits of a loaded value.
func (r Rule) Masked(mask []byte) Rule {
	return r.then(&expr.Bitwise{SourceRegister: 1, DestRegister: 1, Len: uint32(len(mask)), Mask: mask, Xor: make([]byte, len(mask))})
}

// Is matches a loaded value.
func (r Rule) Is(value []byte) Rule {
	return r.then(&expr.Cmp{Op: expr.CmpOpEq, Register: 1, Data: value})
}

// IsNot is the opposite of Is.
func (r Rule) IsNot(value []byte) Rule {
	return r.then(&expr.Cmp{Op: expr.CmpOpNeq, Register: 1, Data: value})
}

// Within matches a range, both ends included.
func (r Rule) Within(first, last []byte) Rule {
	if slices.Equal(first, last) {
		return r.Is(first)
	}
	return r.then(&expr.Range{Op: expr.CmpOpEq, Register: 1, FromData: first, ToData: last})
}

// Under matches an address in a prefix.
func (r Rule) Under(p netip.Prefix) Rule {
	return r.Masked(net.CIDRMask(p.Bits(), p.Addr().BitLen())).Is(p.Addr().AsSlice())
}

// In matches a member of a set.
func (r Rule) In(set string) Rule { return r.then(&expr.Lookup{SourceRegister: 1, SetName: set}) }

// Dispatch takes the verdict that a map has for the value, if it has one.
func (r Rule) Dispatch(verdicts string) Rule {
	return r.then(&expr.Lookup{SourceRegister: 1, SetName: verdicts, IsDestRegSet: true})
}

// Native encodes an interface index, a group or a mark.
func Native(n uint32) []byte { return binary.NativeEndian.AppendUint32(nil, n) }

// Port encodes a port.
func Port(n uint16) []byte { return binary.BigEndian.AppendUint16(nil, n) }

// Name encodes an interface's name.
func Name(name string) []byte { return append([]byte(name), 0) }
