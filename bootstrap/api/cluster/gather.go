//go:build linux

package cluster

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/sandbox/control"
)

// GatherTimeout is the longest that a question to every host takes.
const GatherTimeout = 5 * time.Second

// Gathered is what the hosts said.
type Gathered struct {
	Replies []control.Reply
	// Silent names the hosts that gave no answer.
	Silent []string
}

// Sandboxes returns those of all the replies.
func (g Gathered) Sandboxes() []control.Sandbox {
	var all []control.Sandbox
	for _, reply := range g.Replies {
		all = append(all, reply.Sandboxes...)
	}
	return all
}

// Gather makes a call to every host at once. A host that does not know the
// caller's key holds nothing of the caller's, so it is not counted as silent.
func (n *Node) Gather(ctx context.Context, call Call) Gathered {
	v := n.view.Load()
	gathered, _ := n.gather(ctx, v, v.shuffled(), call)
	return gathered
}

func (n *Node) gather(ctx context.Context, v *view, hosts []*host, call Call) (g Gathered, silent []*host) {
	ctx, cancel := context.WithTimeout(ctx, GatherTimeout)
	defer cancel()
	var mu sync.Mutex
	var asked sync.WaitGroup
	for _, h := range hosts {
		asked.Go(func() {
			reply, err := n.ask(ctx, v, h, call)
			// Keep only the sandboxes that were created through the API, are not ending, and
			// have the answering host's tag in their ID.
			reply.Sandboxes = slices.DeleteFunc(reply.Sandboxes, func(s control.Sandbox) bool {
				if s.Claim == nil || s.Public == nil || s.State == control.Ending {
					return true
				}
				owner, _ := v.owner(s.Public.ID)
				return owner != h
			})
			mu.Lock()
			defer mu.Unlock()
			if err == nil {
				g.Replies = append(g.Replies, reply)
			} else if ReasonOf(err) != control.ReasonBadKey {
				g.Silent, silent = append(g.Silent, h.Name), append(silent, h)
			}
		})
	}
	asked.Wait()
	slices.Sort(g.Silent)
	return g, silent
}
