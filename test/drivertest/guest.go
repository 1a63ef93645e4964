//go:build linux

package drivertest

import (
	"context"
	"crypto/rand"
	"encoding/hex"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/vishvananda/netlink"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/guest/wire"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/host/layout"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/host/netns"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/runtimes/machine"
)

const echoPort = "7000"

// A guest is a machine, with what a supervisor would hold for it.
type guest struct {
	machine.Machine
	config machine.Config
	client *wire.Client
	pid    int
	// greeting is how long the last setup or resume took.
	greeting time.Duration
	ended    chan struct{}
	// endErr may be read once ended is closed.
	endErr error

	mu       sync.Mutex
	evidence []machine.Event
}

// newGuest prepares a machine's directory and network.
func (r *rig) newGuest(t *testing.T) *guest {
	t.Helper()
	id := make([]byte, 6)
	_, _ = rand.Read(id)
	g := &guest{ended: make(chan struct{})}
	g.config = machine.Config{
		ID: hex.EncodeToString(id), Dir: tempDir(t), Runtime: r.runtime, ImageDir: r.imageDir,
		Limits:      machine.Limits{CPUs: 1, MemoryMiB: 250, DiskMiB: 64, PIDs: 64},
		Mounts:      []machine.Mount{{Source: r.mounted, Target: "/mounted"}},
		CgroupsPath: r.group.OCIPath(),
		Start: func(cmd *exec.Cmd) error {
			err := r.group.Start(cmd)
			if err == nil {
				g.pid = cmd.Process.Pid
			}
			return err
		},
		Evidence: func(event machine.Event) {
			g.mu.Lock()
			defer g.mu.Unlock()
			g.evidence = append(g.evidence, event)
		},
	}
	if r.runtime.Kind.Runtime().SharesKernel {
		var err error
		g.config.Workload, err = r.group.AddWorkload(1024)
		must(t, err)
	}
	g.connect(t, byte(r.guests.Add(1)))
	t.Cleanup(func() {
		g.stop()
		must(t, r.driver.Clean(g.config))
	})
	return g
}

// tempDir is on the disk of the agent's data, as a machine's or a snapshot's is.
func tempDir(t *testing.T) string {
	t.Helper()
	dir, err := os.MkdirTemp(layout.Data, "drivertest") //nolint:usetesting // the disk matters
	must(t, err)
	t.Cleanup(func() { must(t, os.RemoveAll(dir)) })
	return dir
}

// connect links a new namespace to another, where a server tells each client its address.
func (g *guest) connect(t *testing.T, number byte) {
	t.Helper()
	gateway, address := netip.AddrFrom4([4]byte{198, 51, 100, 4*number + 1}), netip.AddrFrom4([4]byte{198, 51, 100, 4*number + 2})
	mac := net.HardwareAddr{2, 0, 0, 0, 0, number}
	raise := func(address netip.Addr) error {
		link, err := netlink.LinkByName("eth0")
		if err != nil {
			return err
		}
		return errors.Join(netlink.AddrAdd(link, &netlink.Addr{IPNet: &net.IPNet{IP: address.AsSlice(), Mask: net.CIDRMask(30, 32)}}), netlink.LinkSetUp(link))
	}
	own, err := netns.New(func() error { return netlink.LinkSetUp(&netlink.Device{LinkAttrs: netlink.LinkAttrs{Index: 1}}) })
	must(t, err)
	var listener net.Listener
	peer, err := netns.New(func() (err error) {
		attrs := netlink.NewLinkAttrs()
		attrs.Name = "eth0"
		veth := netlink.NewVeth(attrs)
		veth.PeerName, veth.PeerHardwareAddr, veth.PeerNamespace = "eth0", mac, netlink.NsFd(own.Fd())
		if err := errors.Join(netlink.LinkAdd(veth), raise(gateway)); err != nil {
			return err
		}
		listener, err = net.Listen("tcp4", ":"+echoPort)
		return err
	})
	must(t, err)
	t.Cleanup(func() { _, _, _ = listener.Close(), peer.Close(), own.Close() })
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			host, _, _ := net.SplitHostPort(conn.RemoteAddr().String())
			fmt.Fprintln(conn, host)
			_ = conn.Close()
		}
	}()
	g.config.Netns = netns.Path(own)
	g.config.Link = &machine.Link{
		Interface: "eth0", MAC: mac.String(), MTU: 1500, Resolver: gateway,
		Addresses: []netip.Prefix{netip.PrefixFrom(address, 30)}, Gateways: []netip.Addr{gateway},
	}
	must(t, netns.Enter(g.config.Netns, func() error { return raise(address) }))
}

