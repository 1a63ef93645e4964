//go:build linux

package cluster

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"time"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/sandbox/control"
)

const (
	// maxRefusals is how many hosts that have the profile a create tries.
	maxRefusals = 16
	// maxSilent is how many silent hosts a create waits for, before it skips those known to be down.
	maxSilent = 2
	// restartGrace is how long a silent host may be only restarting its API. For that
	// long, a create with an idempotency key waits to hear whether the host has the
	// sandbox already.
	restartGrace = 10 * time.Second

	// IdempotencyLabel holds a sandbox's idempotency key, so that hosts can look it up.
	IdempotencyLabel = "sandfleet.idempotency-key"
)

// Create starts a sandbox on a host that has room, and returns it with its tokens.
// The request's Public must be set, but for its ID.
func (n *Node) Create(ctx context.Context, call Call) (control.Sandbox, error) {
	v := n.view.Load()
	if call.Request.Public.IdempotencyKey != "" {
		return n.createOnce(ctx, v, call)
	}
	hosts := v.shuffled()
	self := slices.Index(hosts, v.self)
	hosts[0], hosts[self] = hosts[self], hosts[0]
	return n.place(ctx, v, hosts, call)
}

// CreateOn starts a sandbox on the host that an ID or a tag names.
func (n *Node) CreateOn(ctx context.Context, id string, call Call) (control.Sandbox, error) {
	v := n.view.Load()
	h, err := v.owner(id)
	if err != nil {
		return control.Sandbox{}, err
	}
	return n.start(ctx, v, h, call)
}

func (v *view) shuffled() []*host {
	hosts := slices.Collect(maps.Values(v.hosts))
	rand.Shuffle(len(hosts), func(i, j int) { hosts[i], hosts[j] = hosts[j], hosts[i] })
	return hosts
}

// place tries hosts in order, leaving those that failed lately until last. It moves
// on only when it is certain that a host has started nothing.
func (n *Node) place(ctx context.Context, v *view, hosts []*host, call Call) (control.Sandbox, error) {
	var healthy, suspect []*host
	for _, h := range hosts {
		if h.suspect() {
			suspect = append(suspect, h)
		} else {
			healthy = append(healthy, h)
		}
	}
	var outcome refusals
	for _, h := range append(healthy, suspect...) {
		if len(outcome.refused) == maxRefusals || ctx.Err() != nil {
			break
		}
		if h != v.self && (len(outcome.silent) >= maxSilent && h.down() > 0 || h.reach(ctx) != nil) {
			outcome.silent = append(outcome.silent, fmt.Sprintf("host %q does not answer", h.Name))
			continue
		}
		sandbox, err := n.start(ctx, v, h, call)
		switch result := control.ResultOf(err); {
		case result.Reason == control.ReasonNoProfile:
			outcome.lacking = result
		case result.Reason == control.ReasonBadKey: // the tenant is not on every host
			outcome.lacking = cmp.Or(outcome.lacking, result)
		case result.Outcome == control.Refused:
			outcome.refused = append(outcome.refused, fmt.Sprintf("host %q: %s", h.Name, result.Message))
			outcome.reasons = append(outcome.reasons, result.Reason)
		default:
			return sandbox, err
		}
	}
	return control.Sandbox{}, outcome.err()
}

// refusals is why no host took a sandbox.
type refusals struct {
	refused, silent []string
	reasons         []control.Reason
	lacking         *control.Result
}

func (r refusals) err() error {
	const quoted = 3
	causes := slices.Concat(r.refused, r.silent)
	if len(causes) == 0 && r.lacking != nil {
		return r.lacking
	}
	reason := control.ReasonFull
	if same := slices.Compact(r.reasons); len(same) == 1 && len(r.silent) == 0 {
		reason = same[0]
	}
	return control.Endf(control.Refused, "no host took the sandbox: %s", strings.Join(causes[:min(len(causes), quoted)], "; ")).Because(reason)
}

func (n *Node) start(ctx context.Context, v *view, h *host, call Call) (control.Sandbox, error) {
	public := *call.Request.Public
	public.ID = h.newID()
	call.Request.Public = &public
	reply, err := n.ask(ctx, v, h, call)
	if err != nil {
		return control.Sandbox{}, err
	}
	info := control.Request{Op: control.OpInfo, Target: reply.Result.ID, Auth: call.Request.Auth}
	sandbox, err := One(n.ask(ctx, v, h, Call{Request: info}))
	if err != nil { // never a refusal, since the sandbox has started
		return sandbox, control.Endf(control.Failed, "the sandbox started, and then: %v", err).Because(ReasonUnreachable)
	}
	return sandbox, nil
}

// One returns the sandbox that a reply describes.
func One(reply control.Reply, err error) (control.Sandbox, error) {
	if err != nil {
		return control.Sandbox{}, err
	}
	if len(reply.Sandboxes) != 1 || reply.Sandboxes[0].Claim == nil || reply.Sandboxes[0].Public == nil || reply.Sandboxes[0].State == control.Ending {
		return control.Sandbox{}, NotFound()
	}
	return reply.Sandboxes[0], nil
}
