//go:build linux

package filter

import (
	"encoding/binary"
	"errors"

	"github.com/mdlayher/netlink"
	"golang.org/x/sys/unix"
)

// headerBytes is how much of a packet the kernel copies to us.
const headerBytes = 128

// ErrOverflow means that the kernel had packets for us faster than we read them.
var ErrOverflow = errors.New("the kernel's queue of packets overflowed")

// channel is a netlink socket on which the kernel's log or its queue sends packets.
type channel struct {
	socket    *netlink.Conn
	subsystem uint16
}

// channelNumber is both our log group and our queue.
const channelNumber = 1

func openChannel(subsystem, configMessage uint16, configure func(*netlink.AttributeEncoder)) (channel, error) {
	socket, err := netlink.Dial(unix.NETLINK_NETFILTER, nil)
	if err != nil {
		return channel{}, err
	}
	c := channel{socket, subsystem}
	// Sandboxes may be sending already, so the next message need not be an
	// acknowledgement. A refusal comes out of receive.
	if err := errors.Join(socket.SetReadBuffer(4<<20), c.send(configMessage, configure)); err != nil {
		_ = socket.Close()
		return channel{}, err
	}
	return c, nil
}

// Close ends Read.
func (c channel) Close() error { return c.socket.Close() }

func (c channel) send(message uint16, fill func(*netlink.AttributeEncoder)) error {
	encoder := netlink.NewAttributeEncoder()
	encoder.ByteOrder = binary.BigEndian
	fill(encoder)
	attributes, err := encoder.Encode()
	if err == nil {
		_, err = c.socket.Send(netlink.Message{
			Header: netlink.Header{Type: netlink.HeaderType(c.subsystem<<8 | message), Flags: netlink.Request},
			Data:   append([]byte{unix.AF_UNSPEC, unix.NFNETLINK_V0, 0, channelNumber}, attributes...),
		})
	}
	return err
}

// receive waits for messages, and has read fill in a T from the attributes of each.
func receive[T any](c channel, read func(*T, *netlink.AttributeDecoder)) ([]T, error) {
	const netfilterHeader = 4
	messages, err := c.socket.Receive()
	if errors.Is(err, unix.ENOBUFS) {
		return nil, ErrOverflow
	}
	var all []T
	for _, message := range messages {
		if len(message.Data) < netfilterHeader {
			continue
		}
		decoder, err := netlink.NewAttributeDecoder(message.Data[netfilterHeader:])
		if err != nil {
			return nil, err
		}
		decoder.ByteOrder = binary.BigEndian
		var value T
		for decoder.Next() {
			read(&value, decoder)
		}
		all = append(all, value)
	}
	return all, err
}
