//go:build linux

// Package cluster lets any host of a pool answer for any sandbox, with no shared
// state. It knows no client's protocol.
//
// A sandbox's ID starts with the tag of its host, and a request goes there in one
// hop, over mutual TLS. The hop adds no authority: the request still carries the
// caller's key or token, and the daemon of the sandbox's host checks it.
package cluster

import (
	"context"
	"crypto/rand"
	"encoding/hex"
	"regexp"
	"sync/atomic"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/apicert"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/sandbox/control"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/spec"
)

// ReasonUnreachable marks the answer about a host that did not answer. Unless its
// outcome is Refused, the host may have done what it was asked.
const ReasonUnreachable control.Reason = "unreachable"

// A Call is one request to a daemon, whose answer has no stream.
type Call struct {
	Request control.Request `json:"request"`
	Task    *control.Task   `json:"task,omitempty"`
}

// Daemon makes a call to this host's daemon. Its errors are *control.Result.
type Daemon func(context.Context, Call) (control.Reply, error)

// A Node is one host's view of the pool.
type Node struct {
	daemon Daemon
	view   atomic.Pointer[view]
}

// view is one configuration. It is replaced whole, and never changed.
type view struct {
	api  spec.API
	hash string
	self *host
	// hosts includes self, and is by tag.
	hosts map[string]*host
}

// New returns a node, which must be configured before it is used.
func New(daemon Daemon) *Node { return &Node{daemon: daemon} }

// Configure takes a new list of peers. Requests under way are not disturbed.
func (n *Node) Configure(api spec.API, identity *apicert.Identity) error {
	self, err := identity.Among(api.Peers)
	if err != nil {
		return err
	}
	next := &view{api: api, hash: spec.Hash(api), hosts: map[string]*host{}}
	for _, peer := range api.Peers {
		next.hosts[peer.Tag()] = newHost(peer, api.Endpoint(peer), identity)
	}
	next.self = next.hosts[self.Tag()]
	if previous := n.view.Swap(next); previous != nil {
		for _, h := range previous.hosts {
			h.calls.CloseIdleConnections()
			h.bulk.CloseIdleConnections()
		}
	}
	return nil
}

// API returns the settings in force.
func (n *Node) API() spec.API { return n.view.Load().api }

const randomBytes = 16

var idPattern = regexp.MustCompile(`^[0-9a-f]{44}$`)

func (h *host) newID() string {
	random := make([]byte, randomBytes)
	_, _ = rand.Read(random) // it never fails
	return h.Tag() + hex.EncodeToString(random)
}

// TagOf returns the part of an ID that names its host.
func TagOf(id string) string { return id[:min(len(id), spec.APITagLength)] }

// IsID says that text has the form of an ID.
func IsID(text string) bool { return idPattern.MatchString(text) }

// NotFound is the answer about a sandbox that does not exist, or is someone else's.
func NotFound() *control.Result {
	return control.Endf(control.Failed, "the sandbox was not found").Because(control.ReasonNotFound)
}

// owner returns the host whose tag an ID starts with. A host that has left the pool
// has no sandboxes.
func (v *view) owner(id string) (*host, error) {
	if h := v.hosts[TagOf(id)]; h != nil {
		return h, nil
	}
	return nil, NotFound()
}

// Local makes a call to this host's daemon.
func (n *Node) Local(ctx context.Context, call Call) (control.Reply, error) {
	return n.daemon(ctx, call)
}

// Ask makes a call to the daemon of the host that an ID or a tag names.
func (n *Node) Ask(ctx context.Context, id string, call Call) (control.Reply, error) {
	v := n.view.Load()
	h, err := v.owner(id)
	if err != nil {
		return control.Reply{}, err
	}
	return n.ask(ctx, v, h, call)
}

func (n *Node) ask(ctx context.Context, v *view, h *host, call Call) (control.Reply, error) {
	if h == v.self {
		return n.daemon(ctx, call)
	}
	if err := h.reach(ctx); err != nil {
		return control.Reply{}, err
	}
	return h.call(ctx, call)
}

// ReasonOf returns the reason of the Result in err, or "".
func ReasonOf(err error) control.Reason { return control.ResultOf(err).Reason }
