//go:build linux

package firecracker

import (
	"fmt"
	"os"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/runtimes/machine"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/spec"
)

const tapName = "tap0"

// addTap moves the calling thread to the network namespace and splices a tap
// device to the link there. Frames cross unchanged, so to the egress gateway
// the guest is the link's other end, exactly as gVisor is.
func addTap(netns string, link *machine.Link, uid int) error {
	namespace, err := os.Open(netns)
	if err != nil {
		return err
	}
	defer namespace.Close()
	if err := unix.Setns(int(namespace.Fd()), unix.CLONE_NEWNET); err != nil {
		return fmt.Errorf("enter the network namespace: %w", err)
	}
	if err := spliceTap(link, uid); err != nil {
		return spec.Fail("connect the microVM to its network", err,
			"The host's kernel needs /dev/net/tun and the modules tun, sch_ingress, cls_u32 and act_mirred.")
	}
	return nil
}

func spliceTap(link *machine.Link, uid int) error {
	veth, err := netlink.LinkByName(link.Interface)
	if err != nil {
		return fmt.Errorf("find %s: %w", link.Interface, err)
	}
	tap := &netlink.Tuntap{
		LinkAttrs: netlink.LinkAttrs{Name: tapName},
		Mode:      netlink.TUNTAP_MODE_TAP,
		Flags:     netlink.TUNTAP_NO_PI | netlink.TUNTAP_VNET_HDR,
		Owner:     uint32(uid),
		Group:     uint32(uid),
	}
	if err := netlink.LinkAdd(tap); err != nil {
		return fmt.Errorf("create a tap device: %w", err)
	}
	if err := redirect(veth, tap); err != nil {
		return err
	}
	if err := redirect(tap, veth); err != nil {
		return err
	}
	if err := netlink.LinkSetMTU(tap, link.MTU); err != nil {
		return fmt.Errorf("set the tap device's MTU: %w", err)
	}
	return netlink.LinkSetUp(tap)
}

// redirect sends every frame that arrives on one device out of another.
func redirect(from, to netlink.Link) error {
	index, ingress := from.Attrs().Index, netlink.MakeHandle(0xffff, 0)
	err := netlink.QdiscAdd(&netlink.Ingress{
		QdiscAttrs: netlink.QdiscAttrs{LinkIndex: index, Parent: netlink.HANDLE_INGRESS, Handle: ingress},
	})
	if err == nil {
		err = netlink.FilterAdd(&netlink.U32{
			FilterAttrs: netlink.FilterAttrs{LinkIndex: index, Parent: ingress, Protocol: unix.ETH_P_ALL},
			Actions:     []netlink.Action{netlink.NewMirredAction(to.Attrs().Index)},
		})
	}
	if err != nil {
		return fmt.Errorf("redirect frames from %s: %w", from.Attrs().Name, err)
	}
	return nil
}
