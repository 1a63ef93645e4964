package resources

import (
	"cmp"
	"crypto/x509"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/hashicorp/terraform-plugin-framework/attr"
	"github.com/hashicorp/terraform-plugin-framework/types"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/apicert"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/fleet"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/host/layout"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/spec"
)

var apiHostType = types.ObjectType{AttrTypes: map[string]attr.Type{"address": types.StringType, "pin": types.StringType}}

// peers reads the hosts attribute, in order of name. A nil model has none.
func (m *apiModel) peers(s *step) []spec.APIPeer {
	if m == nil {
		return nil
	}
	var peers []spec.APIPeer
	hosts := m.Hosts.Elements()
	for _, name := range sortedKeys(m.Hosts) {
		host := fields(s.ctx, hosts[name])
		peers = append(peers, spec.APIPeer{Name: name, Address: text(host["address"]), Pin: text(host["pin"])})
	}
	return peers
}

// authorityOf returns a peer's authority from the state, if it is still right for a domain.
func (m *apiModel) authorityOf(peer spec.APIPeer, domain string) *x509.Certificate {
	if m == nil {
		return nil
	}
	for _, authority := range apicert.Decode(m.Authorities.ValueString()) {
		if apicert.Pin(authority) == peer.Pin {
			if apicert.CheckAuthority(authority, apicert.Scope{Domain: domain, Address: peer.Address}, time.Now()) == nil {
				return authority
			}
		}
	}
	return nil
}

// samePeers says that the state's keys and authorities still hold, so that no host
// has to be asked. A host that has drifted may have lost its key.
func (m *apiModel) samePeers(s *step, prior *apiModel) bool {
	if prior == nil || m.Hosts.IsUnknown() || !maps.Equal(m.HostAddresses, prior.HostAddresses) || !sameFields(s.ctx, m.Pool, prior.Pool, "uid") {
		return false
	}
	selected := readSelector(m.Selector).hosts(s.ctx, fields(s.ctx, m.Pool)["hosts"])
	now, before, statuses := selected.Elements(), elements(fields(s.ctx, prior.Pool)["hosts"]), readStatus(prior.Status)
	return !selected.IsUnknown() && slices.Equal(sortedKeys(selected), sortedKeys(prior.Hosts)) &&
		!slices.ContainsFunc(prior.peers(s), func(peer spec.APIPeer) bool {
			return !statuses[peer.Name].Settled() || !sameFields(s.ctx, now[peer.Name], before[peer.Name], "address", "port", "host_key", "instance_id") ||
				m.Certificate == nil && prior.authorityOf(peer, clean(spec.ParseAPIDomain, &m.Domain)) == nil
		})
}

// collectPeers asks each host for its key and its authority. One that does not answer
// keeps those of the state, so that its sandboxes are "unavailable" and not "not found".
// The rollout then reports that host.
func (m *apiModel) collectPeers(s *step, prior *apiModel) error {
	domain := clean(spec.ParseAPIDomain, &m.Domain)
	type answer struct {
		authority *x509.Certificate
		err       error
	}
	answers := fleet.Each(s.Fleet, s.pool, s.pool.Names(), func(h *fleet.Host) answer {
		authority, err := askAuthority(s, h.Name, apicert.Scope{Domain: domain, Address: m.addressOf(s, h.Name)})
		return answer{authority, err}
	})
	hosts, names, known := map[string]attr.Value{}, map[string]string{}, prior.peers(s)
	var bundle strings.Builder
	for _, name := range s.pool.Names() {
		got, peer := answers[name], spec.APIPeer{Name: name, Address: m.addressOf(s, name)}
		if got.authority != nil {
			peer.Pin = apicert.Pin(got.authority)
		} else if i := slices.IndexFunc(known, func(old spec.APIPeer) bool { return old.Address == peer.Address }); i >= 0 {
			peer.Pin = known[i].Pin
		}
		switch {
		case errors.Is(got.err, errBadAuthority):
			return fmt.Errorf("host %q: %w", name, got.err)
		case peer.Address == "":
			return fmt.Errorf("the other hosts cannot use the address of host %q: set host_addresses.%[1]s", name)
		case peer.Pin == "":
			continue
		case names[peer.Tag()] != "":
			return fmt.Errorf("hosts %q and %q have the same key, as a copied disk would: delete %s on one of them", names[peer.Tag()], name, layout.API())
		}
		names[peer.Tag()] = name
		hosts[name] = types.ObjectValueMust(apiHostType.AttrTypes, map[string]attr.Value{"address": types.StringValue(peer.Address), "pin": types.StringValue(peer.Pin)})
		if authority := cmp.Or(prior.authorityOf(peer, domain), got.authority); authority != nil {
			bundle.WriteString(apicert.Encode(authority))
		}
	}
	m.Hosts, m.Authorities = types.MapValueMust(apiHostType, hosts), types.StringValue(bundle.String())
	return nil
}

var errBadAuthority = errors.New("its answer cannot be trusted")

func askAuthority(s *step, name string, scope apicert.Scope) (*x509.Certificate, error) {
	var answer spec.APIAnswer
	if err := s.Fleet.Resolve(s.ctx, s.pool.Only([]string{name}), spec.KindAPI, spec.APIQuery{Domain: scope.Domain, Address: scope.Address}, nil, &answer); err != nil {
		return nil, err
	}
	authorities := apicert.Decode(answer.Authority)
	if len(authorities) != 1 {
		return nil, fmt.Errorf("%w: it is not one certificate", errBadAuthority)
	}
	if err := apicert.CheckAuthority(authorities[0], scope, time.Now()); err != nil {
		return nil, fmt.Errorf("%w: %w", errBadAuthority, err)
	}
	return authorities[0], nil
}

// crossCheck reports what no single host's proof can show: that the hosts reach each other.
func (m *apiModel) crossCheck(s *step, statuses map[string]fleet.Status) {
	var ready []string
	for name, status := range statuses {
		if status.Settled() {
			ready = append(ready, name)
		}
	}
	cut := fleet.Failures{}
	answers := fleet.Each(s.Fleet, s.pool, ready, func(h *fleet.Host) (answer spec.APIAnswer) {
		// A host that fails now has just been proved, and the next refresh shows it.
		_ = s.Fleet.Resolve(s.ctx, s.pool.Only([]string{h.Name}), spec.KindAPI, spec.APIQuery{CheckPeers: true}, nil, &answer)
		return answer
	})
	for name, answer := range answers {
		for _, peer := range ready {
			if cause := answer.Unreachable[peer]; cause != "" {
				cut[peer] = &spec.Failure{Step: fmt.Sprintf("connect from host %q", name), Cause: spec.Printable(cause)}
			}
		}
	}
	if len(cut) > 0 {
		s.diags.AddWarning("The other hosts cannot reach the API of "+countHosts(len(cut)), cut.String()+fmt.Sprintf(
			"\n\nCalls about sandboxes there will fail with 503. Open TCP port %d between the hosts, or set host_addresses.", or(m.Port, httpsPort)))
	}
}
