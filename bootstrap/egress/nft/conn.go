//go:build linux

// Package nft is a thin layer over google/nftables. It lets a rule be written
// on one line, much as nft(8) would print it, and reads back whatever the
// kernel holds, including other programs' rules that the library cannot decode.
package nft

import (
	"errors"
	"fmt"
	"slices"

	"github.com/google/nftables"
	"github.com/mdlayher/netlink"
	"golang.org/x/sys/unix"
)

// bufferSize fits the largest transaction, which is one message, and its replies.
const bufferSize = 64 << 20

// Conn talks to the namespace in which it was opened. It is for one goroutine at a time.
type Conn struct {
	*nftables.Conn
	socket *netlink.Conn
	err    error
}

// Open connects to the current network namespace.
func Open() (*Conn, error) {
	c := &Conn{}
	var err error
	c.Conn, err = nftables.New(nftables.AsLasting(), nftables.WithSockOptions(func(socket *netlink.Conn) error {
		c.socket = socket
		return errors.Join(socket.SetReadBuffer(bufferSize), socket.SetWriteBuffer(bufferSize))
	}))
	if err != nil {
		return nil, fmt.Errorf("connect to nftables: %w", err)
	}
	return c, nil
}

// Close drops whatever was not committed.
func (c *Conn) Close() { _ = c.CloseLasting() }

// Commit applies everything queued as one transaction.
func (c *Conn) Commit() error {
	if c.err != nil {
		return c.err
	}
	if err := c.Flush(); err != nil {
		// After one message fails, most of those behind it do too: keep the first.
		var joined interface{ Unwrap() []error }
		for errors.As(err, &joined) {
			err = joined.Unwrap()[0]
		}
		return fmt.Errorf("change nftables: %w", err)
	}
	return nil
}

// Chain queues a regular chain with its rules.
func (c *Conn) Chain(table *nftables.Table, name string, rules ...Rule) {
	c.Append(c.AddChain(&nftables.Chain{Table: table, Name: name}), rules...)
}

// Append queues rules for the end of a chain.
func (c *Conn) Append(chain *nftables.Chain, rules ...Rule) {
	for _, rule := range rules {
		c.AddRule(&nftables.Rule{Table: chain.Table, Chain: chain, Exprs: rule})
	}
}

// Set queues a set with its elements.
func (c *Conn) Set(set *nftables.Set, elements ...nftables.SetElement) {
	c.err = errors.Join(c.err, c.AddSet(set, nil))
	c.Add(set, elements...)
}

// perMessage keeps a list of elements within a netlink attribute's 64 KiB.
const perMessage = 256

// Add queues elements.
func (c *Conn) Add(set *nftables.Set, elements ...nftables.SetElement) {
	for chunk := range slices.Chunk(elements, perMessage) {
		c.err = errors.Join(c.err, c.SetAddElements(set, chunk))
	}
}

// Delete queues the removal of elements, each of which must exist.
func (c *Conn) Delete(set *nftables.Set, elements ...nftables.SetElement) {
	for chunk := range slices.Chunk(elements, perMessage) {
		c.err = errors.Join(c.err, c.SetDeleteElements(set, chunk))
	}
}

// Object is a table, chain, rule, set or element as the kernel describes it.
type Object struct {
	Family nftables.TableFamily
	// Attributes are keyed by the NFTA_ constants of the object's kind.
	Attributes map[uint16][]byte
}

// Text returns a string attribute.
func (o Object) Text(attribute uint16) string { return unix.ByteSliceToString(o.Attributes[attribute]) }

// Nested decodes an attribute that holds others.
func (o Object) Nested(attribute uint16) Object {
	nested := Object{o.Family, map[uint16][]byte{}}
	for _, a := range attributes(o.Attributes[attribute]) {
		nested.Attributes[a.Type&^unix.NLA_F_NESTED] = a.Data
	}
	return nested
}

func attributes(data []byte) []netlink.Attribute {
	list, _ := netlink.UnmarshalAttributes(data) // the kernel's are well formed
	return list
}

// List dumps objects by an NFT_MSG_GET request. The names narrow it: first a
// table, then a chain (of rules) or a set (of elements).
func (c *Conn) List(request int, family nftables.TableFamily, names ...string) ([]Object, error) {
	encoder := netlink.NewAttributeEncoder()
	for i, name := range names {
		encoder.String(uint16(i+1), name)
	}
	filter, err := encoder.Encode()
	if err != nil {
		return nil, err
	}
	replies, err := c.socket.Execute(netlink.Message{
		Header: netlink.Header{Type: netlink.HeaderType(unix.NFNL_SUBSYS_NFTABLES<<8 | request), Flags: netlink.Request | netlink.Dump},
		Data:   append([]byte{byte(family), unix.NFNETLINK_V0, 0, 0}, filter...),
	})
	if err != nil {
		return nil, fmt.Errorf("read nftables: %w", err)
	}
	var objects []Object
	for _, reply := range replies {
		if len(reply.Data) < 4 {
			continue
		}
		whole := Object{nftables.TableFamily(reply.Data[0]), map[uint16][]byte{0: reply.Data[4:]}}.Nested(0)
		if request != unix.NFT_MSG_GETSETELEM {
			objects = append(objects, whole)
			continue
		}
		for _, element := range attributes(whole.Attributes[unix.NFTA_SET_ELEM_LIST_ELEMENTS]) {
			objects = append(objects, Object{whole.Family, map[uint16][]byte{0: element.Data}}.Nested(0))
		}
	}
	return objects, nil
}
