//go:build linux

package service

import (
	"context"
	"errors"
	"log/slog"
	"os"
	"slices"
	"time"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/egress/gateway"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/egress/uplink"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/policy"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/spec"
)

const (
	cleanUpInterval = 2 * time.Second
	// repairPause bounds the work on a host whose network changes all the time.
	repairPause = 200 * time.Millisecond
	// repairInterval retries a repair that failed.
	repairInterval = 15 * time.Second
)

// reload reads the catalog, and returns once nothing that it denies is open.
func (s *Service) reload() error {
	s.upkeep.Lock()
	defer s.upkeep.Unlock()
	specs, err := s.config.Catalog.All()
	if err != nil {
		return err
	}
	before, policies := *s.policies.Load(), map[string]*livePolicy{}
	for name, text := range specs {
		hash := spec.Hash(text)
		if p := before[name]; p != nil && p.hash == hash {
			policies[name] = p
		} else if compiled, err := compile(text, hash); err == nil {
			policies[name] = compiled
		} else {
			slog.Error("a policy refuses everything, because it cannot be read", "policy", name, "error", err)
		}
	}
	password, _ := os.ReadFile(s.config.PasswordFile) // without one, the proxy's refusal is in the log
	s.proxyPassword.Store(new(string(password)))
	s.policies.Store(&policies)
	for _, box := range s.allSandboxes() {
		s.cutDenied(box)
	}
	return errors.Join(s.updateHostAddresses(), s.reviseNarrowings(), s.reviseGrants(), s.sweepFlows())
}

// cutDenied ends the sessions that a sandbox's rules no longer allow.
func (s *Service) cutDenied(box *sandbox) {
	for _, c := range box.openSessions() {
		if verdict := c.mayGoOn(); !verdict.Allowed {
			c.cut()
			verdict.Reason = "cut by a change of policy: " + verdict.Reason
			s.recordFlow(box, c.currentFlow(), verdict)
		}
	}
}

// updateHostAddresses finds out the host's own addresses, and tells the filter.
func (s *Service) updateHostAddresses() error {
	host, err := uplink.HostAddresses()
	if err != nil {
		return err
	}
	if !slices.Equal(host, s.site.Load().Host) {
		s.site.Store(&policy.Site{Host: host, Sandboxes: s.addresses.Subnets()})
	}
	s.kernel.Lock()
	defer s.kernel.Unlock()
	return s.filter.SetHost(host)
}

func (s *Service) repairUplink() error {
	s.upkeep.Lock()
	defer s.upkeep.Unlock()
	if err := s.updateHostAddresses(); err != nil {
		return err
	}
	return s.config.Uplink.Ensure(s.addresses, s.site.Load().Host)
}

// maintainUplink repairs the host's side after each change to it. Only root can
// make the link itself, so when that is lost the service ends, to be started again.
func (s *Service) maintainUplink(ctx context.Context) error {
	changes, err := uplink.Watch(ctx)
	if err != nil {
		return err
	}
	for lost := false; ; {
		if err := s.repairUplink(); err != nil {
			slog.Error("cannot repair the uplink", "error", err)
		}
		// A new link takes a moment to get its carrier, so it counts as lost only at the second check.
		wasLost, wait := lost, repairInterval
		if lost = !gateway.Connected(s.addresses) && uplink.CheckSubnets(s.addresses) == nil; lost && wasLost {
			return errors.New("the link between the host and the gateway is down")
		} else if lost {
			wait = 0
			time.Sleep(time.Second)
		}
		time.Sleep(repairPause)
		select {
		case <-ctx.Done():
			return nil
		case <-changes:
		case <-time.After(wait):
		}
	}
}

// cleanUpPeriodically reports dropped events and forgets sandboxes that have gone.
func (s *Service) cleanUpPeriodically(ctx context.Context) error {
	ticker := time.NewTicker(cleanUpInterval)
	defer ticker.Stop()
	for {
		select {
		case <-ctx.Done():
			return nil
		case <-ticker.C:
		}
		if boxes := s.allSandboxes(); len(boxes) > 0 {
			s.reportDropped(boxes)
			if err := s.forgetDetached(boxes); err != nil {
				slog.Error("cannot clean up after a sandbox", "error", err)
			}
		}
		// On a full disk the counters stay in memory until the next try.
		_ = s.events.Flush()
	}
}

func (s *Service) forgetDetached(boxes []*sandbox) (err error) {
	detached := false
	for _, box := range boxes {
		attachment, readErr := s.config.Gateway.AttachmentAt(box.Slot)
		if attachment.Index == box.Index || readErr != nil && !os.IsNotExist(readErr) {
			continue
		}
		detached = true
		s.mu.Lock()
		delete(s.sandboxes, box.Index)
		s.mu.Unlock()
		for _, c := range box.openSessions() {
			c.cut()
		}
		s.kernel.Lock()
		err = errors.Join(err, s.filter.ChangeGrants(nil, box.kernelGrants(box.grants.addresses())), s.filter.ChangeNarrowing(box.Index, box.narrowing.Load().Spans(), nil))
		s.kernel.Unlock()
		err = errors.Join(err, os.RemoveAll(box.fileIn(s.config.GrantDir)), os.RemoveAll(box.fileIn(s.config.NarrowingDir)))
	}
	if detached {
		s.upkeep.Lock()
		defer s.upkeep.Unlock()
		err = errors.Join(err, s.sweepFlows())
	}
	return err
}
