//go:build linux

package service

import (
	"context"
	"net/netip"
	"strings"
	"sync"
	"time"

	"github.com/miekg/dns"
	"golang.org/x/sync/errgroup"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/policy"
)

// guardInspected refuses an allowed flow that would reach an inspected name's
// server uninspected: by its address, under no name or under a false one.
func (c *session) guardInspected(flow policy.Flow, verdict policy.Verdict) policy.Verdict {
	p := c.policyOf(c.box)
	if !verdict.Allowed || verdict.Inspect || p.Audits() || !c.onInspectedPort() {
		return verdict
	}
	if !flow.Unnamed && c.box.grants.touch(grant{flow.Name, flow.Addr}) {
		return verdict
	}
	name := c.box.grants.nameWhere(flow.Addr, p.Inspects)
	if name == "" {
		name = p.inspected.nameOf(flow.Addr, func() map[netip.Addr]string { return c.lookUpInspected(p) })
	}
	if name == "" || !flow.Unnamed && c.resolvesTo(flow.Name, flow.Addr) {
		return verdict
	}
	return policy.Verdict{Rule: "protected", Reason: "the address is that of " + name + ", which is in requests, and the connection does not name it"}
}

// nameWhere returns a name that led to an address and passes a test, or "".
func (g *grants) nameWhere(addr netip.Addr, test func(string) bool) string {
	g.mu.Lock()
	defer g.mu.Unlock()
	for _, n := range g.names[addr] {
		if test(n.name) {
			return n.name
		}
	}
	return ""
}

// lookUpInspected finds the addresses of the names in requests, which a sandbox
// may know without asking. Wildcards cannot be looked up.
func (s *Service) lookUpInspected(p *livePolicy) map[netip.Addr]string {
	var mu sync.Mutex
	var lookups errgroup.Group
	lookups.SetLimit(32)
	ctx, cancel := context.WithTimeout(context.Background(), 10*time.Second)
	defer cancel()
	found := map[netip.Addr]string{}
	for _, name := range p.InspectedDomains() {
		if strings.HasPrefix(name, "*") || p.proxy.Carries(name) {
			continue
		}
		for _, qtype := range []uint16{dns.TypeA, dns.TypeAAAA} {
			lookups.Go(func() error {
				answer, _ := s.names.Ask(ctx, p.servers, name, qtype) // earlier answers still count
				mu.Lock()
				defer mu.Unlock()
				for _, addr := range answer.Addrs {
					found[policy.Canonical(addr)] = name
				}
				return nil
			})
		}
	}
	_ = lookups.Wait()
	return found
}

const (
	addressRefresh = 30 * time.Second
	// addressMemory is how long an address counts after DNS last gave it, since servers outlive their records.
	addressMemory = 24 * time.Hour
)

// addressBook remembers where a policy's inspected names lead.
type addressBook struct {
	mu        sync.Mutex
	refreshed time.Time
	entries   map[netip.Addr]addressEntry
}

type addressEntry struct {
	name string
	seen time.Time
}

// nameOf returns "" for an address of no such name. It calls lookUp when the book is out of date.
func (b *addressBook) nameOf(addr netip.Addr, lookUp func() map[netip.Addr]string) string {
	b.mu.Lock()
	defer b.mu.Unlock()
	if time.Since(b.refreshed) > addressRefresh {
		fresh := map[netip.Addr]addressEntry{}
		for old, entry := range b.entries {
			if time.Since(entry.seen) < addressMemory {
				fresh[old] = entry
			}
		}
		for found, name := range lookUp() {
			fresh[found] = addressEntry{name, time.Now()}
		}
		b.entries, b.refreshed = fresh, time.Now()
	}
	return b.entries[policy.Canonical(addr)].name
}
