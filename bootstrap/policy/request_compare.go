package policy

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"
)

// requestGains finds the requests to a name or pattern that p allows and old does
// not, or that p gives another credential. It may list a request that old allowed
// only through several rules together, and never leaves one out.
func (p *Policy) requestGains(old *Policy, name string, found findings) {
	for r := range p.requests.naming(name) {
		for _, at := range p.placesOf(r, name, old) {
			open := at.guard.opens(r, at.by).without(p.denied(name, at.addr))
			for _, path := range r.paths {
				byPorts := map[string][]string{}
				gains := map[string]Services{}
				for _, method := range r.methods {
					if gained := open.without(old.already(p, r, name, at, method, path.segments)); gained.size() > 0 {
						byPorts[gained.String()], gains[gained.String()] = append(byPorts[gained.String()], method), gained
					}
				}
				for key, methods := range byPorts {
					found.add(r.describe(methods, name+path.text), gains[key])
				}
			}
		}
	}
}

func (r *rule) describe(methods []string, target string) string {
	text := strings.Join(methods, ", ") + " " + target
	if slices.Contains(methods, anyMethod) {
		text = "any request to " + target
	}
	if len(r.cidrs) > 0 {
		text += " in " + strings.Trim(fmt.Sprint(r.cidrs), "[]")
	}
	if r.credential != "" {
		text += fmt.Sprintf(", with the credential %q", r.credential)
	}
	return text
}

// location is an address that stands for all those which two policies treat alike.
type location struct {
	addr  netip.Addr
	by    netip.Prefix
	guard *guard
}

// placesOf lists the kinds of address at which a rule applies.
func (p *Policy) placesOf(r *rule, name string, old *Policy) []location {
	var places []location
	cidrs := r.cidrs
	if len(cidrs) == 0 {
		places = append(places, location{})
		for denial := range old.deny.naming(name) {
			cidrs = append(cidrs, denial.cidrs...)
		}
	}
	for _, cidr := range cidrs {
		for _, addr := range slices.Concat(p.deny.samples(cidr), old.deny.samples(cidr), old.allow.samples(cidr), old.requests.samples(cidr)) {
			by, _ := r.narrowest(addr)
			places = append(places, location{addr, by, guardOf(addr, Site{})})
			if by.IsSingleIP() {
				places = append(places, location{addr, by, &hostGuard})
			}
		}
	}
	slices.SortStableFunc(places, func(a, b location) int { return a.addr.Compare(b.addr) })
	return slices.Compact(places)
}

// already returns the ports on which the old policy p already allows all that the rule r
// of the new policy next does for a method and a path pattern.
func (p *Policy) already(next *Policy, r *rule, name string, at location, method string, path segments) Services {
	var had Services
	if r.credential == "" {
		named, _ := p.byName(name, at.addr, at.guard)
		had.gather(named)
	}
	for earlier, by := range p.requests.matching(name, at.addr) {
		if !earlier.matches(method, path) {
			continue
		}
		// Without a credential a rule also passes plain HTTP, and the workload's own key.
		if earlier.credential == r.credential && p.rivalsStay(earlier, next, r, name, path) {
			had.gather(at.guard.opens(earlier, by))
		}
	}
	return had.merged().without(p.denied(name, at.addr))
}

// rivalsStay reports whether each rule that took requests for a path away from
// earlier, to give them another credential, still takes them from r in next.
func (p *Policy) rivalsStay(earlier *rule, next *Policy, r *rule, name string, path segments) bool {
	ahead := slices.DeleteFunc(slices.Collect(next.requests.naming(name)), func(x *rule) bool { return precedence(x, r) >= 0 })
	for rival := range p.requests.naming(name) {
		if rival.credential == r.credential || precedence(rival, earlier) >= 0 {
			continue
		}
		overlaps := slices.ContainsFunc(rival.paths, func(other pathPattern) bool { return other.mayOverlap(path) })
		if overlaps && !slices.ContainsFunc(ahead, func(x *rule) bool { return x.credential != r.credential && x.includes(rival) }) {
			return false
		}
	}
	return true
}

// includes reports whether a rule of requests matches all that another does, for
// a name that both have.
func (r *rule) includes(other *rule) bool {
	if other.services.without(r.services).size()+other.singles.without(r.singles).size() > 0 || !slices.Equal(r.cidrs, other.cidrs) {
		return false
	}
	for _, method := range other.methods {
		for _, path := range other.paths {
			if !r.matches(method, path.segments) {
				return false
			}
		}
	}
	return true
}
