//go:build linux

package guest

import (
	"errors"
	"fmt"
	"net"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/guest/system"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/guest/wire"
)

// suspend freezes the workload until resume. In a restored microVM it therefore
// never runs with the old entropy or addresses, and cannot reach the host's
// listener before the init does.
func (s *server) suspend(box *sandbox) error {
	s.suspended.Store(true)
	err := box.limits.freeze(true)
	box.sync()
	return err
}

// sync has work to do only where the guest's kernel caches a disk of its own.
func (s *sandbox) sync() {
	if s.traits.OwnKernel {
		unix.Sync()
	}
}

func (s *server) resume(box *sandbox, resume wire.Resume) error {
	if box.traits.OwnKernel {
		if err := resumeKernel(resume); err != nil {
			return err
		}
	}
	if err := box.rename(resume.Hostname, resume.Resolver); err != nil {
		return err
	}
	s.suspended.Store(false)
	return box.limits.freeze(false)
}

func resumeKernel(resume wire.Resume) error {
	if err := unix.ClockSettime(unix.CLOCK_REALTIME, new(unix.NsecToTimespec(resume.Time.UnixNano()))); err != nil {
		return fmt.Errorf("set the clock: %w", err)
	}
	if err := system.AddEntropy(resume.Entropy); err != nil || resume.Network == nil {
		return err
	}
	network := resume.Network
	mac, err := net.ParseMAC(network.MAC)
	if err != nil {
		return err
	}
	return system.ReplaceNetwork(mac, system.Options{MTU: uint32(network.MTU), Addresses: network.Addresses, Gateways: network.Gateways})
}

// rename leaves the files alone if nothing changes: the workload may have edited them.
func (s *sandbox) rename(hostname, resolver string) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if hostname == s.hostname && resolver == s.resolver {
		return nil
	}
	// A full disk must not keep a sandbox from resuming, to have room made in it.
	if err := s.setNames(hostname, strings.Fields(resolver)); err != nil && !errors.Is(err, unix.ENOSPC) {
		return err
	}
	s.hostname, s.resolver = hostname, resolver
	return nil
}
