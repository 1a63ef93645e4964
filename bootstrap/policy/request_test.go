package policy_test

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/policy"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/spec"
	"github.com/sandfleet/terraform-provider-sandfleet/test/policytest"
)

// requestRule takes lists as words.
func requestRule(domains, methods, paths, credential string) spec.RequestRule {
	return spec.RequestRule{Domains: strings.Fields(domains), Methods: strings.Fields(methods), Paths: strings.Fields(paths), Credential: credential}
}

func withRequests(rules ...spec.RequestRule) spec.EgressPolicy {
	return spec.EgressPolicy{Requests: rules}
}

func TestExplainRequests(t *testing.T) {
	internal, plain := requestRule("wiki.example.net", "GET", "/**", ""), requestRule("old.example.net", "GET", "/key", "git")
	internal.CIDRs, plain.Ports = []string{"10.0.0.0/24"}, []string{"80", "443"}
	s := withRequests(
		requestRule("git.example.com", "get", "/**", ""),
		requestRule("git.example.com", "GET POST", "/team/repo.git/**", "git"),
		requestRule("api.example.com", "*", "/v1/*/items /@ours/* /p/g%2Fp/**", ""), internal, plain)
	s.Allow = []spec.EgressRule{{Domains: []string{"*.example.com"}, Ports: []string{"22", "443", "8443"}, AddressOnly: true}, {CIDRs: []string{"0.0.0.0/0"}, Ports: []string{"443"}}}
	p := policytest.Compile(t, s)
	for text, want := range map[string]string{
		"POST https://git.example.com/team/repo.git/git-receive-pack":     `allowed by requests[1]: the method and path are listed, and it gets the credential "git"`,
		"https://GIT.example.com/team/repo.git?x=/../":                    "allowed by requests[1]",
		"HEAD https://git.example.com/stranger":                           "allowed by requests[0]",
		"POST https://git.example.com/stranger/repo.git/git-receive-pack": "refused by default",
		"POST https://git.example.com/team/repo.gitx":                     "refused by default",
		"POST https://git.example.com/team/repo.git/../../stranger":       "refused as protected: the path is ambiguous",
		"git.example.com:443":                                             "allowed by requests[0]",
		"git.example.com:22":                                              "refused",
		"https://git.example.com:8443/":                                   "refused",
		"DELETE https://other.example.com/a/../b":                         "allowed by allow[1]",
		"PATCH https://api.example.com/v1/7/items":                        "allowed by requests[2]",
		"TRACE https://api.example.com/v1/7/items":                        "refused as protected",
		"https://api.example.com/v1/items":                                "refused",
		"https://api.example.com/v1/7/8/items":                            "refused",
		"https://api.example.com/v1/7%2F8/items":                          "refused",
		"https://api.example.com/v1/@a%2Fb/items":                         "allowed",
		"https://api.example.com/@ours%2flib":                             "allowed",
		"https://api.example.com/@theirs%2flib":                           "refused",
		"https://api.example.com/p/g%2fp/issues":                          "allowed",
		"https://api.example.com/p/g/p/issues":                            "refused",
		"https://wiki.example.net/page":                                   "allowed by requests[3]: the method and path are listed, provided that",
		"PUT https://wiki.example.net/page":                               "refused by default: no rule of requests",
		"https://old.example.net/key":                                     "allowed by requests[4]",
		"http://old.example.net/key":                                      "refused as protected: requests[4] has a credential",
	} {
		d, err := policy.ParseDestination(text)
		if got := p.Explain(d, policy.Site{}).String(); err != nil || !strings.HasPrefix(got, want) {
			t.Errorf("%s is %s, %v; want %s", text, got, err, want)
		}
	}
}

