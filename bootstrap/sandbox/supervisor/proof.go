//go:build linux

package supervisor

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"runtime"

	"github.com/vishvananda/netlink"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/egress/gateway"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/host/netns"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/image"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/image/source"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/payload/initbin"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/runtimes/machine"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/spec"
)

// A runtime is proved before the host has any image or policy. This file makes
// the least of each that a real sandbox needs.

func writeInitOnlyImage(ctx context.Context, dir string) error {
	program, err := initbin.For(runtime.GOARCH)
	if err != nil {
		return err
	}
	if err := os.Mkdir(dir, 0o755); err != nil {
		return err
	}
	built, err := image.Build(ctx, &source.Image{}, image.Options{
		Ext4:  filepath.Join(dir, spec.ImageExt4),
		EROFS: filepath.Join(dir, spec.ImageEROFS),
		Init:  program,
	})
	if err != nil {
		return err
	}
	config, err := json.Marshal(built.Config)
	if err := errors.Join(err, machine.WriteInitVersion(dir)); err != nil {
		return err
	}
	return os.WriteFile(filepath.Join(dir, spec.ImageConfigFile), config, 0o644)
}

// connectToOwnListener links the namespace to a second one that holds a
// listener and nothing else. Neither is connected to the host.
func (n *network) connectToOwnListener() error {
	const name = gateway.InterfaceName
	near, far := netip.MustParsePrefix("192.0.2.2/30"), netip.MustParsePrefix("192.0.2.1/30")
	mac := net.HardwareAddr{0x02, 0, 0, 0, 0, 2}
	peer, err := newNamespace()
	if err != nil {
		return err
	}
	defer peer.Close() // the listener keeps the namespace
	err = netns.Enter(netns.Path(peer), func() error {
		attrs := netlink.NewLinkAttrs()
		attrs.Name = name
		veth := netlink.NewVeth(attrs)
		veth.PeerName, veth.PeerHardwareAddr, veth.PeerNamespace = name, mac, netlink.NsFd(n.namespace.Fd())
		if err := netlink.LinkAdd(veth); err != nil {
			return fmt.Errorf("create a veth pair: %w", err)
		}
		if err := raise(name, far); err != nil {
			return err
		}
		listener, err := net.ListenTCP("tcp4", net.TCPAddrFromAddrPort(netip.AddrPortFrom(far.Addr(), 0)))
		if err != nil {
			return err
		}
		n.probe = []string{listener.Addr().String()}
		go func() {
			for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
				_ = conn.Close()
			}
		}()
		return nil
	})
	if err != nil {
		return err
	}
	n.link = &machine.Link{
		Interface: name, MAC: mac.String(), MTU: gateway.MTU,
		Addresses: []netip.Prefix{near}, Gateways: []netip.Addr{far.Addr()}, Resolver: far.Addr(),
	}
	return netns.Enter(n.path(), func() error { return raise(name, near) })
}

func raise(name string, address netip.Prefix) error {
	link, err := netlink.LinkByName(name)
	if err != nil {
		return fmt.Errorf("find %s: %w", name, err)
	}
	addr, err := netlink.ParseAddr(address.String())
	if err == nil {
		err = netlink.AddrAdd(link, addr)
	}
	if err == nil {
		err = netlink.LinkSetUp(link)
	}
	if err != nil {
		return fmt.Errorf("configure %s: %w", name, err)
	}
	return nil
}
