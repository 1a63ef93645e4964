//go:build linux

package service

import (
	"bytes"
	"container/list"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"slices"
	"strings"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/egress/filter"
)

// maxGrants is how many answers a sandbox's connections can rely on.
const maxGrants = 4096

// A grant is one address that the resolver gave for one name.
type grant struct {
	name string
	addr netip.Addr
}

// grants do not expire, because clients cache addresses far past their TTL.
// At the cap, the one unused for longest goes.
type grants struct {
	order  list.List // of grant, least recently used first
	byAddr map[netip.Addr][]*list.Element
	// written counts the lines of the file that carries them over a restart.
	written int
}

func grantOf(e *list.Element) grant { return e.Value.(grant) } //nolint:forcetypeassert // order holds nothing else

// touch reports whether the grant is held, and if so keeps it longest.
func (g *grants) touch(x grant) bool {
	i := slices.IndexFunc(g.byAddr[x.addr], func(e *list.Element) bool { return grantOf(e) == x })
	if i >= 0 {
		g.order.MoveToBack(g.byAddr[x.addr][i])
	}
	return i >= 0
}

// add returns the address, if any, that lost its last grant to make room.
func (g *grants) add(x grant) (evicted netip.Addr) {
	if g.touch(x) {
		return evicted
	}
	if g.byAddr == nil {
		g.byAddr = map[netip.Addr][]*list.Element{}
	}
	g.byAddr[x.addr] = append(g.byAddr[x.addr], g.order.PushBack(x))
	if g.order.Len() > maxGrants {
		if addr := g.remove(g.order.Front()); g.byAddr[addr] == nil {
			return addr
		}
	}
	return evicted
}

func (g *grants) remove(e *list.Element) netip.Addr {
	addr := grantOf(e).addr
	g.order.Remove(e)
	if g.byAddr[addr] = slices.DeleteFunc(g.byAddr[addr], func(other *list.Element) bool { return other == e }); len(g.byAddr[addr]) == 0 {
		delete(g.byAddr, addr)
	}
	return addr
}

func (g *grants) keepOnly(keep func(grant) bool) {
	for e := g.order.Front(); e != nil; {
		next := e.Next()
		if !keep(grantOf(e)) {
			g.remove(e)
		}
		e = next
	}
}

// save appends fresh grants to the file, or writes it anew when there are none
// or it has grown too long. A failure costs only the grants' survival of a restart.
func (g *grants) save(path string, fresh []grant) {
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

// grant lets a sandbox reach a name's addresses through the proxy.
func (s *Service) grant(box *sandbox, name string, addrs []netip.Addr) error {
	s.kernel.Lock()
	defer s.kernel.Unlock()
	if s.sandboxOn(box.Index) != box {
		return errors.New("the sandbox has gone")
	}
	var fresh []grant
	var add, revoke []filter.Grant
	for _, addr := range addrs {
		if !box.grants.touch(grant{name, addr}) {
			fresh, add = append(fresh, grant{name, addr}), append(add, filter.Grant{Index: box.Index, Addr: addr})
		}
	}
	if len(fresh) == 0 {
		return nil
	}
	if err := s.filter.ChangeGrants(add, nil); err != nil {
		return err
	}
	for _, x := range fresh {
		if evicted := box.grants.add(x); evicted.IsValid() && !slices.Contains(addrs, evicted) {
			revoke = append(revoke, filter.Grant{Index: box.Index, Addr: evicted})
		}
	}
	box.grants.save(s.grantFile(box), fresh)
	return s.filter.ChangeGrants(nil, revoke)
}

// holds reports whether a sandbox was given an address for a name.
func (s *Service) holds(box *sandbox, name string, addr netip.Addr) bool {
	s.kernel.Lock()
	defer s.kernel.Unlock()
	return box.grants.touch(grant{name, addr})
}

// namesOf lists the names for which a sandbox was given an address, latest first.
func (s *Service) namesOf(box *sandbox, addr netip.Addr) []string {
	s.kernel.Lock()
	defer s.kernel.Unlock()
	var names []string
	for _, e := range slices.Backward(box.grants.byAddr[addr]) {
		names = append(names, grantOf(e).name)
	}
	return names
}

// addressesOf lists the addresses that a sandbox was given for a name, latest first.
func (s *Service) addressesOf(box *sandbox, name string) []netip.Addr {
	s.kernel.Lock()
	defer s.kernel.Unlock()
	var addrs []netip.Addr
	for e := box.grants.order.Back(); e != nil; e = e.Prev() {
		if x := grantOf(e); x.name == name {
			addrs = append(addrs, x.addr)
		}
	}
	return addrs
}

// reviseGrants drops the grants that their policies no longer bear out, and
// makes the filter agree.
func (s *Service) reviseGrants() error {
	s.kernel.Lock()
	defer s.kernel.Unlock()
	var all []filter.Grant
	for _, box := range s.allSandboxes() {
		p := s.policyOf(box)
		box.grants.keepOnly(func(x grant) bool {
			return p.Lookup(x.name).Allowed && p.Answer(x.name, x.addr, *s.site.Load()).Allowed
		})
		box.grants.save(s.grantFile(box), nil)
		all = append(all, box.kernelGrants()...)
	}
	return s.filter.ReplaceGrants(all)
}

func (box *sandbox) kernelGrants() []filter.Grant {
	var all []filter.Grant
	for addr := range box.grants.byAddr {
		all = append(all, filter.Grant{Index: box.Index, Addr: addr})
	}
	return all
}
