//go:build linux

package service

import (
	"net/netip"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/egress/tunnel"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/policy"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/spec"
)

// livePolicy is a policy with its pool's network settings.
type livePolicy struct {
	*policy.Policy
	hash      string
	servers   []string
	proxy     *tunnel.Proxy
	inspected addressBook
}

func compile(text spec.EgressPolicy, hash string) (*livePolicy, error) {
	compiled, err := policy.Compile(text)
	if err != nil {
		return nil, err
	}
	proxy, err := tunnel.New(text.Network)
	return &livePolicy{Policy: compiled, hash: hash, servers: text.Network.DNSServers, proxy: proxy}, err
}

// noPolicy stands in for a policy that has been removed.
var noPolicy = &livePolicy{Policy: &policy.Policy{}}

func (s *Service) policyOf(box *sandbox) *livePolicy {
	if p, ok := (*s.policies.Load())[box.Policy]; ok {
		return p
	}
	return noPolicy
}

// rules are all that a verdict on a sandbox's traffic depends on. Equal values
// give equal verdicts.
type rules struct {
	policy    *livePolicy
	narrowing *policy.Narrowing
	site      *policy.Site
}

func (s *Service) rulesOf(box *sandbox) rules {
	return rules{s.policyOf(box), box.narrowing.Load(), s.site.Load()}
}

func (s *Service) decide(box *sandbox, flow policy.Flow) policy.Verdict {
	return s.rulesOf(box).decide(flow)
}

func (r rules) decide(flow policy.Flow) policy.Verdict {
	return r.narrowing.Decide(r.policy.Policy, flow, *r.site)
}

func (r rules) lookup(name string) policy.Verdict {
	return r.narrowing.Lookup(name, r.policy.Lookup(name))
}

func (r rules) answer(name string, addr netip.Addr) policy.Verdict {
	return r.narrowing.Answer(name, addr, r.policy.Answer(name, addr, *r.site))
}
