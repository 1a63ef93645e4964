package policy

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/spec"
)

// Sent is a request that was let through, and the credential that it got, if any.
type Sent struct {
	Destination
	Credential string
}

// SuggestRequests returns rules of exact paths that allow the requests and no others.
func SuggestRequests(requests []Sent) []spec.RequestRule {
	type server struct{ name, cidr, port, credential string }
	type resource struct {
		server
		path string
	}
	methods := map[resource][]string{}
	for _, sent := range requests {
		path, err := NormalPath(sent.Request.Path)
		if err != nil {
			continue
		}
		r := resource{server{name: sent.Name, credential: sent.Credential}, strings.ReplaceAll(path, "*", "%2A")}
		if addr := Canonical(sent.Addr); guardOf(addr, Site{}) != nil {
			r.cidr = addr.String()
		}
		if !httpsPort.Contains(sent.Port) {
			r.port = strconv.Itoa(int(sent.Port))
		}
		if !slices.Contains(methods[r], sent.Request.Method) {
			methods[r] = append(methods[r], sent.Request.Method)
		}
	}
	rules := map[string]spec.RequestRule{}
	for r, list := range methods {
		slices.Sort(list)
		key := fmt.Sprintf("%q %q", r.server, list)
		rules[key] = spec.RequestRule{
			Domains: []string{r.name}, Methods: list, Paths: append(rules[key].Paths, r.path),
			CIDRs: strings.Fields(r.cidr), Ports: strings.Fields(r.port), Credential: r.credential,
		}
	}
	var sorted []spec.RequestRule
	for _, key := range slices.Sorted(maps.Keys(rules)) {
		slices.Sort(rules[key].Paths)
		sorted = append(sorted, rules[key])
	}
	return sorted
}

// RequestsHCL writes what SuggestRequests returns as a policy's requests
// attribute, or nothing for no rules. A normal path has no quote, backslash or
// brace, so none needs escaping.
func RequestsHCL(rules []spec.RequestRule) string {
	if len(rules) == 0 {
		return ""
	}
	var out strings.Builder
	for _, r := range rules {
		parts := slices.Concat(stringsHCL("domains", r.Domains), stringsHCL("methods", r.Methods), stringsHCL("paths", r.Paths), stringsHCL("cidrs", r.CIDRs))
		if len(r.Ports) > 0 {
			parts = append(parts, "ports = ["+strings.Join(r.Ports, ", ")+"]")
		}
		if r.Credential != "" {
			// The host knows the credential's name, and can only guess the resource's.
			parts = append(parts, "credential = sandfleet_credential."+strings.ReplaceAll(r.Credential, ".", "_")+".ref")
		}
		out.WriteString("  { " + strings.Join(parts, ", ") + " },\n")
	}
	return "requests = [\n" + out.String() + "]\n"
}

// stringsHCL returns an attribute that holds a list, or nothing if it is empty.
func stringsHCL(name string, values []string) []string {
	if len(values) == 0 {
		return nil
	}
	return []string{name + ` = ["` + strings.Join(values, `", "`) + `"]`}
}
