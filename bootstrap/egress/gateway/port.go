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

// Port is one sandbox's link to the gateway.
type Port struct {
	Format int    `json:"format"`
	ID     string `json:"id"`
	Policy string `json:"policy"`
	// Netns is the path that was plugged in. It may since have gone.
	Netns string `json:"netns"`
	Slot  int    `json:"slot"`
	// Index is the link's interface index in the gateway. It is never used
	// twice, so nothing keyed by it passes to a later sandbox.
	Index int `json:"index"`
}

// MAC is the hardware address of the sandbox's end.
func (p Port) MAC() net.HardwareAddr {
	return net.HardwareAddr{0x02, 0x5f, byte(p.Index >> 24), byte(p.Index >> 16), byte(p.Index >> 8), byte(p.Index)}
}

func (p Port) link() netlink.Link {
	return &netlink.Device{LinkAttrs: netlink.LinkAttrs{Index: p.Index}}
}

// SlotOf returns the slot of the link with an interface index.
func (p Plan) SlotOf(index int) int { return 1 + (index-firstIndex)%(p.slots()-1) }

// PortAt returns the port that holds a slot, or fs.ErrNotExist.
func (g Gateway) PortAt(slot int) (Port, error) {
	var port Port
	err := store.ReadJSON(g.path("slots", strconv.Itoa(slot)), &port)
	return port, err
}

// Has says whether the gateway has a port with that ID.
func (g Gateway) Has(id string) bool {
	_, err := os.Lstat(g.path("ids", id))
	return err == nil
}

// Ports lists every port, in order of ID.
func (g Gateway) Ports() ([]Port, error) {
	entries, err := os.ReadDir(g.path("ids"))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	var ports []Port
	for _, entry := range entries {
		var port Port
		if err := store.ReadJSON(g.path("ids", entry.Name()), &port); err == nil {
			ports = append(ports, port)
		} else if !errors.Is(err, fs.ErrNotExist) {
			return nil, err
		}
	}
	return ports, nil
}

// Plug links the namespace at path to the gateway, under the named policy.
// The id must be usable as a file name.
func (g Gateway) Plug(id, policy, path string) (Port, error) {
	if !netns.Exists(path) {
		return Port{}, fmt.Errorf("%s is not a network namespace", path)
	}
	if err := netns.Enter(path, checkIsolated); err != nil {
		return Port{}, err
	}
	ns, err := os.Open(path)
	if err != nil {
		return Port{}, err
	}
	defer ns.Close()
	unlock, err := g.Lock()
	if err != nil {
		return Port{}, err
	}
	plan, err := g.Plan()
	port := Port{Format: format, ID: id, Policy: policy, Netns: path}
	if err == nil {
		err = netns.Enter(g.Netns(), func() error { return g.create(plan, &port, ns) })
	}
	unlock()
	if err == nil {
		err = netns.Enter(path, func() error { return configureInner(InterfaceName, plan, port.Slot) })
	}
	if err != nil && port.Index != 0 {
		err = errors.Join(err, g.Unplug(id))
	}
	return port, err
}

// create runs in the gateway, under the lock. The files come before the link,
// so that no link exists which Unplug cannot find.
func (g Gateway) create(plan Plan, port *Port, peer *os.File) error {
	if !g.reclaim(g.path("ids", port.ID)) {
		return fmt.Errorf("%s is attached already: detach it first", port.ID)
	}
	// The count may be missing, and then starts at 0. Slots are taken in turn,
	// so that late replies to one sandbox do not find another at its address.
	data, _ := os.ReadFile(g.path("count"))
	count, _ := strconv.Atoi(strings.TrimSpace(string(data)))
	usable := plan.slots() - 1
	for tried := 0; !g.reclaim(g.path("slots", strconv.Itoa(plan.SlotOf(firstIndex+count)))); tried++ {
		if tried == usable {
			return fmt.Errorf("all %d links of %s are in use: give the pool a larger network.subnet", usable, plan.Subnet)
		}
		count++
	}
	if err := writeJSON(g.path("count"), count+1); err != nil {
		return err
	}
	port.Slot, port.Index = plan.SlotOf(firstIndex+count), firstIndex+count
	slotFile := g.path("slots", strconv.Itoa(port.Slot))
	if err := writeJSON(slotFile, port); err != nil {
		return err
	}
	if err := os.Link(slotFile, g.path("ids", port.ID)); err != nil {
		return err
	}
	attrs := netlink.NewLinkAttrs()
	attrs.Name, attrs.Index, attrs.Group, attrs.MTU = "sb"+strconv.Itoa(port.Index), port.Index, Group(port.Policy), MTU
	attrs.NumTxQueues, attrs.NumRxQueues = 1, 1
	veth := netlink.NewVeth(attrs)
	veth.PeerName, veth.PeerHardwareAddr, veth.PeerNamespace = InterfaceName, port.MAC(), netlink.NsFd(peer.Fd())
	if err := netlink.LinkAdd(veth); err != nil {
		return fmt.Errorf("create a veth pair: %w", err)
	}
	return raise(veth, plan.Outer(port.Slot))
}

// reclaim reports whether a port's file is free to use, first forgetting a
// port whose link vanished with its namespace.
func (g Gateway) reclaim(path string) bool {
	var port Port
	if err := store.ReadJSON(path, &port); err != nil {
		return errors.Is(err, fs.ErrNotExist)
	}
	_, err := netlink.LinkByIndex(port.Index)
	return errors.As(err, &netlink.LinkNotFoundError{}) && g.forget(port) == nil
}

// forget removes a port's files, unless a later port has taken them over.
func (g Gateway) forget(port Port) error {
	for _, path := range []string{g.path("ids", port.ID), g.path("slots", strconv.Itoa(port.Slot))} {
		var current Port
		if store.ReadJSON(path, &current) != nil || current.Index != port.Index {
			continue
		}
		if err := os.Remove(path); err != nil {
			return err
		}
	}
	return nil
}

// Unplug deletes a port's link. It is not an error if there is none.
func (g Gateway) Unplug(id string) error {
	var port Port
	if err := store.ReadJSON(g.path("ids", id), &port); errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	// Deleting a link waits for the kernel's grace period: too long to hold the lock.
	if netns.Exists(g.Netns()) {
		err := netns.Enter(g.Netns(), func() error { return netlink.LinkDel(port.link()) })
		if err != nil && !errors.Is(err, unix.ENODEV) {
			return fmt.Errorf("delete the link of %s: %w", id, err)
		}
	}
	unlock, err := g.Lock()
	if err != nil {
		return err
	}
	defer unlock()
	return g.forget(port)
}
