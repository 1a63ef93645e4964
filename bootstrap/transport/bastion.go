package transport

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/spec"
)

// bastionMemory is how long a bastion that did not answer is left alone, so
// that a dead one costs a pool one timeout and not one per host.
const bastionMemory = 30 * time.Second

// bastion is the one connection that all hosts behind a server share.
type bastion struct {
	ready chan struct{} // closed when the fields below are set
	conn  *Conn
	err   error
	at    time.Time
}

// usable is false once the connection is lost, or its failure is older than memory.
func (b *bastion) usable(memory time.Duration) bool {
	select {
	case <-b.ready:
	default:
		return true
	}
	if b.err != nil {
		return time.Since(b.at) < memory
	}
	return b.conn.link.life.Err() == nil
}

func (d *Dialer) bastion(ctx context.Context, h *hop, memory time.Duration) (*Conn, error) {
	id := h.id(h.endpoint.HostKey)
	d.mu.Lock()
	b := d.bastions[id]
	if b == nil || !b.usable(memory) {
		b = &bastion{ready: make(chan struct{})}
		d.bastions[id] = b
		go d.openBastion(b, h, memory)
	}
	d.mu.Unlock()

	select {
	case <-b.ready:
		return b.conn, b.err
	case <-ctx.Done():
		return nil, interrupted(ctx, stepConnect)
	}
}

// openBastion is bound to no caller's context: others wait for it too.
func (d *Dialer) openBastion(b *bastion, h *hop, memory time.Duration) {
	defer close(b.ready)
	b.conn, b.err = d.connect(d.life, h, memory)
	b.at = time.Now()
	if failure, ok := errors.AsType[*spec.Failure](b.err); ok {
		b.err = amend(failure, fmt.Sprintf("%s %s: ", h.role, h.address()), "")
	}
	if b.err == nil {
		// Later callers come with the key that this login has pinned.
		d.mu.Lock()
		defer d.mu.Unlock()
		d.bastions[h.id(b.conn.hostKey)] = b
	}
}
