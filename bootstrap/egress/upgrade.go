//go:build linux

package egress

import (
	"context"
	"errors"
	"net"
	"os"
	"slices"
	"time"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/egress/filter"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/egress/service"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/host/netns"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/host/store"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/spec"
)

// A service hands most connections to its successor. These bound the wait for
// the others to end, before an upgrade cuts them.
const (
	applyGrace = 15 * time.Second
	// selfGrace applies when the service finds the new agent by itself.
	selfGrace       = time.Minute
	upgradeInterval = 10 * time.Second
)

// AgentChanged implements subject.Upgrader. It replaces the filter and the
// service with this agent's.
func (Subject) AgentChanged(ctx context.Context, records []spec.Record) error {
	if status, err := ask(ctx, service.Report, reportTimeout); err == nil && !status.Outdated && len(unit().Differences()) == 0 {
		return nil
	}
	// Files that an earlier release wrote have no spare file for a full disk. Saving them again adds one.
	for _, record := range records {
		if stored, err := policies().Get(record.Name); err == nil {
			_ = errors.Join(policies().Save(record.Name, stored), store.Save(record))
		}
	}
	return enforce(ctx)
}

// awaitQuiet reports whether the service is outdated. If it is, it first waits
// for a moment at which a restart would cut nothing.
func awaitQuiet(ctx context.Context) (outdated bool) {
	for deadline := time.Now().Add(applyGrace); ; time.Sleep(100 * time.Millisecond) {
		status, err := ask(ctx, service.Report, reportTimeout)
		if err != nil || !status.Outdated {
			return false
		}
		if busy := status.Busy || status.IsFirstRelease() && proxyHasClients(); !busy || time.Now().After(deadline) {
			return true
		}
	}
}

// proxyHasClients asks the kernel for connections to the proxy's port. It is true if the query fails.
func proxyHasClients() (found bool) {
	err := netns.Enter(theGateway().Netns(), func() error {
		for _, family := range []uint8{unix.AF_INET, unix.AF_INET6} {
			sockets, err := netlink.SocketDiagTCP(family)
			if err != nil {
				return err
			}
			found = found || slices.ContainsFunc(sockets, func(s *netlink.Socket) bool {
				return s.ID.SourcePort == filter.ProxyPort && s.State != netlink.TCP_LISTEN && s.INode != 0
			})
		}
		return nil
	})
	return found || err != nil
}

// awaitUpgrade returns when the service should end, so that systemd starts the
// new agent. It serves an upgrade whose apply was interrupted.
func awaitUpgrade(ctx context.Context, outdated, busy func() bool) {
	for waited := time.Duration(0); ; {
		select {
		case <-ctx.Done():
			return
		case <-time.After(upgradeInterval):
		}
		if !outdated() {
			waited = 0
		} else if waited += upgradeInterval; waited > selfGrace || !busy() {
			return
		}
	}
}

// handoverName is the socket's name among those that systemd keeps for the unit.
const handoverName = "connections"

// keepInSystemd has systemd pass a socket to the unit's next process.
// go-systemd's SdNotify cannot send descriptors.
func keepInSystemd(socket int) error {
	conn, err := net.ListenUnixgram("unixgram", &net.UnixAddr{})
	if err != nil {
		return err
	}
	defer conn.Close()
	_, _, err = conn.WriteMsgUnix([]byte("FDSTORE=1\nFDNAME="+handoverName), unix.UnixRights(socket), &net.UnixAddr{Net: "unixgram", Name: os.Getenv("NOTIFY_SOCKET")})
	return err
}
