//go:build linux

// Package e2b speaks the protocol of E2B's SDKs. It only translates: the cluster
// package finds the host, and that host's daemon decides what a caller may do.
//
// The API's own address takes REST calls with a tenant's key. A sandbox's address
// takes Connect RPCs and file transfers with the sandbox's access token, or
// passes requests to one of its ports. routes.go lists them all.
package e2b

import (
	"context"
	"net"
	"net/http"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/api/cluster"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/api/guard"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/guest/wire"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/sandbox/control"
)

const (
	// AgentPort is the port whose address leads to commands and files.
	AgentPort = 49983
	// agentVersion tells the SDKs which of their features to offer.
	agentVersion = "0.6.4"

	idHeader   = "E2b-Sandbox-Id"
	portHeader = "E2b-Sandbox-Port"

	// unreadBodyPatience is how long a client has to finish sending a body that the handler did not read.
	unreadBodyPatience = 5 * time.Second
)

// Guests returns the calls to the guest that a request names, on this host.
type Guests func(control.Request) wire.Calls

// A Server answers E2B's clients.
type Server struct {
	node   *cluster.Node
	guests Guests
	// api and agent route the two kinds of address that are not ports.
	api, agent *http.ServeMux
	ports      http.Handler

	logins   guard.Logins
	requests *guard.Quota
	buffers  *guard.Quota
	// doubted counts the checks of tokens for sandboxes that have had too many wrong ones.
	doubted  *guard.Quota
	watchers watchers
	// Patience is how long a transfer may stall.
	Patience time.Duration
}

// New returns a server for a node.
func New(node *cluster.Node, guests Guests) *Server {
	s := &Server{
		node: node, guests: guests, api: http.NewServeMux(), agent: http.NewServeMux(), Patience: guard.StallTimeout,
		requests: guard.NewQuota(guard.MaxRequests, guard.MaxRequestsPerSandbox),
		buffers:  guard.NewQuota(guard.MaxBufferedBytes, guard.MaxBufferedBytes/2),
		doubted:  guard.NewQuota(64, 4),
		watchers: watchers{quota: guard.NewQuota(maxWatchers, maxWatchersPerSandbox), open: map[watcherKey]*watcher{}},
	}
	for _, route := range Routes() {
		switch handler := s.checked(route); route.Needs {
		case APIKey:
			s.api.Handle(route.Pattern, handler)
		case AccessToken:
			s.agent.Handle(route.Pattern, handler)
		case TrafficToken:
			s.ports = handler // a ServeMux would clean the workload's paths
		}
	}
	return s
}

// Idle says that no request is under way.
func (s *Server) Idle() bool { return s.requests.Used() == 0 }

// An address is where in the pool a request is for. It is zero for the API itself.
type address struct {
	id   string
	port uint16
	// named says that the host name holds the address, so that a browser keeps it
	// apart from all others.
	named bool
}

type addressKey struct{}

func (s *Server) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	defer func(control *http.ResponseController) {
		// The server still has to send what is buffered, and to skip the rest of the body.
		_ = control.SetWriteDeadline(time.Now().Add(s.Patience))
		if r.ProtoMajor == 1 {
			_ = control.SetReadDeadline(time.Now().Add(unreadBodyPatience))
		}
	}(http.NewResponseController(w))
	w = guard.Writer(w, s.Patience)
	to, err := addressOf(r.Host, r.Header, s.node.API().Domain)
	if err != nil {
		writeError(w, err)
		return
	}
	release := s.requests.Take(to.id, 1)
	if release == nil {
		writeError(w, failf(http.StatusTooManyRequests, "too many requests are open at once: try again"))
		return
	}
	defer release()
	if to.id == "" {
		s.api.ServeHTTP(w, r)
		return
	} else if !cluster.IsID(to.id) {
		writeError(w, atSandbox(cluster.NotFound()))
		return
	}
	switch sent, err := s.node.Forward(w, r, to.id, to.port != AgentPort || r.URL.Path == "/files"); {
	case err != nil:
		writeError(w, atSandbox(err))
	case sent:
	case to.port == AgentPort:
		s.agent.ServeHTTP(w, r.WithContext(context.WithValue(r.Context(), addressKey{}, to)))
	default:
		s.ports.ServeHTTP(w, r.WithContext(context.WithValue(r.Context(), addressKey{}, to)))
	}
}

var sandboxLabel = regexp.MustCompile(`^([0-9]+)-([a-z0-9]+)$`)

// addressOf reads PORT-ID.DOMAIN, or else the headers. The name wins: a page in a
// browser can set headers, and must not get another sandbox into its own origin.
func addressOf(host string, header http.Header, domain string) (address, error) {
	name, _ := splitHost(host)
	id, port, named := header.Get(idHeader), header.Get(portHeader), false
	if label, ours := strings.CutSuffix(name, "."+domain); ours {
		if match := sandboxLabel.FindStringSubmatch(label); match != nil {
			if id != "" && id != match[2] {
				return address{}, failf(http.StatusBadRequest, "the host name and %s name different sandboxes", idHeader)
			}
			id, port, named = match[2], match[1], true
		}
	}
	if id == "" {
		return address{}, nil
	}
	if port == "" {
		return address{id: id, port: AgentPort}, nil
	}
	number, err := strconv.ParseUint(port, 10, 16)
	if err != nil || number == 0 {
		return address{}, failf(http.StatusBadRequest, "the sandbox's port must be a number from 1 to 65535")
	}
	return address{id: id, port: uint16(number), named: named}, nil
}

func splitHost(host string) (name, port string) {
	name, port, err := net.SplitHostPort(host)
	if err != nil {
		name = host
	}
	return strings.TrimSuffix(strings.ToLower(name), "."), port
}
