//go:build linux

package system

import (
	"encoding/binary"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"syscall"

	"golang.org/x/sys/unix"
)

// loopbackIndex is the same in every network namespace.
const loopbackIndex = 1

func configureNetwork(options Options) error {
	kernel, err := openRouteSocket()
	if err != nil {
		return err
	}
	defer unix.Close(int(kernel))
	if err := kernel.linkUp(loopbackIndex, 0); err != nil {
		return fmt.Errorf("bring up the loopback interface: %w", err)
	}
	if len(options.Addresses) == 0 {
		return nil
	}

	device, err := net.InterfaceByName("eth0")
	if err != nil {
		return fmt.Errorf("find eth0 (the kernel needs CONFIG_VIRTIO_NET): %w", err)
	}
	index := uint32(device.Index)
	if err := kernel.linkUp(index, options.MTU); err != nil {
		return fmt.Errorf("bring up eth0: %w", err)
	}
	// The kernel may have set these itself from ip=, or be built without IPv6.
	harmless := func(err error) bool {
		return err == nil || errors.Is(err, unix.EEXIST) || errors.Is(err, unix.EOPNOTSUPP)
	}
	for _, address := range options.Addresses {
		if err := kernel.addAddress(index, address); !harmless(err) {
			return fmt.Errorf("add the address %s: %w", address, err)
		}
	}
	for _, gateway := range options.Gateways {
		if err := kernel.addDefaultRoute(index, gateway); !harmless(err) {
			return fmt.Errorf("add a route through %s: %w", gateway, err)
		}
	}
	return nil
}

// ReplaceNetwork gives eth0 of a restored guest a new MAC, and the MTU, addresses
// and gateways of options.
func ReplaceNetwork(mac net.HardwareAddr, options Options) error {
	kernel, err := openRouteSocket()
	if err != nil {
		return err
	}
	defer unix.Close(int(kernel))
	device, err := net.InterfaceByName("eth0")
	if err != nil {
		return fmt.Errorf("find eth0: %w", err)
	}
	// A link that goes down loses its routes, neighbours and IPv6 addresses.
	down := unix.IfInfomsg{Index: int32(device.Index), Change: unix.IFF_UP}
	if err := kernel.request(unix.RTM_SETLINK, down, nil); err != nil {
		return fmt.Errorf("take down eth0: %w", err)
	}
	if err := kernel.request(unix.RTM_SETLINK, down, map[uint16][]byte{unix.IFLA_ADDRESS: mac}); err != nil {
		return fmt.Errorf("set the MAC address of eth0: %w", err)
	}
	// A request that names no address removes the first.
	for err == nil {
		err = kernel.request(unix.RTM_DELADDR, unix.IfAddrmsg{Family: unix.AF_INET, Index: uint32(device.Index)}, nil)
	}
	if !errors.Is(err, unix.EADDRNOTAVAIL) {
		return fmt.Errorf("remove the old addresses of eth0: %w", err)
	}
	return configureNetwork(options)
}

func openRouteSocket() (routeSocket, error) {
	fd, err := unix.Socket(unix.AF_NETLINK, unix.SOCK_RAW|unix.SOCK_CLOEXEC, unix.NETLINK_ROUTE)
	if err != nil {
		return 0, fmt.Errorf("open netlink: %w", err)
	}
	return routeSocket(fd), nil
}

// routeSocket speaks the few rtnetlink requests that the init needs. A
// netlink library would add its size to every image and its start-up to every
// sandbox.
type routeSocket int

func (s routeSocket) linkUp(index, mtu uint32) error {
	attributes := map[uint16][]byte{}
	if mtu != 0 {
		attributes[unix.IFLA_MTU] = binary.NativeEndian.AppendUint32(nil, mtu)
	}
	return s.request(unix.RTM_SETLINK, unix.IfInfomsg{Index: int32(index), Flags: unix.IFF_UP, Change: unix.IFF_UP}, attributes)
}

func (s routeSocket) addAddress(index uint32, address netip.Prefix) error {
	// Duplicate address detection would keep IPv6 unusable for a second.
	message := unix.IfAddrmsg{Family: family(address.Addr()), Prefixlen: uint8(address.Bits()), Flags: unix.IFA_F_NODAD, Index: index}
	return s.request(unix.RTM_NEWADDR, message, map[uint16][]byte{unix.IFA_LOCAL: address.Addr().AsSlice()})
}

func (s routeSocket) addDefaultRoute(index uint32, gateway netip.Addr) error {
	message := unix.RtMsg{
		Family: family(gateway), Table: unix.RT_TABLE_MAIN, Protocol: unix.RTPROT_BOOT,
		Type: unix.RTN_UNICAST, Flags: unix.RTNH_F_ONLINK,
	}
	return s.request(unix.RTM_NEWROUTE, message, map[uint16][]byte{
		unix.RTA_GATEWAY: gateway.AsSlice(),
		unix.RTA_OIF:     binary.NativeEndian.AppendUint32(nil, index),
	})
}

func family(address netip.Addr) uint8 {
	if address.Is4() {
		return unix.AF_INET
	}
	return unix.AF_INET6
}

func (s routeSocket) request(kind uint16, message any, attributes map[uint16][]byte) error {
	order := binary.NativeEndian
	body, err := binary.Append(nil, order, message)
	if err != nil {
		return err
	}
	for key, value := range attributes {
		body = order.AppendUint16(order.AppendUint16(body, uint16(unix.SizeofRtAttr+len(value))), key)
		body = append(append(body, value...), make([]byte, -len(value)&3)...) // padded to four bytes
	}
	flags := uint16(unix.NLM_F_REQUEST | unix.NLM_F_ACK)
	if kind != unix.RTM_DELADDR { // to a deletion, these bits mean something else
		flags |= unix.NLM_F_CREATE | unix.NLM_F_EXCL
	}
	header, err := binary.Append(nil, order, unix.NlMsghdr{Len: uint32(unix.SizeofNlMsghdr + len(body)), Type: kind, Flags: flags})
	if err != nil {
		return err
	}
	if _, err := unix.Write(int(s), append(header, body...)); err != nil {
		return err
	}
	var ack [unix.SizeofNlMsghdr + 4]byte
	if _, err := unix.Read(int(s), ack[:]); err != nil {
		return err
	}
	if code := int32(order.Uint32(ack[unix.SizeofNlMsghdr:])); code != 0 {
		return syscall.Errno(-code)
	}
	return nil
}
