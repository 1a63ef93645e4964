//go:build linux

package e2b

import (
	"context"
	"errors"
	"maps"
	"net/http"
	"strings"
	"time"

	"golang.org/x/net/http/httpguts"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/api/cluster"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/policy"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/sandbox/control"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/spec"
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
	// Public can only close ports that the tenant has open. Older SDKs send true unasked.
	Public *bool `json:"allowPublicTraffic"`
	// Localhost asks that ports on the guest's loopback be reachable, as all are.
	Localhost *bool  `json:"exposeLocalhostPorts"`
	MaskHost  string `json:"maskRequestHost"`
}

const portPlaceholder = "${PORT}"

func (n network) apply(start *cluster.Call, allowInternet *bool) (err error) {
	const maxHost = 255
	switch {
	case isFalse(n.Localhost):
		return unsupported("hiding the ports of a sandbox's loopback", "")
	case len(n.MaskHost) > maxHost || !httpguts.ValidHostHeader(strings.ReplaceAll(n.MaskHost, portPlaceholder, "1")):
		return failf(http.StatusBadRequest, "maskRequestHost is not a host name with an optional port")
	}
	if own := n.credentials(); len(own.Headers) > 0 {
		start.Task.Credentials = own
	}
	start.Request.Public.PrivatePorts = isFalse(n.Public)
	start.Request.Network, err = n.narrowing(allowInternet)
	return err
}

func (e egress) narrowing(allowInternet *bool) (spec.NetworkRules, error) {
	rules := spec.NetworkRules{Allow: e.Allow, Deny: e.Deny}
	if isFalse(allowInternet) {
		rules.Deny = append(rules.Deny, spec.AnyAddress)
	}
	if _, err := policy.CompileNarrowing(rules); err != nil {
		return rules, failf(http.StatusBadRequest, "the network rules are not valid: %v", err)
	}
	return rules, nil
}

// credentials are the headers that the gateway adds for this sandbox. They go to its
// supervisor, and nothing reads them back.
func (e egress) credentials() *spec.OwnCredentials {
	own := &spec.OwnCredentials{Headers: map[string]map[string]string{}}
	for domain, rules := range e.Rules {
		headers := map[string]string{}
		for _, rule := range rules {
			maps.Copy(headers, rule.Transform.Headers)
		}
		if len(headers) > 0 {
			own.Headers[domain] = headers
		}
	}
	return own
}

// updateNetwork replaces all of a sandbox's own rules.
func updateNetwork(c *call) error {
	var settings struct {
		egress
		AllowInternet *bool `json:"allow_internet_access"`
	}
	if err := c.settings(&settings); err != nil {
		return err
	}
	rules, err := settings.narrowing(settings.AllowInternet)
	if err != nil {
		return err
	}
	use := control.Request{Op: control.OpUse, Saving: control.Saving{StayPaused: true}}
	if _, err := c.ask(use, &control.Task{Kind: control.TaskNone}); err != nil { // this wakes an idle sandbox
		return err
	}
	before, err := cluster.One(c.ask(control.Request{Op: control.OpInfo}, nil))
	if err != nil {
		return err
	}
	// A client that hangs up must not leave half of the change.
	ask := func(request control.Request, task *control.Task) error {
		var cancel context.CancelFunc
		c.ctx, cancel = context.WithTimeout(context.WithoutCancel(c.ctx), time.Minute)
		defer cancel()
		_, err := c.ask(request, task)
		return err
	}
	// The rules go first, because they can be put back and the old header values cannot.
	if err := ask(control.Request{Op: control.OpNetwork, Network: rules}, nil); err != nil {
		return err
	}
	if err := ask(use, &control.Task{Kind: control.TaskCredentials, Credentials: settings.credentials()}); err != nil {
		return errors.Join(err, ask(control.Request{Op: control.OpNetwork, Network: before.Network}, nil))
	}
	return c.answer(http.StatusNoContent, nil)
}