func TestFaultsInRequests(t *testing.T) {
	for want, rule := range map[string]spec.RequestRule{
		"needs domains, methods and paths": requestRule("a.example.com", "", "/", ""),
		"TRACE is never allowed":           requestRule("a.example.com", "trace", "/", ""),
		"not a method":                     requestRule("a.example.com", "GET,POST", "/", ""),
		"start it with a slash":            requestRule("a.example.com", "GET", "**", ""),
		"is a URL":                         requestRule("a.example.com", "GET", "https://a.example.com/", ""),
		"has a query":                      requestRule("a.example.com", "GET", "/a?b=c", ""),
		"can never match":                  requestRule("a.example.com", "GET", "/a/../b", ""),
		"inside a segment":                 requestRule("a.example.com", "GET", "/a/*.tgz", ""),
		"has braces":                       requestRule("a.example.com", "GET", "/repos/{owner}", ""),
		"any server":                       requestRule("*", "GET", "/", "git"),
		"2000 paths":                       requestRule("a.example.com", "GET", strings.Repeat("/a ", policy.MaxRequestPaths+1), ""),
	} {
		if _, err := policy.Compile(withRequests(rule)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v; want %s", err, want)
		}
	}
}

func TestRemarksOnRequests(t *testing.T) {
	git := requestRule("git.example.com", "GET", "/team/**", "git")
	plain := git
	plain.Ports = []string{"80"}
	beside := func(allow spec.EgressRule) spec.EgressPolicy {
		return spec.EgressPolicy{Requests: []spec.RequestRule{git}, Allow: []spec.EgressRule{allow}}
	}
	for want, s := range map[string]spec.EgressPolicy{
		"allow[0] It would have been a way round requests[0], so it does not apply to git.example.com": beside(spec.EgressRule{Domains: []string{"*.example.com"}}),
		"allow[0] If git.example.com has an address in 0.0.0.0/0, this would have been a way round":    beside(spec.EgressRule{CIDRs: []string{"0.0.0.0/0"}}),
		"requests[0] git.example.com has no effect, because deny[0]":                                   {Requests: []spec.RequestRule{git}, Deny: []spec.EgressRule{{Domains: []string{"*.example.com"}}}},
		"requests[0] It can never match on port 80":                                                    withRequests(plain),
		"requests[0] GTE is not a method":                                                              withRequests(requestRule("a.example.com", "GTE", "/", "")),
		"requests[1] It can never match for git.example.com: requests[0]":                              withRequests(git, requestRule("git.example.com", "HEAD", "/team/*", "other")),
		`would get the credential "git"`:                                                               withRequests(requestRule("*.github.io", "GET", "/", "git")),
		"[]":                                                                                           beside(spec.EgressRule{CIDRs: []string{"10.0.0.0/8"}}),
	} {
		var got []string
		for _, remark := range policytest.Compile(t, s).Review() {
			got = append(got, remark.String()+" "+remark.Text)
		}
		if len(got) > 1 || !strings.Contains(fmt.Sprint(got), want) {
			t.Errorf("got %q; want %s", got, want)
		}
	}
}

func TestGainsOfRequests(t *testing.T) {
	open := spec.EgressPolicy{Allow: []spec.EgressRule{{Domains: []string{"git.example.com"}}}}
	wide, narrow := withRequests(requestRule("git.example.com", "GET POST", "/team/**", "")), withRequests(requestRule("git.example.com", "GET", "/team/*/info", ""))
	for _, c := range []struct {
		old, now spec.EgressPolicy
		want     string
	}{
		{wide, narrow, ""},
		{open, wide, ""},
		{narrow, wide, "GET, POST git.example.com/team/**: tcp 443"},
		{wide, open, "git.example.com: tcp 443"},
		{open, withRequests(requestRule("git.example.com", "*", "/**", "git")), `any request to git.example.com/**, with the credential "git": tcp 443`},
	} {
		if got := strings.Join(policytest.Compile(t, c.now).Gains(policytest.Compile(t, c.old)), "\n"); got != c.want {
			t.Errorf("got %q; want %q", got, c.want)
		}
	}
}

