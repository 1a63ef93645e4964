//go:build linux

package filter

import (
	"encoding/binary"
	"errors"
	"fmt"
	"net/netip"

	"github.com/google/nftables/expr"
	"github.com/mdlayher/netlink"
	"golang.org/x/sys/unix"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/egress/nft"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/policy"
)

// Cause says why the filter reported a packet.
type Cause string

// The causes.
const (
	Passed  Cause = "passed"
	Refused Cause = "refused"
	Capped  Cause = "capped"
	Forged  Cause = "forged"
)

const (
	logGroup  = 1
	logLength = 128
)

// From linux/netfilter/nfnetlink_log.h.
const (
	logConfigMessage = 1
	logConfigCommand = 1
	logConfigMode    = 2
	logCommandBind   = 1
	logCopyPacket    = 2

	logInDevice = 4
	logPayload  = 9
	logPrefix   = 10
)

func logAs(cause Cause) nft.Rule {
	return nft.Rule{&expr.Log{
		Key:   1<<unix.NFTA_LOG_GROUP | 1<<unix.NFTA_LOG_PREFIX | 1<<unix.NFTA_LOG_QTHRESHOLD,
		Group: logGroup, Data: []byte(cause), QThreshold: 1,
	}}
}

// Packet is one that the filter refused, or the first of a flow that it passed.
type Packet struct {
	Cause Cause
	// Index is that of the link on which it came.
	Index int
	Flow  policy.Flow
}

// ErrOverflow means that packets were reported faster than they were read.
var ErrOverflow = errors.New("the kernel's log queue overflowed")

// PacketLog receives the filter's reports. There can be one per gateway.
type PacketLog struct{ socket *netlink.Conn }

// OpenPacketLog listens in the current network namespace.
func OpenPacketLog() (*PacketLog, error) {
	socket, err := netlink.Dial(unix.NETLINK_NETFILTER, nil)
	if err != nil {
		return nil, err
	}
	config := netlink.NewAttributeEncoder()
	config.Bytes(logConfigCommand, []byte{logCommandBind})
	config.Bytes(logConfigMode, append(binary.BigEndian.AppendUint32(nil, logLength), logCopyPacket, 0))
	attributes, err := config.Encode()
	if err == nil {
		err = socket.SetReadBuffer(4 << 20)
	}
	if err == nil {
		// Sandboxes may be sending already, so the next message need not be an
		// acknowledgement. A refusal comes out of Read.
		_, err = socket.Send(netlink.Message{
			Header: netlink.Header{Type: unix.NFNL_SUBSYS_ULOG<<8 | logConfigMessage, Flags: netlink.Request},
			Data:   append([]byte{unix.AF_UNSPEC, unix.NFNETLINK_V0, 0, logGroup}, attributes...),
		})
	}
	if err != nil {
		_ = socket.Close()
		return nil, fmt.Errorf("listen to the kernel's packet log: %w", err)
	}
	return &PacketLog{socket}, nil
}

// Close ends Read.
func (l *PacketLog) Close() error { return l.socket.Close() }

// Read waits for reports.
func (l *PacketLog) Read() ([]Packet, error) {
	messages, err := l.socket.Receive()
	if errors.Is(err, unix.ENOBUFS) {
		return nil, ErrOverflow
	} else if err != nil {
		return nil, fmt.Errorf("read the kernel's packet log: %w", err)
	}
	var packets []Packet
	for _, message := range messages {
		if len(message.Data) < 4 {
			continue
		}
		decoder, err := netlink.NewAttributeDecoder(message.Data[4:])
		if err != nil {
			return nil, err
		}
		decoder.ByteOrder = binary.BigEndian
		var packet Packet
		for decoder.Next() {
			switch decoder.Type() {
			case logInDevice:
				packet.Index = int(decoder.Uint32())
			case logPrefix:
				packet.Cause = Cause(decoder.String())
			case logPayload:
				packet.Flow = destination(decoder.Bytes())
			}
		}
		packets = append(packets, packet)
	}
	return packets, nil
}

// destination reads as much as it can from the start of an IP packet. It
// serves only the log: the verdict has been given.
func destination(packet []byte) policy.Flow {
	flow := policy.Flow{Protocol: policy.Other}
	var protocol byte
	var rest []byte
	switch {
	case len(packet) >= 20 && packet[0]>>4 == 4:
		flow.Addr = netip.AddrFrom4([4]byte(packet[16:]))
		protocol, rest = packet[9], packet[min(len(packet), 4*int(packet[0]&0xf)):]
	case len(packet) >= 40 && packet[0]>>4 == 6:
		flow.Addr = netip.AddrFrom16([16]byte(packet[24:]))
		protocol, rest = packet[6], packet[40:]
		for len(rest) >= 2 && (protocol == unix.IPPROTO_HOPOPTS || protocol == unix.IPPROTO_ROUTING || protocol == unix.IPPROTO_DSTOPTS) {
			protocol, rest = rest[0], rest[min(len(rest), 8+8*int(rest[1])):]
		}
	}
	switch {
	case len(rest) < 4:
	case protocol == unix.IPPROTO_TCP:
		flow.Protocol, flow.Port = policy.TCP, binary.BigEndian.Uint16(rest[2:])
	case protocol == unix.IPPROTO_UDP:
		flow.Protocol, flow.Port = policy.UDP, binary.BigEndian.Uint16(rest[2:])
	case protocol == unix.IPPROTO_ICMP && rest[0] == 8, protocol == unix.IPPROTO_ICMPV6 && rest[0] == 128:
		flow.Protocol = policy.ICMP
	}
	return flow
}
