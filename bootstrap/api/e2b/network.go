//go:build linux

package e2b

import (
	"net/http"
	"strings"

	"golang.org/x/net/http/httpguts"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/api/cluster"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/sandbox/control"
)

// egress is the part of a sandbox's network settings that can change while it runs.
type egress struct {
	Allow []string `json:"allowOut"`
	Deny  []string `json:"denyOut"`
	Rules map[string][]struct {
		Transform struct {
			Headers map[string]string `json:"headers"`
		} `json:"transform"`
	} `json:"rules"`
}

type network struct {
	egress
	Public *bool `json:"allowPublicTraffic"`
	// Localhost asks that ports on the guest's loopback be reachable, as all are.
	Localhost *bool  `json:"exposeLocalhostPorts"`
	MaskHost  string `json:"maskRequestHost"`
}

const portPlaceholder = "${PORT}"

func (n network) apply(start *cluster.Call, tenant control.Tenant, allowInternet *bool) error {
	const maxHost = 255
	switch {
	case n.Public != nil && *n.Public && !tenant.PublicPorts:
		return failf(http.StatusForbidden, "allowPublicTraffic needs public_ports = true on the sandfleet_tenant %q", tenant.Name)
	case isFalse(n.Localhost):
		return unsupported("hiding the ports of a sandbox's loopback", "")
	case len(n.MaskHost) > maxHost || !httpguts.ValidHostHeader(strings.ReplaceAll(n.MaskHost, portPlaceholder, "1")):
		return failf(http.StatusBadRequest, "maskRequestHost is not a host name with an optional port")
	case len(n.Allow)+len(n.Deny)+len(n.Rules) > 0 || allowInternet != nil && !*allowInternet:
		return unsupported("network rules for one sandbox", "")
	}
	start.Request.Public.PrivatePorts = isFalse(n.Public)
	return nil
}
