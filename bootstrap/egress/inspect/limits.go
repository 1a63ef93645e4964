//go:build linux

package inspect

import (
	"strings"
	"sync"
	"time"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/policy"
)

const (
	greetingTimeout        = 30 * time.Second
	serverHandshakeTimeout = time.Minute
	continueTimeout        = time.Second
	// idleTimeout is longer than that of clients' pools, so that clients close first.
	idleTimeout = 10 * time.Minute

	maxRequestHeader  = 32 << 10
	maxResponseHeader = 64 << 10
	maxStreams        = 100
	maxFrame          = 64 << 10
	maxIdleServers    = 8
	maxLogged         = 1024
	// http2Window is how far a sender may get ahead of its receiver.
	http2Window = 512 << 10
)

// What the proxy may have to hold for a connection or a request, in bytes.
const (
	connectionCost      = 256 << 10
	requestCost         = 192 << 10
	http2ConnectionCost = http2Window + 256<<10
	http2RequestCost    = requestCost + http2Window
)

const (
	// Budget bounds the sum of those costs.
	Budget = 384 << 20
	// One sandbox may have sandboxBudget. Once contendedAbove is in use it may have
	// only contendedShare, which leaves the rest for sandboxes that hold little.
	sandboxBudget  = 96 << 20
	contendedAbove = 192 << 20
	contendedShare = 2 << 20
)

var overBudget = policy.Verdict{Inspect: true, Rule: "limit", Reason: "too many inspected connections and requests are open"}

// budget shares the proxy's memory among sandboxes.
type budget struct {
	mu    sync.Mutex
	total int
	held  map[string]int
}

func (b *budget) take(sandbox string, cost int) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	share := sandboxBudget
	if b.total+cost > contendedAbove {
		share = contendedShare
	}
	if b.total+cost > Budget || b.held[sandbox]+cost > share {
		return false
	}
	if b.held == nil {
		b.held = map[string]int{}
	}
	b.total += cost
	b.held[sandbox] += cost
	return true
}

func (b *budget) release(sandbox string, cost int) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.total -= cost
	if b.held[sandbox] -= cost; b.held[sandbox] == 0 {
		delete(b.held, sandbox)
	}
}

// reserve takes from the sandbox's budget, or logs the refusal.
func (s *session) reserve(cost int) bool {
	ok := s.proxy.budget.take(s.Sandbox, cost)
	if !ok {
		s.log(policy.Request{}, overBudget)
	}
	return ok
}

// elided ends a text that was too long for the log. A path that ends in it is
// ambiguous, so no rule is suggested for a part of a path.
const elided = "/..."

// printable fits untrusted text for the log.
func printable(text string, limit int) string {
	if len(text) > limit {
		text = text[:limit] + elided
	}
	return strings.Map(func(r rune) rune {
		if r < ' ' || r > '~' {
			return '?'
		}
		return r
	}, text)
}
