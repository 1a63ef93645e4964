package sshconfig

import (
	"context"
	"net"
	"slices"
	"strconv"
	"strings"
)

// onNetwork reports whether a local interface has an address in one of the
// comma-separated networks.
func onNetwork(list string) bool {
	addresses, _ := net.InterfaceAddrs() // with none known, nothing matches
	for cidr := range strings.SplitSeq(list, ",") {
		_, network, err := net.ParseCIDR(cidr)
		if err == nil && slices.ContainsFunc(addresses, func(address net.Addr) bool {
			own, ok := address.(*net.IPNet)
			return ok && network.Contains(own.IP)
		}) {
			return true
		}
	}
	return false
}

// canonicalize completes a short name with the first of CanonicalDomains
// under which it resolves. The second result says whether the option is on.
func (e *evaluation) canonicalize(ctx context.Context, name string) (string, bool) {
	mode := strings.ToLower(e.get("canonicalizehostname"))
	if mode != "always" && !yes(mode) {
		return name, false
	}
	maxDots, err := strconv.Atoi(e.get("canonicalizemaxdots"))
	if err != nil {
		maxDots = 1
	}
	proxied := orNone(e.get("proxyjump")) != "" || orNone(e.get("proxycommand")) != ""
	if proxied && mode != "always" || net.ParseIP(name) != nil || strings.Count(name, ".") > maxDots {
		return name, true
	}
	for _, domain := range e.options["canonicaldomains"] {
		if _, err := net.DefaultResolver.LookupHost(ctx, name+"."+domain+"."); err == nil {
			return name + "." + domain, true
		}
	}
	return name, true
}
