//go:build linux

package service

import (
	"encoding/binary"
	"errors"
	"fmt"
	"net/netip"
	"slices"

	"github.com/ti-mo/conntrack"
	"golang.org/x/sys/unix"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/egress/gateway"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/policy"
)

// flows reaches the connections that the gateway's kernel carries by itself.
type flows struct {
	table *conntrack.Conn
	raw   map[int]int // a raw socket for each address family
}

func openFlows(addresses gateway.AddressPlan) (*flows, error) {
	table, err := conntrack.Dial(nil)
	if err != nil {
		return nil, fmt.Errorf("connect to conntrack: %w", err)
	}
	f := &flows{table: table, raw: map[int]int{}}
	for _, subnet := range addresses.Subnets() {
		family := gateway.Family(subnet)
		if f.raw[family], err = unix.Socket(family, unix.SOCK_RAW|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, unix.IPPROTO_RAW); err != nil {
			return nil, fmt.Errorf("open a raw socket: %w", err)
		}
	}
	return f, nil
}

// sweepFlows ends the flows of sandboxes that have gone, and those that their
// policy now denies. The filter already stops what the sandbox sends on them;
// this stops the replies, and tells a sandbox that is only waiting.
func (s *Service) sweepFlows() error {
	all, err := s.flows.table.Dump(nil)
	if err != nil {
		return fmt.Errorf("list connections: %w", err)
	}
	owners := map[int]*sandbox{}
	for _, entry := range all {
		ip, proto := entry.TupleOrig.IP, entry.TupleOrig.Proto
		slot, ok := s.addresses.Slot(ip.SourceAddress)
		if !ok {
			continue
		}
		if _, known := owners[slot]; !known {
			owners[slot] = s.sandboxIn(slot)
		}
		flow := policy.Flow{Addr: ip.DestinationAddress, Port: proto.DestinationPort}
		switch proto.Protocol {
		case unix.IPPROTO_UDP:
			flow.Protocol = policy.UDP
		case unix.IPPROTO_ICMP, unix.IPPROTO_ICMPV6:
			flow.Protocol, flow.Port = policy.ICMP, 0
		}
		_, toService := s.addresses.Slot(entry.TupleReply.IP.SourceAddress)
		switch box := owners[slot]; {
		case box != nil && (toService || s.decide(box, flow).Allowed):
		case box != nil && proto.Protocol == unix.IPPROTO_TCP:
			s.flows.provokeReset(netip.AddrPortFrom(flow.Addr, flow.Port), netip.AddrPortFrom(ip.SourceAddress, proto.SourcePort))
		default:
			if failure := s.flows.table.Delete(entry); !errors.Is(failure, unix.ENOENT) {
				err = errors.Join(err, failure)
			}
		}
	}
	return err
}

// provokeReset sends the sandbox an empty segment, as if from its server and out of
// sequence. TCP must acknowledge that, and the filter answers the
// acknowledgement with a reset that has the right sequence number.
func (f *flows) provokeReset(from, to netip.AddrPort) {
	const headerWords, ackFlag, hopLimit = 5, 0x10, 64
	segment := make([]byte, 4*headerWords)
	binary.BigEndian.PutUint16(segment, from.Port())
	binary.BigEndian.PutUint16(segment[2:], to.Port())
	segment[12], segment[13] = headerWords<<4, ackFlag
	addresses := slices.Concat(from.Addr().AsSlice(), to.Addr().AsSlice())
	binary.BigEndian.PutUint16(segment[16:], checksum(slices.Concat(addresses, []byte{0, unix.IPPROTO_TCP, 0, byte(len(segment))}, segment)))
	// If it cannot be sent, the sandbox finds out when it next sends.
	if to.Addr().Is4() {
		// The kernel fills in the length and checksum.
		header := []byte{0x45, 0, 0, 0, 0, 0, 0, 0, hopLimit, unix.IPPROTO_TCP, 0, 0}
		_ = unix.Sendto(f.raw[unix.AF_INET], slices.Concat(header, addresses, segment), 0, &unix.SockaddrInet4{Addr: to.Addr().As4()})
		return
	}
	header := []byte{0x60, 0, 0, 0, 0, byte(len(segment)), unix.IPPROTO_TCP, hopLimit}
	_ = unix.Sendto(f.raw[unix.AF_INET6], slices.Concat(header, addresses, segment), 0, &unix.SockaddrInet6{Addr: to.Addr().As16()})
}

// checksum is that of RFC 1071, for an even number of bytes.
func checksum(data []byte) uint16 {
	var sum uint32
	for pair := range slices.Chunk(data, 2) {
		sum += uint32(binary.BigEndian.Uint16(pair))
	}
	for sum>>16 != 0 {
		sum = sum&0xffff + sum>>16
	}
	return ^uint16(sum)
}
