//go:build linux

package gateway

import (
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"strconv"
	"strings"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/host/netns"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/host/store"
)

// firstIndex leaves the low interface indexes for the kernel to hand out.
const firstIndex = 1000

// ErrNoLink means that every link of the subnet is in use.
var ErrNoLink = errors.New("the sandboxes' subnet is full")

// Attachment is one sandbox's link to the gateway.
type Attachment struct {
	Format int `json:"format"`
	// ID names the sandbox in the log: letters, digits, '_', '.' and '-'.
	ID string `json:"id"`
	// Policy is a policy's name. The sandbox follows later changes to the policy.
	Policy string `json:"policy"`
	// Netns is the path of a namespace with no other way out. The path may have
	// gone since the namespace was attached.
	Netns string `json:"netns"`
	Slot  int    `json:"slot"`
	// Index is the link's interface index in the gateway. It is never used
	// twice, so nothing keyed by it passes to a later sandbox.
	Index int `json:"index"`
	// ClusterDNS is set for a pod.
	ClusterDNS *ClusterDNS `json:"cluster_dns,omitempty"`
}

// MAC is the hardware address of the sandbox's end.
func (a Attachment) MAC() net.HardwareAddr {
	return net.HardwareAddr{0x02, 0x5f, byte(a.Index >> 24), byte(a.Index >> 16), byte(a.Index >> 8), byte(a.Index)}
}

// SetNarrowed sets or clears NarrowedBit, through a handle on the gateway's namespace.
func (a Attachment) SetNarrowed(gateway *netlink.Handle, narrowed bool) error {
	group := Group(a.Policy)
	if narrowed {
		group |= NarrowedBit
	}
	return gateway.LinkSetGroup(a.link(), int(group))
}

func (a Attachment) link() netlink.Link {
	return &netlink.Device{LinkAttrs: netlink.LinkAttrs{Index: a.Index}}
}

// SlotOf returns the slot of the link with an interface index.
func (p AddressPlan) SlotOf(index int) int { return 1 + (index-firstIndex)%p.Links() }

// AttachmentAt returns the attachment that holds a slot, or fs.ErrNotExist.
func (g Gateway) AttachmentAt(slot int) (Attachment, error) {
	var attachment Attachment
	err := store.ReadJSON(g.path("slots", strconv.Itoa(slot)), &attachment)
	return attachment, err
}

// Has says whether the gateway has an attachment with that ID.
func (g Gateway) Has(id string) bool {
	_, err := os.Lstat(g.path("ids", id))
	return err == nil
}

// Find returns the attachment with an ID, or fs.ErrNotExist.
func (g Gateway) Find(id string) (Attachment, error) {
	var attachment Attachment
	err := store.ReadJSON(g.path("ids", id), &attachment)
	return attachment, err
}

// Attachments lists every attachment, in order of ID.
func (g Gateway) Attachments() ([]Attachment, error) {
	entries, err := os.ReadDir(g.path("ids"))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	var attachments []Attachment
	for _, entry := range entries {
		var attachment Attachment
		if err := store.ReadJSON(g.path("ids", entry.Name()), &attachment); err == nil {
			attachments = append(attachments, attachment)
		} else if !errors.Is(err, fs.ErrNotExist) {
			return nil, err
		}
	}
	return attachments, nil
}

// Attach links a namespace to the gateway, and returns the attachment with its
// slot and index. The ID must be usable as a file name.
func (g Gateway) Attach(want Attachment) (Attachment, error) {
	id, path := want.ID, want.Netns
	if !netns.Exists(path) {
		return Attachment{}, fmt.Errorf("%s is not a network namespace", path)
	}
	if err := netns.Enter(path, checkIsolated); err != nil {
		return Attachment{}, err
	}
	ns, err := os.Open(path)
	if err != nil {
		return Attachment{}, err
	}
	defer ns.Close()
	unlock, err := g.Lock()
	if err != nil {
		return Attachment{}, err
	}
	addresses, err := g.AddressPlan()
	attachment := Attachment{Format: format, ID: id, Policy: want.Policy, Netns: path, ClusterDNS: want.ClusterDNS}
	if err == nil {
		err = netns.Enter(g.Netns(), func() error { return g.create(addresses, &attachment, ns) })
	}
	unlock()
	if err == nil {
		err = netns.Enter(path, func() error { return configureInner(InterfaceName, addresses, attachment.Slot) })
	}
	if err != nil && attachment.Index != 0 {
		err = errors.Join(err, g.Detach(id))
	}
	return attachment, err
}

