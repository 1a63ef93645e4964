//go:build linux

package service

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"slices"

	"github.com/miekg/dns"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/egress/eventlog"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/egress/filter"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/egress/lookup"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/egress/tunnel"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/policy"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/spec"
)

// placeholderTTL is short, so that clients notice when the pool stops using its proxy.
const placeholderTTL = 30

// resolve answers a question that the verdict has allowed. Its addresses are
// only those that the sandbox may use, and they are already granted.
func (s *Service) resolve(box *sandbox, name string, qtype uint16, verdict policy.Verdict) lookup.Answer {
	event := lookupEvent(name, qtype)
	if !box.lookupRate.Allow() || !box.lookups.Take(1) {
		s.record(box, event, policy.Verdict{Rule: "limit", Reason: "the sandbox is over its cap on lookups"})
		return lookup.Answer{Rcode: dns.RcodeServerFailure}
	}
	found, err := s.ask(box, name, qtype)
	box.lookups.Give(1)
	var usable []netip.Addr
	withheld, rules := false, s.rulesOf(box)
	for _, addr := range found.Addrs {
		if v := rules.answer(name, addr); !v.Allowed {
			refused := event
			refused.Address, withheld = addr, true
			s.record(box, refused, v)
		} else if !addr.Is4In6() && routable(addr) {
			usable = append(usable, addr)
		}
	}
	if found.Addrs = usable; err == nil {
		err = s.grant(box, name, usable)
	}
	switch {
	case err != nil:
		verdict.Reason += ", but the lookup failed: " + spec.Printable(err.Error())
		found = lookup.Answer{Rcode: dns.RcodeServerFailure}
	case found.Rcode == dns.RcodeNameError:
		verdict.Reason += ", but DNS has no such name"
	case len(usable) > 0:
		event.Address = usable[0]
	case withheld:
		return found
	}
	s.record(box, event, verdict)
	return found
}

func lookupEvent(name string, qtype uint16) eventlog.Event {
	return eventlog.Event{Kind: eventlog.Lookup, Name: name, Protocol: dns.Type(qtype).String()}
}

func (s *Service) ask(box *sandbox, name string, qtype uint16) (lookup.Answer, error) {
	p := s.policyOf(box)
	switch {
	case !lookup.IsAddress(qtype) || !p.proxy.Carries(name):
		return s.names.Ask(context.Background(), s.serversFor(box, name), name, qtype)
	case qtype == dns.TypeAAAA:
		return lookup.Answer{}, nil
	}
	addr := tunnel.Placeholder(name, func(addr netip.Addr) bool {
		holder := box.grants.latestName(addr)
		return holder != "" && holder != name
	})
	return lookup.Answer{Addrs: []netip.Addr{addr}, TTL: placeholderTTL}, nil
}

// serversFor returns the servers that know a name. None stands for the host's.
func (s *Service) serversFor(box *sandbox, name string) []string {
	if servers := box.ClusterDNS.ServersFor(name); servers != nil {
		return servers
	}
	return s.policyOf(box).servers
}

// routable reports whether the host has a route to an IPv6 address. A sandbox
// has one to every address, so it could not tell by itself. Connecting a UDP
// socket sends nothing.
func routable(addr netip.Addr) bool {
	if addr.Is4() {
		return true
	}
	conn, err := net.DialUDP("udp", nil, net.UDPAddrFromAddrPort(netip.AddrPortFrom(addr, 9)))
	if err == nil {
		_ = conn.Close()
	}
	return err == nil
}

// grant lets a sandbox reach a name's addresses through the proxy.
func (s *Service) grant(box *sandbox, name string, addrs []netip.Addr) error {
	var fresh []grant
	for _, addr := range addrs {
		if !box.grants.touch(grant{name, addr}) {
			fresh = append(fresh, grant{name, addr})
		}
	}
	if len(fresh) == 0 {
		return nil
	}
	s.kernel.Lock()
	defer s.kernel.Unlock()
	if s.sandboxOn(box.Index) != box {
		return errors.New("the sandbox has gone")
	}
	if err := s.filter.ChangeGrants(box.kernelGrants(addrs), nil); err != nil {
		return err
	}
	var revoke []netip.Addr
	for _, x := range fresh {
		if evicted := box.grants.add(x); evicted.IsValid() && !slices.Contains(addrs, evicted) {
			revoke = append(revoke, evicted)
		}
	}
	box.grants.save(box.fileIn(s.config.GrantDir), fresh)
	return s.filter.ChangeGrants(nil, box.kernelGrants(revoke))
}

// reviseGrants drops the grants that their policies no longer allow, and makes
// the filter agree.
func (s *Service) reviseGrants() error {
	s.kernel.Lock()
	defer s.kernel.Unlock()
	var all []filter.Grant
	for _, box := range s.allSandboxes() {
		p, site := s.policyOf(box), *s.site.Load()
		box.grants.keepOnly(func(x grant) bool { return p.Lookup(x.name).Allowed && p.Answer(x.name, x.addr, site).Allowed })
		box.grants.save(box.fileIn(s.config.GrantDir), nil)
		all = append(all, box.kernelGrants(box.grants.addresses())...)
	}
	return s.filter.ReplaceGrants(all)
}

func (box *sandbox) kernelGrants(addrs []netip.Addr) []filter.Grant {
	all := make([]filter.Grant, len(addrs))
	for i, addr := range addrs {
		all[i] = filter.Grant{Index: box.Index, Addr: addr}
	}
	return all
}
