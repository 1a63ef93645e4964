//go:build linux

package filter

import (
	"encoding/binary"
	"errors"
	"fmt"
	"log/slog"
	"net/netip"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"
	"github.com/google/nftables/xt"
	"github.com/mdlayher/netlink"
	"golang.org/x/sys/unix"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/egress/nft"
)

// The first packet of a connection to the proxy is held in a kernel queue while
// the service connects to the real server. So the sandbox's connect succeeds,
// fails or waits as it would on the host. If the service is down, or the kernel
// has no queue, the packet goes on at once.
const holdChain = "hold"

// An Outcome is the mark with which a held packet goes on.
type Outcome uint32

// The outcomes. Each has the bit Connected, which sends a packet to the proxy's port.
const (
	Connected          Outcome = 2
	ConnectionRefused          = Connected | 1<<2
	HostUnreachable            = Connected | 2<<2
	NetworkUnreachable         = Connected | 3<<2
)

// From linux/netfilter/nfnetlink_queue.h.
const (
	queueVerdictMessage = 1
	queueConfigMessage  = 2

	queueConfigCommand   = 1
	queueConfigParams    = 2
	queueConfigMaxLength = 3
	queueCommandBind     = 1
	queueCopyPacket      = 2

	queuePacketHeader  = 1
	queueVerdictHeader = 2
	queueMark          = 3
	queueInDevice      = 5
	queuePayload       = 10

	verdictDrop   = 0
	verdictAccept = 1
)

// addQueue puts the queue at the end of the chain. Kernels have it as an
// expression of nftables, as a target of iptables, or both.
func (f *Filter) addQueue() {
	// The queue's number, the count of queues, the flag "bypass", and padding.
	var info xt.Unknown
	for _, field := range []uint16{channelNumber, 1, 1, 0} {
		info = binary.NativeEndian.AppendUint16(info, field)
	}
	var err error
	for _, queue := range []expr.Any{&expr.Queue{Num: channelNumber, Flag: expr.QueueFlagBypass}, &expr.Target{Name: "NFQUEUE", Rev: 3, Info: &info}} {
		f.conn.Append(&nftables.Chain{Table: table, Name: holdChain}, nft.Rule{queue})
		if err = f.conn.Commit(); err == nil {
			return
		}
	}
	slog.Warn("the kernel has no netfilter queue, so a connection by name to a closed port will be reset instead of refused", "error", err)
}

// refuseHeld gives the sandbox the error that the service got from the real server.
func refuseHeld() []nft.Rule {
	marked := func(outcome Outcome) nft.Rule { return nft.Mark.Is(nft.Native(uint32(outcome))) }
	unreachable := func(code uint8) nft.Rule {
		return nft.Rule{&expr.Reject{Type: unix.NFT_REJECT_ICMPX_UNREACH, Code: code}}
	}
	return []nft.Rule{
		nft.All(marked(ConnectionRefused), nft.Reset),
		nft.All(marked(HostUnreachable), unreachable(unix.NFT_REJECT_ICMPX_HOST_UNREACH)),
		nft.All(marked(NetworkUnreachable), unreachable(unix.NFT_REJECT_ICMPX_NO_ROUTE)),
	}
}

// Held is a packet that waits for Release or Drop.
type Held struct {
	id uint32
	// Index is that of the link on which it came.
	Index    int
	From, To netip.AddrPort
	// Opens is false for a stray packet of a connection that has been forgotten.
	Opens bool
}

// Queue receives held packets. There can be one per gateway.
type Queue struct{ channel }

// OpenQueue listens in the current network namespace.
func OpenQueue() (*Queue, error) {
	c, err := openChannel(unix.NFNL_SUBSYS_QUEUE, queueConfigMessage, func(config *netlink.AttributeEncoder) {
		config.Bytes(queueConfigCommand, []byte{queueCommandBind, 0, 0, 0})
		config.Bytes(queueConfigParams, append(binary.BigEndian.AppendUint32(nil, headerBytes), queueCopyPacket))
		config.Uint32(queueConfigMaxLength, 1<<20) // the service bounds how many it leaves waiting
	})
	if err != nil {
		return nil, fmt.Errorf("listen to the kernel's packet queue: %w", err)
	}
	return &Queue{c}, nil
}

// Read waits for held packets.
func (q *Queue) Read() ([]Held, error) {
	held, err := receive(q.channel, func(held *Held, attribute *netlink.AttributeDecoder) {
		switch attribute.Type() {
		case queuePacketHeader:
			held.id = binary.BigEndian.Uint32(attribute.Bytes())
		case queueInDevice:
			held.Index = int(attribute.Uint32())
		case queuePayload:
			from, flow, syn := readHeaders(attribute.Bytes())
			held.From, held.To, held.Opens = from, netip.AddrPortFrom(flow.Addr, flow.Port), syn
		}
	})
	// The sandbox retransmits a packet that was lost to an overflow. ENOENT answers
	// a verdict on a packet whose link has gone, and EINVAL means no queue at all.
	if errors.Is(err, ErrOverflow) || errors.Is(err, unix.ENOENT) || errors.Is(err, unix.EINVAL) {
		return nil, nil
	} else if err != nil {
		return nil, fmt.Errorf("read the kernel's packet queue: %w", err)
	}
	return held, nil
}

// Release lets a packet go on.
func (q *Queue) Release(held Held, outcome Outcome) { q.decide(held, verdictAccept, outcome) }

// Drop discards a packet.
func (q *Queue) Drop(held Held) { q.decide(held, verdictDrop, 0) }

func (q *Queue) decide(held Held, verdict uint32, outcome Outcome) {
	// It fails only once the queue is closed, which drops every held packet.
	_ = q.send(queueVerdictMessage, func(message *netlink.AttributeEncoder) {
		message.Bytes(queueVerdictHeader, binary.BigEndian.AppendUint32(binary.BigEndian.AppendUint32(nil, verdict), held.id))
		message.Uint32(queueMark, uint32(outcome))
	})
}
