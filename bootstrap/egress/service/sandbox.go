//go:build linux

package service

import (
	"maps"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"

	"golang.org/x/time/rate"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/egress/filter"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/egress/gateway"
)

// sandbox is what the service keeps for one attachment.
type sandbox struct {
	gateway.Attachment
	lookups, redials *rate.Limiter
	allowed, refused logBudget
	grants           grants

	mu       sync.Mutex
	sessions map[*session]struct{}
}

// logBudget rations one kind of event, and counts what it turns away.
type logBudget struct {
	limiter *rate.Limiter
	dropped atomic.Uint64
	// kernelSeen is how much of the filter's own count has been reported.
	kernelSeen uint64
}

func (s *Service) remember(attachment gateway.Attachment) *sandbox {
	s.mu.Lock()
	defer s.mu.Unlock()
	box, ok := s.sandboxes[attachment.Index]
	if !ok {
		box = &sandbox{Attachment: attachment, lookups: rate.NewLimiter(filter.LookupRate, filter.LookupBurst), sessions: map[*session]struct{}{}}
		box.redials = rate.NewLimiter(filter.ConnectionRate, filter.ConnectionBurst)
		box.allowed.limiter = rate.NewLimiter(filter.LogRate, filter.LogBurst)
		box.refused.limiter = rate.NewLimiter(filter.LogRate, filter.LogBurst)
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

// adoptSandboxes takes over from an earlier run, whose answers clients may have cached.
func (s *Service) adoptSandboxes() error {
	attachments, err := s.config.Gateway.Attachments()
	if err != nil {
		return err
	}
	for _, attachment := range attachments {
		box := s.remember(attachment)
		box.grants.restore(s.grantFile(box))
	}
	// Those that still matter are written again by the first reload.
	files, err := filepath.Glob(filepath.Join(s.config.GrantDir, "*"))
	for _, file := range files {
		_ = os.Remove(file)
	}
	return err
}

// enter registers a connection, unless the sandbox has too many. The filter
// counts them too, but not those that the sandbox's end has given up on.
func (box *sandbox) enter(c *session) bool {
	box.mu.Lock()
	defer box.mu.Unlock()
	if len(box.sessions) >= filter.MaxConnections {
		return false
	}
	box.sessions[c] = struct{}{}
	return true
}

func (box *sandbox) leave(c *session) {
	box.mu.Lock()
	defer box.mu.Unlock()
	delete(box.sessions, c)
}

func (box *sandbox) openSessions() []*session {
	box.mu.Lock()
	defer box.mu.Unlock()
	return slices.Collect(maps.Keys(box.sessions))
}
