//go:build linux

package service

import (
	"context"
	"sync"
	"time"

	"golang.org/x/sys/unix"
	"golang.org/x/time/rate"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/egress/filter"
)

// A resource is something of the service's that sandboxes can use up. Each
// sandbox has a reserve that no other can touch. Beyond that it draws on a
// stock that all share, up to its own limit.
type resource struct {
	reserve, limit int

	mu    sync.Mutex
	stock int
}

// resources bound the service's memory.
type resources struct {
	// A connection costs about 32 KiB, and so does a lookup that waits for a DNS server.
	connections, lookups resource
	// greetings counts the bytes of TLS hellos and HTTP headers that are still arriving.
	greetings resource
}

// newResources keeps the shared stocks to about a tenth of the host's memory.
func newResources() *resources {
	var host unix.Sysinfo_t
	_ = unix.Sysinfo(&host) // on failure, the floor below applies
	memory := max(int(host.Totalram)*int(host.Unit), 1<<30)
	return &resources{
		connections: resource{reserve: 32, limit: filter.MaxConnections, stock: memory / (512 << 10)},
		lookups:     resource{reserve: 16, limit: filter.LookupBurst, stock: memory / (2 << 20)},
		greetings:   resource{reserve: 256 << 10, limit: 8 << 20, stock: memory / 64},
	}
}

// A share is one sandbox's use of a resource.
type share struct {
	of   *resource
	used int
}

// Take reports whether the sandbox may have n more.
func (s *share) Take(n int) bool {
	s.of.mu.Lock()
	defer s.of.mu.Unlock()
	fromStock := s.beyondReserve(s.used+n) - s.beyondReserve(s.used)
	if s.used+n > s.of.limit || fromStock > s.of.stock {
		return false
	}
	s.used, s.of.stock = s.used+n, s.of.stock-fromStock
	return true
}

// Give undoes Take.
func (s *share) Give(n int) {
	s.of.mu.Lock()
	defer s.of.mu.Unlock()
	s.of.stock += s.beyondReserve(s.used) - s.beyondReserve(s.used-n)
	s.used -= n
}

func (s *share) beyondReserve(used int) int { return max(0, used-s.of.reserve) }

// A rateCap is a token bucket for many goroutines. A rate.Limiter alone reads the clock
// before it takes its lock, so each caller that is overtaken has some time counted twice.
type rateCap struct {
	mu     sync.Mutex
	bucket *rate.Limiter
}

func newRateCap(perSecond rate.Limit, burst int) *rateCap {
	return &rateCap{bucket: rate.NewLimiter(perSecond, burst)}
}

// Allow takes a token, if there is one.
func (c *rateCap) Allow() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.bucket.Allow()
}

// Wait takes a token, and returns when that is due.
func (c *rateCap) Wait(ctx context.Context) error {
	c.mu.Lock()
	delay := c.bucket.Reserve().Delay()
	c.mu.Unlock()
	select {
	case <-time.After(delay):
	case <-ctx.Done():
	}
	return ctx.Err()
}