// create runs in the gateway, under the lock. The files come before the link,
// so that no link exists which Detach cannot find.
func (g Gateway) create(addresses AddressPlan, attachment *Attachment, peer *os.File) error {
	if !g.reclaim(g.path("ids", attachment.ID)) {
		return fmt.Errorf("%s is attached already: detach it first", attachment.ID)
	}
	// The count may be missing, and then starts at 0. Slots are taken in turn,
	// so that late replies to one sandbox do not find another at its address.
	data, _ := os.ReadFile(g.path("count"))
	count, _ := strconv.Atoi(strings.TrimSpace(string(data)))
	usable := addresses.Links()
	for tried := 0; !g.reclaim(g.path("slots", strconv.Itoa(addresses.SlotOf(firstIndex+count)))); tried++ {
		if tried == usable {
			return fmt.Errorf("%w: all %d links of %s are in use; give the pool a larger network.subnet", ErrNoLink, usable, addresses.Subnet)
		}
		count++
	}
	if err := writeJSON(g.path("count"), count+1); err != nil {
		return err
	}
	attachment.Slot, attachment.Index = addresses.SlotOf(firstIndex+count), firstIndex+count
	slotFile := g.path("slots", strconv.Itoa(attachment.Slot))
	if err := writeJSON(slotFile, attachment); err != nil {
		return err
	}
	if err := os.Link(slotFile, g.path("ids", attachment.ID)); err != nil {
		return err
	}
	attrs := netlink.NewLinkAttrs()
	attrs.Name, attrs.Index, attrs.Group, attrs.MTU = "sb"+strconv.Itoa(attachment.Index), attachment.Index, Group(attachment.Policy), MTU
	attrs.NumTxQueues, attrs.NumRxQueues = 1, 1
	veth := netlink.NewVeth(attrs)
	veth.PeerName, veth.PeerHardwareAddr, veth.PeerNamespace = InterfaceName, attachment.MAC(), netlink.NsFd(peer.Fd())
	if err := netlink.LinkAdd(veth); err != nil {
		return fmt.Errorf("create a veth pair: %w", err)
	}
	return Raise(veth, addresses.Outer(attachment.Slot))
}

// reclaim reports whether an attachment's file is free to use, first forgetting an
// attachment whose link vanished with its namespace.
func (g Gateway) reclaim(path string) bool {
	var attachment Attachment
	if err := store.ReadJSON(path, &attachment); err != nil {
		return errors.Is(err, fs.ErrNotExist)
	}
	_, err := netlink.LinkByIndex(attachment.Index)
	return errors.As(err, &netlink.LinkNotFoundError{}) && g.forget(attachment) == nil
}

// forget removes an attachment's files, unless a later attachment has taken them over.
func (g Gateway) forget(attachment Attachment) error {
	for _, path := range []string{g.path("ids", attachment.ID), g.path("slots", strconv.Itoa(attachment.Slot))} {
		var current Attachment
		if store.ReadJSON(path, &current) != nil || current.Index != attachment.Index {
			continue
		}
		if err := os.Remove(path); err != nil {
			return err
		}
	}
	return nil
}

// Detach deletes an attachment's link. It is not an error if there is none.
func (g Gateway) Detach(id string) error {
	attachment, err := g.Find(id)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	// Deleting a link waits for an RCU grace period in the kernel, so it is done outside the lock.
	if netns.Exists(g.Netns()) {
		err := netns.Enter(g.Netns(), func() error { return netlink.LinkDel(attachment.link()) })
		if err != nil && !errors.Is(err, unix.ENODEV) {
			return fmt.Errorf("delete the link of %s: %w", id, err)
		}
	}
	unlock, err := g.Lock()
	if err != nil {
		return err
	}
	defer unlock()
	return g.forget(attachment)
}
