package policy

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/spec"
)

// Suggest returns the fewest rules of exact names and addresses that allow the
// flows and nothing else. It never guesses a wildcard or a range.
func Suggest(flows []Flow) []spec.EgressRule {
	// A destination is a rule's one domain or CIDR, and all else but its ports.
	type destination struct {
		name, cidr  string
		protocol    Protocol
		addressOnly bool
	}
	ports := map[destination][]uint16{}
	for _, f := range flows {
		d, addr := destination{protocol: f.Protocol}, Canonical(f.Addr)
		if f.Name != "" && f.Protocol == TCP {
			d.name, d.addressOnly = f.Name, f.Unnamed
		}
		if d.name == "" || guardOf(addr, Site{}) != nil {
			d.cidr = addr.String()
		}
		if f.Protocol != Other && !slices.Contains(ports[d], f.Port) {
			ports[d] = append(ports[d], f.Port)
		}
	}
	rules := map[string]spec.EgressRule{}
	for d, list := range ports {
		if wider := d; !d.addressOnly {
			// An address_only rule also allows connections that name their server.
			wider.addressOnly = true
			if list = slices.DeleteFunc(list, func(port uint16) bool { return slices.Contains(ports[wider], port) }); len(list) == 0 {
				continue
			}
		}
		slices.Sort(list)
		key := fmt.Sprint(d.name == "", d.protocol, d.addressOnly, list)
		if d.name != "" {
			key += d.cidr
		}
		r := rules[key]
		if d.name != "" {
			r.Domains = append(r.Domains, d.name)
		}
		if d.cidr != "" && !slices.Contains(r.CIDRs, d.cidr) {
			r.CIDRs = append(r.CIDRs, d.cidr)
		}
		if r.AddressOnly, r.Ports = d.addressOnly, nil; d.protocol != TCP {
			r.Protocol = d.protocol.String()
		}
		for _, port := range list {
			if d.protocol != ICMP {
				r.Ports = append(r.Ports, strconv.Itoa(int(port)))
			}
		}
		slices.Sort(r.Domains)
		slices.Sort(r.CIDRs)
		rules[key] = r
	}
	var sorted []spec.EgressRule
	for _, key := range slices.Sorted(maps.Keys(rules)) {
		sorted = append(sorted, rules[key])
	}
	return sorted
}

// Unresolved lists the names of flows that Suggest allows by address alone. A
// rule that made them resolve would also open a TCP port.
func Unresolved(flows []Flow) []string {
	usesTCP := map[string]bool{}
	for _, f := range flows {
		usesTCP[f.Name] = usesTCP[f.Name] || f.Protocol == TCP
	}
	maps.DeleteFunc(usesTCP, func(name string, tcp bool) bool { return name == "" || tcp })
	return slices.Sorted(maps.Keys(usesTCP))
}

// HCL writes what Suggest returns as a policy's allow attribute.
func HCL(rules []spec.EgressRule) string {
	if len(rules) == 0 {
		return "allow = []\n"
	}
	var out strings.Builder
	out.WriteString("allow = [\n")
	for _, r := range rules {
		parts := slices.Concat(stringsHCL("domains", r.Domains), stringsHCL("cidrs", r.CIDRs))
		if r.Protocol != "" {
			parts = append(parts, `protocol = "`+r.Protocol+`"`)
		}
		if len(r.Ports) > 0 {
			parts = append(parts, "ports = ["+strings.Join(r.Ports, ", ")+"]")
		}
		if r.AddressOnly {
			parts = append(parts, "address_only = true")
		}
		out.WriteString("  { " + strings.Join(parts, ", ") + " },\n")
	}
	return out.String() + "]\n"
}
