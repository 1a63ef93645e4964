package policy

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/spec"
)

// Place points at a rule.
type Place struct {
	List  string // "allow", "deny" or "requests"
	Index int
}

func (p Place) String() string { return fmt.Sprintf("%s[%d]", p.List, p.Index) }

// RuleError is a fault in one rule.
type RuleError struct {
	Place
	// Attribute is the one at fault, or "" if it is the rule as a whole.
	Attribute string
	Err       error
}

func (e *RuleError) Error() string { return fmt.Sprintf("%s: %v", e.Place, e.Err) }
func (e *RuleError) Unwrap() error { return e.Err }

type rule struct {
	Place
	domains  []string
	cidrs    []netip.Prefix
	services Services
	// singles is the part of services that the rule names port by port.
	singles     Services
	addressOnly bool
	httpRule
}

// narrowest returns the rule's narrowest CIDR around addr. A rule without
// CIDRs matches any address, by the zero Prefix.
func (r *rule) narrowest(addr netip.Addr) (by netip.Prefix, ok bool) {
	for _, cidr := range r.cidrs {
		if cidr.Contains(addr) && cidr.Bits() > by.Bits() {
			by = cidr
		}
	}
	return by, by.IsValid() || len(r.cidrs) == 0
}

func parseRule(place Place, text spec.EgressRule) (*rule, error) {
	fail := func(attribute string, err error) (*rule, error) { return nil, &RuleError{place, attribute, err} }
	r := &rule{Place: place, addressOnly: text.AddressOnly}
	var err error
	if r.domains, err = parseEach(text.Domains, ParseDomain); err != nil {
		return fail("domains", err)
	}
	if r.cidrs, err = parseEach(text.CIDRs, ParseCIDR); err != nil {
		return fail("cidrs", err)
	}
	ports, err := parseEach(text.Ports, ParsePorts)
	if err != nil {
		return fail("ports", err)
	}
	named, denies := len(r.domains) > 0, place.List == "deny"
	protocols := []Protocol{TCP}
	if text.Protocol != "" {
		if protocols, err = ParseProtocols(text.Protocol); err != nil {
			return fail("protocol", err)
		}
	} else if denies {
		// A deny rule that is silent on something denies all of it.
		protocols = []Protocol{TCP, UDP, ICMP}
	}
	switch {
	case !named && len(r.cidrs) == 0:
		return fail("", errors.New(`a rule needs domains or cidrs; every address is ["0.0.0.0/0", "::/0"]`))
	case named && !denies && !slices.Equal(protocols, []Protocol{TCP}):
		return fail("protocol", errors.New("a rule with domains is TCP only: open other protocols with a rule of cidrs"))
	case len(ports) > 0 && protocols[0] == ICMP:
		return fail("ports", errors.New("ICMP has no ports: leave them out"))
	case r.addressOnly && (denies || !named):
		return fail("address_only", errors.New("address_only has a meaning only in an allow rule with domains"))
	}
	r.cover(protocols, ports)
	return r, nil
}

// cover fills in the rule's services, with the defaults for its kind.
func (r *rule) cover(protocols []Protocol, ports []PortRange) {
	singles := merge(slices.DeleteFunc(slices.Clone(ports), func(p PortRange) bool { return p.First != p.Last }))
	set := merge(ports)
	switch {
	case len(set) > 0:
	case r.List == "deny":
		set = everyPort
	case len(r.domains) > 0:
		set, singles = httpsPort, httpsPort
	default:
		set = allButDNS
	}
	for _, protocol := range protocols {
		switch {
		case protocol != ICMP:
			r.services[protocol], r.singles[protocol] = set, singles
		case len(protocols) == 1:
			r.services[ICMP], r.singles[ICMP] = echoPort, echoPort
		case len(ports) == 0:
			r.services[ICMP] = echoPort
		}
	}
}

func parseEach[T any](texts []string, parse func(string) (T, error)) ([]T, error) {
	values := make([]T, len(texts))
	for i, text := range texts {
		var err error
		if values[i], err = parse(text); err != nil {
			return nil, err
		}
	}
	return values, nil
}

// Clean returns a rule in canonical form, so that rules which mean the same
// hash the same. It leaves alone whatever does not parse.
func Clean(r spec.EgressRule) spec.EgressRule {
	r.Domains = respell(r.Domains, ParseDomain)
	r.CIDRs = respell(r.CIDRs, ParseCIDR)
	r.Ports = respell(r.Ports, ParsePorts)
	r.Protocol = strings.ToLower(strings.TrimSpace(r.Protocol))
	return r
}

func respell[T any](texts []string, parse func(string) (T, error)) []string {
	var clean []string
	for _, text := range texts {
		if value, err := parse(text); err == nil {
			text = fmt.Sprint(value)
		}
		clean = append(clean, text)
	}
	slices.Sort(clean)
	return slices.Compact(clean)
}
