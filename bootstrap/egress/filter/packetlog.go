//go:build linux

package filter

import (
	"encoding/binary"
	"fmt"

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
		Group: channelNumber, Data: []byte(cause), QThreshold: 1,
	}}
}

// Packet is one that the filter refused, or the first of a flow that it passed.
type Packet struct {
	Cause Cause
	// Index is that of the link on which it came.
	Index int
	Flow  policy.Flow
}

// PacketLog receives the filter's reports. There can be one per gateway.
type PacketLog struct{ channel }

// OpenPacketLog listens in the current network namespace.
func OpenPacketLog() (*PacketLog, error) {
	c, err := openChannel(unix.NFNL_SUBSYS_ULOG, logConfigMessage, func(config *netlink.AttributeEncoder) {
		config.Bytes(logConfigCommand, []byte{logCommandBind})
		config.Bytes(logConfigMode, append(binary.BigEndian.AppendUint32(nil, headerBytes), logCopyPacket, 0))
	})
	if err != nil {
		return nil, fmt.Errorf("listen to the kernel's packet log: %w", err)
	}
	return &PacketLog{c}, nil
}

// Read waits for reports. After ErrOverflow it can be called again.
func (l *PacketLog) Read() ([]Packet, error) {
	packets, err := receive(l.channel, func(packet *Packet, attribute *netlink.AttributeDecoder) {
		switch attribute.Type() {
		case logInDevice:
			packet.Index = int(attribute.Uint32())
		case logPrefix:
			packet.Cause = Cause(attribute.String())
		case logPayload:
			_, packet.Flow, _ = readHeaders(attribute.Bytes())
		}
	})
	if err != nil {
		return nil, fmt.Errorf("read the kernel's packet log: %w", err)
	}
	return packets, nil
}
