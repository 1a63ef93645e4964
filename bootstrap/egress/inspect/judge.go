//go:build linux

package inspect

import (
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/policy"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/spec"
)

func refusal(format string, args ...any) policy.Verdict {
	return policy.Verdict{Inspect: true, Rule: "protected", Reason: fmt.Sprintf(format, args...)}
}

// disguise returns the reason why a server could act on a different request from the
// one that the policy judges, or "" if there is none.
func (s *session) disguise(r *http.Request) string {
	host, port, hasPort := strings.Cut(r.Host, ":")
	if name, _ := policy.CleanName(host); name != s.Flow.Name || hasPort && port != strconv.Itoa(int(s.Flow.Port)) {
		return "the request's host is not the server that the connection is for"
	}
	for name := range r.Header {
		if slices.Contains(spec.OverrideHeaders, spec.FoldHeader(name)) {
			return "the header " + name + " could make the server act on another request"
		}
	}
	// HTTP/2 can carry a space here, which HTTP/1.1 would take for the target's end.
	if strings.ContainsFunc(r.URL.RawQuery, func(r rune) bool { return r <= ' ' }) {
		return "the query holds a space"
	}
	for pair := range strings.FieldsFuncSeq(r.URL.RawQuery, func(r rune) bool { return r == '&' || r == ';' }) {
		key, _, _ := strings.Cut(pair, "=")
		// PHP reads a dot in a parameter's name as an underscore.
		if key, _ = url.QueryUnescape(key); slices.Contains([]string{"_method", ".method"}, strings.ToLower(strings.TrimSpace(key))) {
			return "the parameter _method could make the server act on another request"
		}
	}
	return ""
}

// permit is what the proxy does with a request.
type permit struct {
	policy.Verdict
	// fields are the headers to overwrite.
	fields http.Header
	// secrets are those that the server may know, and so may send back.
	secrets secrets
}

// judge asks the policy, and then finds the credentials.
func (s *session) judge(current *settings, request policy.Request) permit {
	rules := current.policies[s.Policy]
	if rules == nil {
		return permit{Verdict: refusal("the policy has no requests")}
	}
	p := permit{Verdict: rules.DecideRequest(s.Flow, request, s.Site), fields: http.Header{}}
	if !p.Allowed {
		return p
	} else if !p.Inspect {
		return permit{Verdict: refusal("the name is no longer in the policy's requests: connect again")}
	}
	own, err := s.proxy.ownCredentials(s.Sandbox)
	if err != nil {
		return permit{Verdict: refusal("cannot tell whether the sandbox brought credentials: %v", err)}
	}
	for _, name := range rules.Credentials(s.Flow.Name) {
		secret, installed := current.credentials[name]
		p.secrets.addCredential(secret)
		value, brought := own.Values[name]
		if brought {
			secret.Value = value
			p.secrets.addCredential(secret)
		}
		switch {
		case name != p.Credential:
		case !installed:
			return permit{Verdict: refusal("this host does not have the credential %q", name)}
		case brought && value == "":
			return permit{Verdict: refusal("the sandbox's own value of the credential %q has been lost: give it again", name)}
		case secret.Value == "":
			return permit{Verdict: refusal("the credential %q has no value, and the sandbox brought none: pass --credential %[1]s=FILE", name)}
		default:
			p.fields.Set(secret.Field(secret.Value))
		}
	}
	return p.withHeaderRules(own.Headers[s.Flow.Name], request)
}

// withHeaderRules adds a sandbox's own headers. What only audit mode lets through gets none.
func (p permit) withHeaderRules(headers map[string]string, request policy.Request) permit {
	for name, value := range headers {
		p.secrets.addHeader(name, value)
		switch {
		case p.Audited:
		case value == "":
			return permit{Verdict: refusal("the sandbox's own header %s has been lost: give it again", name)}
		case request.Plain:
			return permit{Verdict: refusal("the sandbox's own header %s is never sent over plain HTTP", name)}
		default:
			p.fields.Set(name, value)
		}
	}
	return p
}