// adopt takes a machine that has just been started, and greets its init.
func (g *guest) adopt(ctx context.Context, m machine.Machine, suspended bool) error {
	g.Machine = m
	go func() {
		g.endErr = m.Wait()
		close(g.ended)
		_ = m.Stream().Close()
	}()
	err := g.greet(ctx, suspended)
	if err != nil {
		g.stop()
		return errors.Join(err, g.endErr)
	}
	return nil
}

func (g *guest) greet(ctx context.Context, suspended bool) (err error) {
	if g.client, err = wire.NewClient(g.Stream()); err != nil {
		return err
	}
	defer func(began time.Time) { g.greeting = time.Since(began) }(time.Now())
	link := g.config.Link
	if suspended {
		return g.client.Resume(ctx, wire.Resume{Hostname: g.config.ID, Resolver: link.Resolver.String(),
			Network: &wire.Network{MAC: link.MAC, MTU: link.MTU, Addresses: link.Addresses, Gateways: link.Gateways}})
	}
	_, err = g.client.Setup(ctx, wire.Setup{Hostname: g.config.ID, User: "root", Resolver: link.Resolver.String(), Pids: 64, Traits: new(g.Traits())})
	return err
}

// save leaves the machine frozen, even if it fails.
func (g *guest) save(t *testing.T, dir string, content machine.Content) error {
	t.Helper()
	if content == machine.Memory {
		must(t, g.client.Suspend(t.Context()))
	} else {
		must(t, g.client.Sync(t.Context()))
	}
	return g.Machine.(machine.Saver).Save(t.Context(), dir, content)
}

func (g *guest) thaw(t *testing.T, content machine.Content) {
	t.Helper()
	must(t, g.Machine.(machine.Saver).Thaw(t.Context()))
	if content == machine.Memory {
		must(t, g.greet(t.Context(), true))
	}
}

func (g *guest) stop() {
	if g.Machine != nil {
		g.Kill()
		<-g.ended
	}
}

// run returns a script's output, with single spaces between its words.
func (g *guest) run(t *testing.T, script string) string {
	t.Helper()
	var stdout, stderr strings.Builder
	exit, err := g.client.Run(t.Context(), wire.Command{Args: []string{"sh", "-ec", script}}, wire.Stdio{Stdout: &stdout, Stderr: &stderr})
	if err != nil || exit.Code != 0 {
		t.Errorf("%s: exit status %d, %v: %s", script, exit.Code, err, stderr.String())
	}
	return strings.Join(strings.Fields(stdout.String()), " ")
}

func (g *guest) assertPrints(t *testing.T, script, want string) {
	t.Helper()
	if got := g.run(t, script); got != want {
		t.Errorf("%s\n got: %s\nwant: %s", script, got, want)
	}
}

// assertOwnIdentity checks the hostname, and the address that a server sees.
func (g *guest) assertOwnIdentity(t *testing.T) {
	t.Helper()
	link := g.config.Link
	g.assertPrints(t, fmt.Sprintf("hostname; nc %s %s </dev/null", link.Gateways[0], echoPort),
		g.config.ID+" "+link.Addresses[0].Addr().String())
}

// opened lists the files in the machine's evidence. It must have stopped.
func (g *guest) opened() []string {
	var paths []string
	for _, event := range g.evidence {
		if event.Kind == machine.EventOpen && filepath.Dir(event.Path) == "/own" {
			paths = append(paths, event.Path)
		}
	}
	return slices.Compact(paths)
}
