package fleet

import (
	"context"
	"errors"
	"io"
	"sync"
	"sync/atomic"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/spec"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/transport"
)

// linkKey is what makes two uses of a host the same connection.
type linkKey struct{ host, bastion transport.Endpoint }

func keyOf(target transport.Target) linkKey {
	key := linkKey{host: target.Endpoint}
	if target.Bastion != nil {
		key.bastion = *target.Bastion
		key.bastion.HostKey = ""
	}
	return key
}

// link is the one connection to a host. It remembers a failure too, so that a
// dead host costs one timeout in all.
type link struct {
	target transport.Target
	// turn guards conn and err, and lets a waiter give up with its context.
	turn   chan struct{}
	conn   *transport.Conn
	err    error
	agent  atomic.Pointer[transport.Agent]
	report atomic.Pointer[spec.Report]
}

func newLink(target transport.Target) *link {
	return &link{target: target, turn: make(chan struct{}, 1)}
}

// withTurn runs a step of connecting, and remembers its failure unless that is
// only the caller giving up.
func (l *link) withTurn(ctx context.Context, step func() error) error {
	select {
	case l.turn <- struct{}{}:
		defer func() { <-l.turn }()
	case <-ctx.Done():
		return context.Cause(ctx)
	}
	err := step()
	if ctx.Err() == nil {
		l.err = err
	}
	return err
}

// Host is a pool's name for a link.
type Host struct {
	Name  string
	drain bool
	fleet *Fleet
	link  *link
}

// Report returns what is on the host: as it was first seen in this plan or
// apply, or after our last change.
func (h *Host) Report(ctx context.Context) (*spec.Report, error) {
	l := h.link
	err := l.withTurn(ctx, func() error {
		if l.err != nil || l.report.Load() != nil {
			return l.err
		}
		run := func() (*transport.Agent, error) { return l.conn.Start(ctx) }
		err := h.start(ctx, run)
		// An HTTP/2 server hangs up if its start stalls for two seconds, as on an overloaded host.
		if errors.Is(err, io.ErrUnexpectedEOF) {
			err = h.start(ctx, run)
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	return l.report.Load(), nil
}

// start replaces the agent's session, and takes its first report.
func (h *Host) start(ctx context.Context, run func() (*transport.Agent, error)) error {
	l := h.link
	if l.conn == nil {
		conn, err := h.fleet.dialer.Dial(ctx, l.target)
		if err != nil {
			return err
		}
		l.conn = conn
		// The resources that follow name this host with the key now pinned.
		pinned := l.target
		pinned.HostKey = conn.HostKey()
		h.fleet.links.set(keyOf(pinned), l)
	}
	if old := l.agent.Load(); old != nil {
		_ = old.Close()
	}
	agent, err := run()
	if err != nil {
		return err
	}
	l.agent.Store(agent)
	return h.refresh(ctx)
}

// deliver sends our agent, and talks to that from here on.
func (h *Host) deliver(ctx context.Context) error {
	agents := h.fleet.agents
	h.log(ctx, "delivering the agent")
	return h.link.withTurn(ctx, func() error {
		return h.start(ctx, func() (*transport.Agent, error) {
			return h.link.conn.Install(ctx, func(arch string) ([]byte, string, error) {
				binary, err := h.fleet.binaries.get(arch, func() func() ([]byte, error) {
					return sync.OnceValues(func() ([]byte, error) { return agents.Binary(arch) })
				})()
				return binary, string(agents.Digest(arch)), err
			})
		})
	})
}

// revert goes back to talking to the installed agent, after ours has failed.
func (h *Host) revert(ctx context.Context) {
	_ = h.link.withTurn(ctx, func() error { // the link remembers a failure
		return h.start(ctx, func() (*transport.Agent, error) { return h.link.conn.Start(ctx) })
	})
}

// Keys returns the keys to pin for the host and its bastion, or "" if there has
// been no connection. Call it when no other call to the host is under way.
func (h *Host) Keys() (host, bastion string) {
	if h.link.conn == nil {
		return "", ""
	}
	return h.link.conn.HostKey(), h.link.conn.BastionKey()
}

// machine identifies the running machine, whichever link reaches it. The host must have
// given a report.
func (h *Host) machine() [2]string { return [2]string{h.link.conn.HostKey(), h.Seen().Boot} }

// lockHolder returns h on the link through which this apply holds the machine's lock, or h
// itself if there is no such link.
func (h *Host) lockHolder() *Host {
	held, _ := h.fleet.holders.Load(h.machine())
	if l, ok := held.(*link); ok {
		return &Host{Name: h.Name, drain: h.drain, fleet: h.fleet, link: l}
	}
	return h
}

// Seen returns the latest report, or nil. It never connects.
func (h *Host) Seen() *spec.Report { return h.link.report.Load() }

// log reports the step that the host has come to.
func (h *Host) log(ctx context.Context, message string) {
	if t, ok := ctx.Value(trackerKey{}).(*tracker); ok {
		t.begin(h.Name, message)
	}
	h.fleet.log(ctx, h.Name, message)
}
