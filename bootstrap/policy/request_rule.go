package policy

import (
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/spec"
)

// Limits on all of a policy's requests together. Each domain goes into the
// authority's certificate, and a request may be compared with every path.
const (
	MaxRequestDomains = 1000
	MaxRequestPaths   = 2000
)

// anyMethod stands for every method that ParseMethod accepts.
const anyMethod = "*"

// httpRule is what a rule of requests has beyond the others.
type httpRule struct {
	methods    []string
	paths      []pathPattern
	credential string
}

type pathPattern struct {
	text string
	segments
}

// ParseMethod reads one of a rule's methods.
func ParseMethod(text string) (string, error) {
	method := strings.ToUpper(strings.TrimSpace(text))
	switch {
	case method == anyMethod:
	case method == http.MethodConnect || method == http.MethodTrace || method == "TRACK":
		return "", fmt.Errorf("%s is never allowed, because it opens a tunnel or sends a request's headers back", method)
	case method == "" || len(method) > 24 || strings.Trim(method, "ABCDEFGHIJKLMNOPQRSTUVWXYZ-") != "":
		return "", fmt.Errorf(`%q is not a method: write one such as "GET" in each element of the list, or "*" for any`, text)
	}
	return method, nil
}

func (h *httpRule) allowsMethod(method string) bool {
	return slices.ContainsFunc(h.methods, func(m string) bool {
		return m == method || m == anyMethod || m == http.MethodGet && method == http.MethodHead
	})
}

func (h *httpRule) matches(method string, path segments) bool {
	return h.allowsMethod(method) && slices.ContainsFunc(h.paths, func(p pathPattern) bool { return p.covers(path) })
}

func (x *index) fillRequests(texts []spec.RequestRule) error {
	domains, paths := map[string]bool{}, 0
	for i, text := range texts {
		r, err := parseRequestRule(Place{"requests", i}, text)
		if err != nil {
			return err
		}
		for _, domain := range r.domains {
			domains[domain] = true
		}
		if len(domains) > MaxRequestDomains {
			return &RuleError{r.Place, "domains", fmt.Errorf("requests may name %d domains in all: use wildcards, or split the policy", MaxRequestDomains)}
		}
		if paths += len(r.paths); paths > MaxRequestPaths {
			return &RuleError{r.Place, "paths", fmt.Errorf("requests may hold %d paths in all: use wildcards, or split the policy", MaxRequestPaths)}
		}
		x.add(r)
	}
	return nil
}

func parseRequestRule(place Place, text spec.RequestRule) (*rule, error) {
	fail := func(attribute string, err error) (*rule, error) { return nil, &RuleError{place, attribute, err} }
	if len(text.Domains) == 0 || len(text.Methods) == 0 || len(text.Paths) == 0 {
		return fail("", errors.New(`a rule of requests needs domains, methods and paths; every method is "*", and every path "/**"`))
	}
	r, err := parseRule(place, spec.EgressRule{Domains: text.Domains, CIDRs: text.CIDRs, Ports: text.Ports})
	if err != nil {
		return nil, err
	}
	if r.methods, err = parseEach(text.Methods, ParseMethod); err != nil {
		return fail("methods", err)
	}
	paths, err := parseEach(text.Paths, ParsePath)
	if err != nil {
		return fail("paths", err)
	}
	for _, path := range paths {
		r.paths = append(r.paths, pathPattern{path, splitPath(path, true)})
	}
	if r.credential = text.Credential; r.credential == "" {
		return r, nil
	}
	if err := spec.CheckName(r.credential); err != nil {
		return fail("credential", err)
	}
	if slices.Contains(r.domains, "*") {
		return fail("domains", errors.New(`"*" would send the credential to any server that a sandbox chooses: name the servers`))
	}
	return r, nil
}

// CleanRequests is Clean for a rule of requests.
func CleanRequests(r spec.RequestRule) spec.RequestRule {
	r.Domains = respell(r.Domains, ParseDomain)
	r.Methods = respell(r.Methods, ParseMethod)
	r.Paths = respell(r.Paths, ParsePath)
	r.CIDRs = respell(r.CIDRs, ParseCIDR)
	r.Ports = respell(r.Ports, ParsePorts)
	return r
}