// eachRequest visits the world's requests to a few names, addresses and ports.
func eachRequest(visit func(policy.Destination)) {
	for _, name := range []string{"a.example.com", "b.example.com"} {
		for _, addr := range []string{"198.51.100.2", "203.0.113.1", "10.1.0.1"} {
			for _, port := range []uint16{80, 443} {
				for _, request := range policytest.Requests() {
					request.Plain = port == 80
					visit(policy.Destination{Flow: policy.Flow{Name: name, Addr: netip.MustParseAddr(addr), Port: port}, Request: request})
				}
			}
		}
	}
}

func TestEveryNewRequestIsAGain(t *testing.T) {
	t.Parallel()
	rapid.Check(t, func(t *rapid.T) {
		before := policytest.Spec(t)
		before.Audit, before.Requests = false, policytest.RequestRules(t)
		after := before
		// A selection in another order makes changes small enough to be missed.
		after.Requests = rapid.Permutation(slices.Concat(before.Requests, before.Requests)).Draw(t, "order")
		if after.Requests = after.Requests[:len(before.Requests)]; rapid.Bool().Draw(t, "afresh") {
			after.Requests = policytest.RequestRules(t)
		}
		old, now := policytest.Compile(t, before), policytest.Compile(t, after)
		if gains := now.Gains(now); len(gains) > 0 {
			t.Fatalf("a policy gains %q over itself", gains)
		}
		if len(now.Gains(old)) > 0 {
			return
		}
		eachRequest(func(d policy.Destination) {
			was, is := old.DecideRequest(d.Flow, d.Request, site), now.DecideRequest(d.Flow, d.Request, site)
			if is.Allowed && (!was.Allowed || is.Credential != "" && is.Credential != was.Credential) {
				t.Fatalf("%s at %s was %s and is %s, with no gain", d, d.Addr, was, is)
			}
		})
	})
}

func TestNoAllowRuleIsAWayRoundRequests(t *testing.T) {
	t.Parallel()
	rapid.Check(t, func(t *rapid.T) {
		s := policytest.Spec(t)
		s.Audit, s.Requests = false, policytest.RequestRules(t)
		p := policytest.Compile(t, s)
		s.Allow = nil
		alone := policytest.Compile(t, s)
		eachRequest(func(d policy.Destination) {
			if !p.Inspects(d.Name) || !p.InspectedPorts().Contains(d.Port) {
				return
			}
			if got, want := p.DecideRequest(d.Flow, d.Request, site), alone.DecideRequest(d.Flow, d.Request, site); got.Allowed != want.Allowed {
				t.Fatalf("%s at %s is %s, but without allow rules %s", d, d.Addr, got, want)
			}
		})
	})
}

func TestSuggestedRequestsAllowWhatWasAudited(t *testing.T) {
	audit := withRequests(requestRule("*.example.com", "GET", "/a/**", "git"))
	audit.Audit = true
	p := policytest.Compile(t, audit)
	var sent []policy.Sent
	for _, text := range []string{"https://a.example.com/a/b", "POST https://a.example.com/*/${x}", "PUT https://a.example.com/*/${x}"} {
		d, _ := policy.ParseDestination(text)
		sent = append(sent, policy.Sent{Destination: d, Credential: p.Explain(d, site).Credential})
	}
	rules := policy.SuggestRequests(sent)
	const want = `requests = [
  { domains = ["a.example.com"], methods = ["POST", "PUT"], paths = ["/%2A/$%7Bx%7D"] },
  { domains = ["a.example.com"], methods = ["GET"], paths = ["/a/b"], credential = sandfleet_credential.git.ref },
]
`
	if got := policy.RequestsHCL(rules); got != want {
		t.Errorf("got\n%s", got)
	}
	for _, s := range sent {
		if v := policytest.Compile(t, withRequests(rules...)).Explain(s.Destination, site); !v.Allowed || v.Credential != s.Credential {
			t.Errorf("%s is %s", s, v)
		}
	}
}
