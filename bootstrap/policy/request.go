package policy

import (
	"cmp"
	"fmt"
	"maps"
	"net/netip"
	"net/url"
	"slices"
	"strings"
)

// Request is what rules see of an HTTP request.
type Request struct {
	Method string
	// Path is as it was sent, without the query.
	Path string
	// Plain says that the request is not inside TLS.
	Plain bool
}

// Destination is a connection, and perhaps a request on it.
type Destination struct {
	Flow
	// Request has no Method if only the connection is meant.
	Request Request
}

// ParseDestination reads what ParseFlow does, and a method followed by a URL. A
// URL alone stands for a GET.
func ParseDestination(text string) (Destination, error) {
	method, target := "GET", strings.TrimSpace(text)
	words := strings.Fields(target)
	if len(words) == 2 {
		method, target = strings.ToUpper(words[0]), words[1]
	}
	scheme, rest, _ := strings.Cut(target, "://")
	if scheme = strings.ToLower(scheme); scheme != "http" && scheme != "https" {
		if len(words) == 2 {
			return Destination{}, fmt.Errorf(`%q is not a request: write a method and a whole URL, as in "POST https://example.com/path"`, text)
		}
		flow, err := ParseFlow(target)
		return Destination{Flow: flow}, err
	}
	if strings.Trim(method, "ABCDEFGHIJKLMNOPQRSTUVWXYZ-") != "" {
		return Destination{}, fmt.Errorf(`%q does not start with one method, such as "POST"`, text)
	}
	// The path is cut out by hand, so that it is judged as it is written.
	rest, _, _ = strings.Cut(rest, "#")
	rest, _, _ = strings.Cut(rest, "?")
	host, path, _ := strings.Cut(rest, "/")
	flow, err := ParseFlow(scheme + "://" + host)
	return Destination{flow, Request{method, "/" + path, scheme == "http"}}, err
}

// String gives a request in the form that ParseDestination reads.
func (d Destination) String() string {
	u := url.URL{Scheme: "https", Host: fmt.Sprintf("%s:%d", d.Name, d.Port)}
	if u.Host = strings.TrimSuffix(u.Host, ":443"); d.Request.Plain {
		u.Scheme, u.Host = "http", strings.TrimSuffix(fmt.Sprintf("%s:%d", d.Name, d.Port), ":80")
	}
	return d.Request.Method + " " + u.String() + d.Request.Path
}

// Inspects reports whether a name is in requests. Given a pattern, it reports
// whether all of its names are.
func (p *Policy) Inspects(name string) bool {
	for range p.requests.naming(name) {
		return true
	}
	return false
}

// InspectedDomains lists the domains of requests, in order.
func (p *Policy) InspectedDomains() []string { return slices.Sorted(maps.Keys(p.requests.byDomain)) }

// InspectedPorts is the TCP ports of requests.
func (p *Policy) InspectedPorts() Ports { return p.inspectedPorts }

// Credentials lists the credentials that requests to a name can get, or with an
// empty name all that the policy uses.
func (p *Policy) Credentials(name string) []string {
	rules := p.requests.rules
	if name != "" {
		rules = slices.Collect(p.requests.naming(name))
	}
	var names []string
	for _, r := range rules {
		if r.credential != "" && !slices.Contains(names, r.credential) {
			names = append(names, r.credential)
		}
	}
	return names
}

// requestRules returns the rules of requests that open a flow's port at its
// address, in order of precedence.
func (p *Policy) requestRules(f Flow, guard *guard) []*rule {
	var rules []*rule
	for r, by := range p.requests.matching(f.Name, Canonical(f.Addr)) {
		if guard.opens(r, by).Contains(f.Protocol, f.Port) {
			rules = append(rules, r)
		}
	}
	slices.SortFunc(rules, precedence)
	return rules
}

// precedence puts rules with a credential first, and otherwise keeps them as written.
func precedence(a, b *rule) int {
	if has, other := a.credential != "", b.credential != ""; has && !other {
		return -1
	} else if other && !has {
		return 1
	}
	return cmp.Compare(a.Index, b.Index)
}

// DecideRequest judges a request on a flow. For a name that is not in requests,
// that is the flow's own verdict.
func (p *Policy) DecideRequest(f Flow, request Request, site Site) Verdict {
	verdict := p.Decide(f, site)
	if !verdict.Inspect {
		return verdict
	}
	refuse := func(rule, format string, args ...any) Verdict {
		return Verdict{Inspect: true, Rule: rule, Reason: fmt.Sprintf(format, args...)}
	}
	if method, err := ParseMethod(request.Method); err != nil || method != request.Method || method == anyMethod {
		return refuse("protected", "no rule can allow this method")
	}
	normal, err := NormalPath(request.Path)
	if err != nil {
		return refuse("protected", "the path is ambiguous: %v", err)
	}
	path, guard := splitPath(normal, false), guardOf(Canonical(f.Addr), site)
	refusal := refuse("default", "no rule of requests allows this method and path")
	for _, r := range p.requestRules(f, guard) {
		switch {
		case !r.matches(request.Method, path):
		case r.credential == "":
			return Verdict{Allowed: true, Inspect: true, Rule: r.String(), Reason: "the method and path are listed"}
		case request.Plain:
			refusal = refuse("protected", "%s has a credential, which is never sent over plain HTTP", r)
		default:
			return Verdict{Allowed: true, Inspect: true, Credential: r.credential, Rule: r.String(),
				Reason: fmt.Sprintf("the method and path are listed, and it gets the credential %q", r.credential)}
		}
	}
	if p.audit && guard == nil {
		return Verdict{Allowed: true, Audited: true, Inspect: true, Rule: "audit", Reason: auditReason}
	}
	return refusal
}

// Explain is Predict for a destination that may hold a request.
func (p *Policy) Explain(d Destination, site Site) Verdict {
	verdict := p.Predict(d.Flow, site)
	if !verdict.Inspect || d.Request.Method == "" {
		return verdict
	}
	if d.Addr.IsValid() {
		return p.DecideRequest(d.Flow, d.Request, site)
	}
	var best Verdict
	for _, d.Addr = range p.addressesToTry(d.Name) {
		v := p.DecideRequest(d.Flow, d.Request, site)
		if v.Allowed && !v.Audited {
			if d.Addr.IsValid() {
				v.Reason += ", provided that the name resolves into the rule's cidrs"
			}
			return v
		}
		if v.Inspect && (!best.Inspect || v.Allowed) {
			best = v
		}
	}
	return best
}

// addressesToTry returns an unknown public address, then one from each part of
// the CIDRs that rules of requests give for a name.
func (p *Policy) addressesToTry(name string) []netip.Addr {
	addrs := []netip.Addr{{}}
	for r := range p.requests.naming(name) {
		for _, cidr := range r.cidrs {
			addrs = append(addrs, p.deny.samples(cidr)...)
		}
	}
	return addrs
}
