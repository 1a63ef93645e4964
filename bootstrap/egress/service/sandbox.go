//go:build linux

package service

import (
	"errors"
	"maps"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/egress/filter"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/egress/gateway"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/policy"
)

// sandbox is what the service keeps for one attachment.
type sandbox struct {
	gateway.Attachment
	narrowing atomic.Pointer[policy.Narrowing]
	grants    grants

	lookupRate, dialRate            *rateCap
	connections, lookups, greetings share
	allowed, refused                logBudget
	// overflowsSeen is Service.overflows at the sandbox's last Account.
	overflowsSeen atomic.Uint64

	mu       sync.Mutex
	sessions map[*session]struct{}
	openings map[[2]netip.AddrPort]*opening // by source and destination
}

// fileIn names the sandbox's file in a directory.
func (box *sandbox) fileIn(dir string) string { return filepath.Join(dir, strconv.Itoa(box.Index)) }

// logBudget limits the rate of one kind of event, and counts those that it drops.
type logBudget struct {
	limiter *rateCap
	dropped atomic.Uint64
	// kernelSeen is how much of the filter's own count has been reported.
	kernelSeen uint64
}

func (s *Service) remember(attachment gateway.Attachment) *sandbox {
	s.mu.Lock()
	defer s.mu.Unlock()
	box, ok := s.sandboxes[attachment.Index]
	if !ok {
		box = &sandbox{
			Attachment: attachment, sessions: map[*session]struct{}{}, openings: map[[2]netip.AddrPort]*opening{},
			lookupRate: newRateCap(filter.LookupRate, filter.LookupBurst), dialRate: newRateCap(filter.ConnectionRate, filter.ConnectionBurst),
			connections: share{of: &s.resources.connections}, lookups: share{of: &s.resources.lookups}, greetings: share{of: &s.resources.greetings},
		}
		box.narrowing.Store(loadNarrowing(box.fileIn(s.config.NarrowingDir)))
		box.overflowsSeen.Store(s.overflows.Load())
		box.allowed.limiter = newRateCap(filter.LogRate, filter.LogBurst)
		box.refused.limiter = newRateCap(filter.LogRate, filter.LogBurst)
		s.sandboxes[attachment.Index] = box
	}
	return box
}

// sandboxAt finds the sender of a packet, or nil. The filter has checked that
// the address belongs to the link. The attachment is read afresh each time, so an
// address that has passed to a new sandbox brings nothing of the old one along.
func (s *Service) sandboxAt(remote net.Addr) *sandbox {
	addr, ok := remote.(interface{ AddrPort() netip.AddrPort })
	if !ok {
		return nil
	}
	slot, ok := s.addresses.Slot(addr.AddrPort().Addr())
	if !ok {
		return nil
	}
	return s.sandboxIn(slot)
}

func (s *Service) sandboxIn(slot int) *sandbox {
	attachment, err := s.config.Gateway.AttachmentAt(slot)
	if err != nil {
		return nil
	}
	return s.remember(attachment)
}

// sandboxOn finds the owner of a link, even shortly after it has gone, or nil.
func (s *Service) sandboxOn(index int) *sandbox {
	s.mu.Lock()
	box := s.sandboxes[index]
	s.mu.Unlock()
	if box == nil {
		box = s.sandboxIn(s.addresses.SlotOf(index))
	}
	if box == nil || box.Index != index {
		return nil
	}
	return box
}

func (s *Service) allSandboxes() []*sandbox {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Collect(maps.Values(s.sandboxes))
}

func (s *Service) allSessions() []*session {
	var all []*session
	for _, box := range s.allSandboxes() {
		all = append(all, box.openSessions()...)
	}
	return all
}

// adoptSandboxes takes over the grants and rules that an earlier run saved, and
// deletes those of sandboxes that have gone.
func (s *Service) adoptSandboxes() error {
	attachments, err := s.config.Gateway.Attachments()
	if err != nil {
		return err
	}
	for _, attachment := range attachments {
		box := s.remember(attachment)
		box.grants.restore(box.fileIn(s.config.GrantDir))
		// The earlier run may have died between saving the rules and marking the link.
		if err := box.SetNarrowed(s.links, box.narrowing.Load() != nil); err != nil && !errors.Is(err, unix.ENODEV) {
			return err
		}
	}
	for _, dir := range []string{s.config.GrantDir, s.config.NarrowingDir} {
		files, _ := os.ReadDir(dir)
		for _, file := range files {
			if index, _ := strconv.Atoi(file.Name()); s.sandboxOn(index) == nil {
				_ = os.Remove(filepath.Join(dir, file.Name()))
			}
		}
	}
	return nil
}

// enter registers a connection, unless the sandbox has too many. The filter
// counts them too, but not those that the sandbox's end has given up on.
func (box *sandbox) enter(c *session) bool {
	if !box.connections.Take(1) {
		return false
	}
	box.mu.Lock()
	defer box.mu.Unlock()
	box.sessions[c] = struct{}{}
	return true
}

func (box *sandbox) leave(c *session) {
	box.connections.Give(1)
	box.mu.Lock()
	defer box.mu.Unlock()
	delete(box.sessions, c)
}

func (box *sandbox) openSessions() []*session {
	box.mu.Lock()
	defer box.mu.Unlock()
	return slices.Collect(maps.Keys(box.sessions))
}
