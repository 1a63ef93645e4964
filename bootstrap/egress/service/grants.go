//go:build linux

package service

import (
	"bytes"
	"container/list"
	"fmt"
	"maps"
	"net/netip"
	"os"
	"slices"
	"strings"
	"sync"
)

const (
	// maxGrants is how many answers a sandbox's connections can rely on.
	maxGrants = 4096
	// maxChoices bounds the destinations whose best name is remembered.
	maxChoices = 256
)

// A grant is one address that the resolver gave for one name.
type grant struct {
	name string
	addr netip.Addr
}

// grants do not expire, because clients cache addresses far past their TTL.
// At the cap, the one unused for longest goes.
type grants struct {
	mu    sync.Mutex
	order list.List // of grant, least recently used first
	held  map[grant]*list.Element
	// names lists each address's names, in the order in which they were granted.
	names   map[netip.Addr][]numberedName
	granted uint64
	choices map[netip.AddrPort]choice
	// written counts the lines of the file that carries the grants over a restart.
	written int
}

type numberedName struct {
	name   string
	number uint64
}

// A choice is the best name for a destination under some rules, among the
// grants up to a number.
type choice struct {
	rules rules
	upTo  uint64
	name  string
	rank  int
}

func grantOf(e *list.Element) grant { return e.Value.(grant) } //nolint:forcetypeassert // order holds nothing else

// touch reports whether the grant is held, and if so marks it as the most recently used.
func (g *grants) touch(x grant) bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	e := g.held[x]
	if e != nil {
		g.order.MoveToBack(e)
	}
	return e != nil
}

// add returns the address, if any, that lost its last grant to make room.
func (g *grants) add(x grant) (evicted netip.Addr) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if e := g.held[x]; e != nil {
		g.order.MoveToBack(e)
		return evicted
	}
	if g.held == nil {
		g.held, g.names = map[grant]*list.Element{}, map[netip.Addr][]numberedName{}
	}
	g.granted++
	g.held[x], g.names[x.addr] = g.order.PushBack(x), append(g.names[x.addr], numberedName{x.name, g.granted})
	if g.order.Len() > maxGrants {
		oldest := grantOf(g.order.Front())
		if g.removeLocked(oldest); g.names[oldest.addr] == nil {
			return oldest.addr
		}
	}
	return evicted
}

func (g *grants) removeLocked(x grant) {
	g.order.Remove(g.held[x])
	delete(g.held, x)
	i := slices.IndexFunc(g.names[x.addr], func(n numberedName) bool { return n.name == x.name })
	if g.names[x.addr] = slices.Delete(g.names[x.addr], i, i+1); len(g.names[x.addr]) == 0 {
		delete(g.names, x.addr)
	}
}

func (g *grants) keepOnly(keep func(grant) bool) {
	g.mu.Lock()
	defer g.mu.Unlock()
	for x := range g.held {
		if !keep(x) {
			g.removeLocked(x)
		}
	}
}

func (g *grants) addresses() []netip.Addr {
	g.mu.Lock()
	defer g.mu.Unlock()
	return slices.Collect(maps.Keys(g.names))
}

// latestName is "" for an address that has no grant.
func (g *grants) latestName(addr netip.Addr) string {
	g.mu.Lock()
	defer g.mu.Unlock()
	if names := g.names[addr]; len(names) > 0 {
		return names[len(names)-1].name
	}
	return ""
}

// bestName returns the latest of an address's names with the highest rank. It
// ranks each name once for as long as the rules stay the same, so a connection
// costs the same however many names share its address.
func (g *grants) bestName(to netip.AddrPort, under rules, rank func(name string) int) string {
	g.mu.Lock()
	defer g.mu.Unlock()
	best := g.choices[to]
	if best.rules != under || g.held[grant{best.name, to.Addr()}] == nil {
		best = choice{rules: under}
	}
	names := g.names[to.Addr()]
	first := len(names)
	for first > 0 && names[first-1].number > best.upTo {
		first--
	}
	for _, n := range names[first:] {
		if r := rank(n.name); r >= best.rank {
			best.name, best.rank = n.name, r
		}
	}
	if best.upTo = g.granted; len(names) > 1 {
		if g.choices == nil || len(g.choices) >= maxChoices {
			g.choices = map[netip.AddrPort]choice{}
		}
		g.choices[to] = best
	}
	return best.name
}

// save appends fresh grants to the file, or writes it anew when there are none
// or it has grown too long. If that fails, the grants do not survive a restart.
func (g *grants) save(path string, fresh []grant) {
	g.mu.Lock()
	defer g.mu.Unlock()
	flag := os.O_APPEND
	if len(fresh) == 0 || g.written > 2*maxGrants {
		flag, fresh, g.written = os.O_TRUNC, nil, 0
		for e := g.order.Front(); e != nil; e = e.Next() {
			fresh = append(fresh, grantOf(e))
		}
	}
	var lines bytes.Buffer
	for _, x := range fresh {
		fmt.Fprintln(&lines, x.name, x.addr)
	}
	if f, err := os.OpenFile(path, os.O_CREATE|os.O_WRONLY|flag, 0o600); err == nil {
		_, _ = f.Write(lines.Bytes())
		_ = f.Close()
	}
	g.written += len(fresh)
}

func (g *grants) restore(path string) {
	data, _ := os.ReadFile(path)
	for line := range strings.Lines(string(data)) {
		line, whole := strings.CutSuffix(line, "\n")
		name, text, _ := strings.Cut(line, " ")
		if addr, err := netip.ParseAddr(text); err == nil && whole {
			g.add(grant{name, addr})
		}
	}
}
