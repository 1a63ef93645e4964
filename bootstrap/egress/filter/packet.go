//go:build linux

package filter

import (
	"encoding/binary"
	"net/netip"

	"golang.org/x/sys/unix"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/policy"
)

// The ICMP types of a ping.
const echoRequest4, echoRequest6 = 8, 128

// readHeaders reads as much as it can from the start of an IP packet. The
// filter has already judged the packet, so a mistake here opens nothing.
func readHeaders(packet []byte) (from netip.AddrPort, flow policy.Flow, syn bool) {
	const flagsOffset, synFlag, ackFlag = 13, 0x02, 0x10
	flow.Protocol = policy.Other
	var source netip.Addr
	var protocol byte
	var rest []byte
	switch {
	case len(packet) >= 20 && packet[0]>>4 == 4:
		source, flow.Addr = netip.AddrFrom4([4]byte(packet[12:])), netip.AddrFrom4([4]byte(packet[16:]))
		protocol, rest = packet[9], packet[min(len(packet), 4*int(packet[0]&0xf)):]
	case len(packet) >= 40 && packet[0]>>4 == 6:
		source, flow.Addr = netip.AddrFrom16([16]byte(packet[8:])), netip.AddrFrom16([16]byte(packet[24:]))
		protocol, rest = packet[6], packet[40:]
		for len(rest) >= 2 && (protocol == unix.IPPROTO_HOPOPTS || protocol == unix.IPPROTO_ROUTING || protocol == unix.IPPROTO_DSTOPTS) {
			protocol, rest = rest[0], rest[min(len(rest), 8+8*int(rest[1])):]
		}
	}
	switch {
	case len(rest) < 4:
	case protocol == unix.IPPROTO_TCP:
		flow.Protocol, flow.Port = policy.TCP, binary.BigEndian.Uint16(rest[2:])
		from = netip.AddrPortFrom(source, binary.BigEndian.Uint16(rest))
		syn = len(rest) > flagsOffset && rest[flagsOffset]&(synFlag|ackFlag) == synFlag
	case protocol == unix.IPPROTO_UDP:
		flow.Protocol, flow.Port = policy.UDP, binary.BigEndian.Uint16(rest[2:])
	case protocol == unix.IPPROTO_ICMP && rest[0] == echoRequest4, protocol == unix.IPPROTO_ICMPV6 && rest[0] == echoRequest6:
		flow.Protocol = policy.ICMP
	}
	return from, flow, syn
}
