package policy

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"
)

func (p *Policy) reviewRequests(r *rule) []string {
	wildcard := shared(r)
	if wildcard != "" && r.credential != "" {
		wildcard += fmt.Sprintf(" That server would get the credential %q. Name your own servers.", r.credential)
	}
	return []string{p.inert(r), straddles(r), wildcard, unknownMethod(r), plainCredential(r), p.outranked(r)}
}

// knownMethods are those of HTTP and WebDAV, and a few of common caches.
var knownMethods = strings.Fields(`* GET HEAD POST PUT PATCH DELETE OPTIONS QUERY
	PROPFIND PROPPATCH MKCOL COPY MOVE LOCK UNLOCK REPORT SEARCH MERGE MKACTIVITY CHECKOUT MKCALENDAR ACL LIST PURGE BAN`)

func unknownMethod(r *rule) string {
	for _, method := range r.methods {
		if !slices.Contains(knownMethods, method) {
			return fmt.Sprintf(`%s is not a method that clients send, so it may never match. Check its spelling. Any method is "*", and WebSocket is "GET".`, method)
		}
	}
	return ""
}

func plainCredential(r *rule) string {
	if r.credential != "" && r.singles[TCP].Contains(80) {
		return "It can never match on port 80, because a credential is never sent over plain HTTP."
	}
	return ""
}

// outranked finds a rule whose credential is never sent, because an earlier rule
// gives all of its requests another.
func (p *Policy) outranked(r *rule) string {
	for _, domain := range r.domains {
		for other := range p.requests.naming(domain) {
			if other.credential != r.credential && precedence(other, r) < 0 && other.includes(r) {
				return fmt.Sprintf("It can never match for %s: %s matches the same requests, and gives them the credential %q. "+
					"The first matching rule with a credential decides.", domain, other, other.credential)
			}
		}
	}
	return ""
}

// wayRound finds where an allow rule would have let a sandbox past requests.
func (p *Policy) wayRound(allow *rule) string {
	for _, r := range p.requests.rules {
		for _, domain := range r.domains {
			if p.allow.lists(allow, domain) {
				return fmt.Sprintf("It would have been a way round %s, so it does not apply to %s, on any port.", r, domain)
			}
		}
	}
	for _, domain := range allow.domains {
		for r := range p.requests.naming(domain) {
			return fmt.Sprintf("It would have been a way round %s, so it does not apply to %s, on any port.", r, domain)
		}
	}
	if len(allow.domains) > 0 {
		return ""
	}
	for _, r := range p.requests.rules {
		if i := slices.IndexFunc(allow.cidrs, r.mayResolveInto); i >= 0 && len(allow.services[TCP])+len(allow.services[UDP]) > 0 {
			return p.wayRoundByAddress(allow, allow.cidrs[i], r)
		}
	}
	return ""
}

func (p *Policy) wayRoundByAddress(allow *rule, cidr netip.Prefix, r *rule) string {
	text := fmt.Sprintf("If %s has an address in %s, this would have been a way round %s, so it does not open that address on %s.",
		r.domains[0], cidr, r, Services{TCP: p.inspectedPorts})
	rest := allow.services.without(Services{TCP: p.inspectedPorts, ICMP: echoPort})
	if !allow.services[TCP].overlaps(p.inspectedPorts) {
		text = fmt.Sprintf("%s, which %s inspects, may have an address in %s.", r.domains[0], r, cidr)
	} else if i := slices.IndexFunc(r.domains, func(d string) bool { return strings.HasPrefix(d, "*") }); i >= 0 {
		text += fmt.Sprintf(" The addresses of %s are known only once a sandbox looks them up.", r.domains[i])
	}
	if rest.size() > 0 {
		text += fmt.Sprintf(" A sandbox can still reach that address uninspected, and with no credential, on %s.", rest)
	}
	return text
}

// mayResolveInto reports whether a rule with domains can apply at an address of cidr.
func (r *rule) mayResolveInto(cidr netip.Prefix) bool {
	if len(r.cidrs) > 0 {
		return slices.ContainsFunc(r.cidrs, cidr.Overlaps)
	}
	guard := guardOf(cidr.Addr(), Site{})
	return guard == nil || cidr.Bits() < guard.prefix.Bits()
}

// lists reports whether one of the index's rules matches every name of a pattern.
func (x *index) lists(r *rule, pattern string) bool {
	return slices.Contains(slices.Collect(x.naming(pattern)), r)
}
