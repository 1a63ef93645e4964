package policytest

import (
	"pgregory.net/rapid"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/policy"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/spec"
)

// Credentials are the names that the world's rules use.
var Credentials = []string{"one", "two"}

var (
	methodRules = []string{"GET", "HEAD", "POST", "*"}
	methods     = []string{"GET", "HEAD", "POST", "DELETE"}
	pathRules   = []string{"/", "/**", "/*", "/a", "/a/", "/a/*", "/a/**", "/*/b", "/**/b", "/a/**/b", "/a%2Fb", "/@s/*"}
	paths       = []string{"/", "/a", "/a/", "/b", "/a/b", "/%61/b", "/c/b", "/a/c", "/a/c/b", "/a%2Fb", "/@s%2fp", "/a/../b", "/a//b", "/a/b;c"}
)

// RequestRules draws valid rules of requests, on ports 443 and 80.
func RequestRules(t *rapid.T) []spec.RequestRule {
	return rapid.SliceOfN(rapid.Custom(func(t *rapid.T) spec.RequestRule {
		return spec.RequestRule{
			Domains: some(t, []string{"a.example.com", "*.example.com", "example.net"}, 1, 2),
			Methods: some(t, methodRules, 1, 2), Paths: some(t, pathRules, 1, 2), Ports: some(t, []string{"443", "80"}, 0, 2),
			CIDRs:      rapid.SampledFrom([][]string{nil, nil, nil, {"10.0.0.0/8"}, {"198.51.100.0/30"}}).Draw(t, "cidrs"),
			Credential: rapid.SampledFrom(append([]string{""}, Credentials...)).Draw(t, "credential"),
		}
	}), 0, 4).Draw(t, "requests")
}

// Requests lists every request of the world that is inside TLS.
func Requests() []policy.Request {
	var requests []policy.Request
	for _, method := range methods {
		for _, path := range paths {
			requests = append(requests, policy.Request{Method: method, Path: path})
		}
	}
	return requests
}
