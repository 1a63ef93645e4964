package policy

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"golang.org/x/net/publicsuffix"
)

// CheckBreadth refuses an allowed pattern that spans a whole registry, such as
// "*.com". Hosts do not apply it, since the list of registries changes.
func CheckBreadth(pattern string) error {
	parent, wild := strings.CutPrefix(pattern, "*.")
	if suffix, icann := publicsuffix.PublicSuffix(parent); wild && icann && suffix == parent {
		return fmt.Errorf(`%q allows every site that anyone registers under %s: name the site, as in "*.example.%[2]s", or write "*" if you mean any name`, pattern, parent)
	}
	return nil
}

// Remark is about a rule that is valid, but does not do what it seems to.
type Remark struct {
	Place
	Text string
}

// Review looks for such rules.
func (p *Policy) Review() []Remark {
	var remarks []Remark
	add := func(r *rule, texts ...string) {
		for _, text := range texts {
			if text != "" {
				remarks = append(remarks, Remark{r.Place, text})
			}
		}
	}
	for _, r := range p.requests.rules {
		add(r, p.reviewRequests(r)...)
	}
	for _, r := range p.allow.rules {
		add(r, p.inert(r), straddles(r), nameless(r), shared(r), p.wayRound(r))
	}
	for _, r := range p.deny.rules {
		add(r, p.bypassed(r))
	}
	return remarks
}

// inert finds an entry of a rule through which nothing can pass.
func (p *Policy) inert(r *rule) string {
	flow := Flow{}
	for protocol := range Other {
		if len(r.services[protocol]) > 0 {
			flow.Protocol, flow.Port = protocol, r.services[protocol][0].First
			break
		}
	}
	for _, flow.Name = range r.domains {
		if r.services.without(p.denied(flow.Name, netip.Addr{})).size() == 0 {
			return fmt.Sprintf("%s has no effect, because %s comes first.", flow.Name, p.Decide(flow, Site{}).Rule)
		}
	}
	flow.Name = ""
	for _, cidr := range r.cidrs {
		opens := func(addr netip.Addr) bool {
			return guardOf(addr, Site{}).opens(r, cidr).without(p.denied("", addr)).size() > 0
		}
		if opens(cidr.Addr()) || slices.ContainsFunc(p.deny.samples(cidr), opens) {
			continue
		}
		flow.Addr = cidr.Addr()
		if guard := guardOf(flow.Addr, Site{}); guard.opens(r, cidr).size() == 0 {
			return fmt.Sprintf("%s has no effect: %s.", cidr, guard.explain(flow.Addr))
		}
		return fmt.Sprintf("%s has no effect, because %s comes first.", cidr, p.Decide(flow, Site{}).Rule)
	}
	return ""
}

// straddles finds a CIDR that seems meant to open a protected range. One for
// the whole address space is the usual way to say "the public internet".
func straddles(r *rule) string {
	for _, cidr := range r.cidrs {
		for _, g := range guards {
			if !g.exact && cidr.Bits() > 3 && cidr.Bits() < g.prefix.Bits() && cidr.Contains(g.prefix.Addr()) {
				return fmt.Sprintf("%s does not open the %s range %s inside it. If you mean to, add that range itself.", cidr, g.what, g.prefix)
			}
		}
	}
	return ""
}

// namelessPorts are those of common protocols that start with neither TLS nor HTTP.
var namelessPorts = []uint16{21, 22, 25, 587, 1433, 3306, 5432, 9418}

func nameless(r *rule) string {
	if len(r.domains) == 0 || r.addressOnly {
		return ""
	}
	for _, port := range namelessPorts {
		if r.singles[TCP].Contains(port) {
			return fmt.Sprintf("The usual protocol on port %d carries no server name, so its connections will be refused. Give that port a rule with address_only = true.", port)
		}
	}
	return ""
}

func shared(r *rule) string {
	for _, pattern := range r.domains {
		parent, wild := strings.CutPrefix(pattern, "*.")
		if suffix, _ := publicsuffix.PublicSuffix(parent); wild && suffix == parent && strings.Contains(parent, ".") {
			return fmt.Sprintf("Anyone can get a name under %s, so %s lets a sandbox reach a server of its author's choosing.", parent, pattern)
		}
	}
	return ""
}

// bypassed finds a way round a deny rule's domains: the kernel sees no names.
func (p *Policy) bypassed(deny *rule) string {
	if len(deny.domains) == 0 {
		return ""
	}
	for _, r := range p.allow.rules {
		if len(r.domains) > 0 || !r.services[TCP].overlaps(deny.services[TCP]) {
			continue
		}
		for _, cidr := range r.cidrs {
			if len(deny.cidrs) == 0 || slices.ContainsFunc(deny.cidrs, cidr.Overlaps) {
				return fmt.Sprintf("%s can be bypassed: if its address is in %s, %s lets a sandbox connect to that address without naming it. "+
					"Deny the address too, or allow domains in place of the range.", deny.domains[0], cidr, r)
			}
		}
	}
	return ""
}
