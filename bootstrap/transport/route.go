package transport

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/url"
	"strconv"
	"strings"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/spec"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/transport/sshconfig"
)

// maxHops ends ProxyJump chains that lead back to themselves.
const maxHops = 8

type role string

const (
	roleHost    role = "host"
	roleBastion role = "bastion"
	roleJump    role = "jump host"
)

// hop is one server on the way to a host, or the host itself.
type hop struct {
	sshconfig.Host
	role        role
	endpoint    Endpoint
	credentials Credentials
	firstUse    bool
	via         *hop // the server that tunnels to this one, if any
}

// route works out how to reach a target. It returns the last hop.
func (d *Dialer) route(ctx context.Context, target Target) (*hop, error) {
	var (
		via  *hop
		host *hop
		err  error
	)
	if target.Bastion != nil {
		if via, err = d.resolve(ctx, roleBastion, *target.Bastion, nil, 0); err == nil {
			via.firstUse = target.TrustOnFirstUse
		}
	}
	if err == nil {
		host, err = d.resolve(ctx, roleHost, target.Endpoint, via, 0)
	}
	if err != nil {
		return nil, fail(spec.Unreachable, stepConnect, err, "Correct the host's address and user, or its entry in ssh_config.")
	}
	host.firstUse = target.TrustOnFirstUse
	return host, nil
}

func (d *Dialer) resolve(ctx context.Context, role role, endpoint Endpoint, via *hop, depth int) (*hop, error) {
	if depth > maxHops {
		return nil, errors.New("ProxyJump leads in a circle")
	}
	h := &hop{role: role, endpoint: endpoint, credentials: d.config.Bastion, via: via}
	if role == roleHost {
		h.credentials = d.config.Host
	}
	user := strings.TrimSpace(cmp.Or(endpoint.User, h.credentials.User))
	err := CheckAddress(endpoint.Address)
	if err == nil && user != "" {
		err = CheckUser(user)
	}
	if err != nil {
		return nil, err
	}
	if h.Host, err = d.sshConfig.Resolve(ctx, cleanAddress(endpoint.Address), user, endpoint.Port); err != nil {
		return nil, fmt.Errorf("ssh_config: %w", err)
	}
	if role == roleBastion {
		h.User = cmp.Or(h.User, d.config.Host.User)
	}
	h.User = cmp.Or(h.User, d.local.User)
	if via != nil || h.ProxyJump == "" {
		return h, nil
	}
	for jump := range strings.SplitSeq(h.ProxyJump, ",") {
		endpoint, err := parseJump(jump)
		if err != nil {
			return nil, err
		}
		if h.via, err = d.resolve(ctx, roleJump, endpoint, h.via, depth+1); err != nil {
			return nil, err
		}
	}
	return h, nil
}

// parseJump reads [ssh://][user@]host[:port].
func parseJump(text string) (Endpoint, error) {
	parsed, err := url.Parse("ssh://" + strings.TrimPrefix(text, "ssh://"))
	if err != nil {
		return Endpoint{}, fmt.Errorf("ssh_config: ProxyJump: %w", err)
	}
	port, _ := strconv.Atoi(parsed.Port()) // digits, or absent and so zero
	return Endpoint{Address: parsed.Hostname(), Port: port, User: parsed.User.Username()}, nil
}

func (h *hop) address() string { return net.JoinHostPort(h.HostName, strconv.Itoa(h.Port)) }

// id is equal for two hops that can share a connection, given the key that
// each insists on.
func (h *hop) id(pin string) string {
	id := fmt.Sprintf("%q", []string{h.User, h.address(), h.ProxyCommand, pin})
	if pin == "" {
		id += strconv.FormatBool(h.firstUse)
	}
	if h.via != nil {
		id += h.via.id(h.via.endpoint.HostKey)
	}
	return id
}
