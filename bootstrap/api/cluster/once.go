//go:build linux

package cluster

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"time"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/sandbox/control"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/spec"
)

// createOnce makes one sandbox for an idempotency key, whichever hosts the repeats
// arrive at. Each daemon detects repeats on its own host, so the work here is to bring the
// repeats to the same daemon.
func (n *Node) createOnce(ctx context.Context, v *view, call Call) (control.Sandbox, error) {
	key := call.Request.Public.IdempotencyKey
	labels := map[string]string{}
	maps.Copy(labels, call.Request.Labels)
	labels[IdempotencyLabel] = key
	call.Request.Labels = labels

	first, err := n.holder(ctx, v, call)
	if err != nil {
		return control.Sandbox{}, err
	}
	var made control.Sandbox
	if first != nil {
		made, err = n.start(ctx, v, first, call)
	} else {
		made, err = n.place(ctx, v, v.rankedFor(key), call)
	}
	if err != nil {
		return made, err
	}
	// Concurrent repeats can still land on different hosts, if a host refuses one and
	// admits the next, and a lookup can miss the earlier one. The later sandbox is then killed.
	own, _ := v.owner(made.Public.ID)
	if first, err = n.holder(ctx, v, call); err != nil || first == nil || first == own {
		return made, err
	}
	kill := control.Request{Op: control.OpKill, Target: made.Public.ID, Auth: call.Request.Auth}
	_, _ = n.Ask(ctx, made.Public.ID, Call{Request: kill}) // nobody has its ID, so at worst it lasts until its deadline
	return n.start(ctx, v, first, call)
}

// rankedFor orders the hosts by an idempotency key, so that repeats which arrive
// together try them in the same order.
func (v *view) rankedFor(key string) []*host {
	hosts, ranks := v.shuffled(), map[*host]string{}
	for _, h := range hosts {
		ranks[h] = spec.Hash(key + h.Pin)
	}
	slices.SortFunc(hosts, func(a, b *host) int { return cmp.Compare(ranks[a], ranks[b]) })
	return hosts
}

// holder returns the host of the oldest sandbox with the call's idempotency key, or nil.
func (n *Node) holder(ctx context.Context, v *view, call Call) (*host, error) {
	lookup := Call{Request: control.Request{Op: control.OpList, Auth: call.Request.Auth,
		Labels: map[string]string{IdempotencyLabel: call.Request.Public.IdempotencyKey}}}
	var found []control.Sandbox
	giveUp := time.Now().Add(restartGrace + 2*GatherTimeout)
	for hosts := v.shuffled(); ; {
		hosts = slices.DeleteFunc(hosts, func(h *host) bool { return h.suspect() && h.down() > restartGrace })
		gathered, silent := n.gather(ctx, v, hosts, lookup)
		if found = gathered.Sandboxes(); len(found) > 0 {
			break
		}
		if len(silent) == 0 {
			return nil, nil
		}
		// A host whose API answers while its daemon does not may well have the sandbox.
		if up := slices.IndexFunc(silent, func(h *host) bool { return h.down() == 0 }); up >= 0 {
			return nil, silent[up].unreachable()
		} else if time.Now().After(giveUp) { // its daemon hangs, so it is found down and up in turns
			return nil, silent[0].unreachable()
		}
		select {
		case <-time.After(freshFor / 4):
			hosts = silent
		case <-ctx.Done():
			return nil, silent[0].unreachable()
		}
	}
	oldest := slices.MinFunc(found, func(a, b control.Sandbox) int {
		return cmp.Or(a.Started.Compare(b.Started), cmp.Compare(a.Public.ID, b.Public.ID))
	})
	return v.owner(oldest.Public.ID)
}
