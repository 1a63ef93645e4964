//go:build linux

package gateway

import (
	"net/netip"
	"strings"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/policy"
)

// ClusterDNS says where the names of a pod's cluster are resolved.
type ClusterDNS struct {
	Domain string `json:"domain"`
	// Servers and Search are from the resolv.conf that the kubelet wrote for the pod.
	Servers []string `json:"servers"`
	Search  []string `json:"search"`
}

// Candidates lists a name in each of the search domains. c may be nil.
func (c *ClusterDNS) Candidates(name string) []string {
	if c == nil {
		return nil
	}
	var names []string
	for _, domain := range c.Search {
		if full, ok := policy.CleanName(name + "." + domain); ok {
			names = append(names, full)
		}
	}
	return names
}

// ServersFor returns the servers to ask for a clean name, or nil unless it is the
// cluster's. c may be nil. A pod's author chooses its servers and the node sends
// the question, so only those inside the site are asked.
func (c *ClusterDNS) ServersFor(name string) []string {
	if c == nil || !strings.HasSuffix(name, "."+c.Domain) {
		return nil
	}
	var servers []string
	for _, server := range c.Servers {
		if addr, err := netip.ParseAddr(server); err == nil && policy.IsInternal(addr) {
			servers = append(servers, server)
		}
	}
	return servers
}
