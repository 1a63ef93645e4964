//go:build linux

package inspect

import (
	"context"
	"errors"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/spec"
)

// order is a message from root. An empty one only asks for the Status.
type order struct {
	Config  *Config              `json:"config,omitempty"`
	Sandbox string               `json:"sandbox,omitempty"`
	Own     *spec.OwnCredentials `json:"own,omitempty"`
}

// Status answers every order.
type Status struct {
	// Config is the spec.Hash of the one in force.
	Config  string `json:"config"`
	Program string `json:"program"`
	Problem string `json:"problem,omitempty"`
}

func (p *Proxy) serveControl(l *link) {
	var lease order
	defer func() {
		p.mu.Lock()
		defer p.mu.Unlock()
		if p.leases[lease.Sandbox] == lease.Own {
			delete(p.leases, lease.Sandbox)
		}
	}()
	for {
		var o order
		if l.receive(&o) != nil {
			return
		}
		status := Status{Program: p.Program}
		if o.Own != nil {
			p.mu.Lock()
			lease, p.leases[o.Sandbox] = o, o.Own
			p.mu.Unlock()
		}
		if o.Config != nil {
			if err := p.Configure(*o.Config); err != nil {
				status.Problem = err.Error()
			}
		}
		if status.Config = p.settings.Load().hash; l.send(status, nil) != nil {
			return
		}
	}
}

func (p *Proxy) ownCredentials(sandbox string) (spec.OwnCredentials, error) {
	p.mu.Lock()
	own := p.leases[sandbox]
	p.mu.Unlock()
	if own == nil {
		return p.Brought(sandbox)
	}
	return *own, nil
}

// Control is root's connection to the proxy, for one goroutine at a time.
type Control struct{ link *link }

// Connect fails with ErrNotRunning if there is no proxy.
func Connect(ctx context.Context, socket string) (*Control, error) {
	l, err := dialLink(ctx, socket)
	if err != nil {
		return nil, err
	}
	return &Control{l}, nil
}

// Configure returns once config is in force. With nil it changes nothing.
func (c *Control) Configure(ctx context.Context, config *Config) (Status, error) {
	return c.call(ctx, order{Config: config})
}

// Lease gives the proxy one sandbox's own credentials, in place of any that it
// has. It forgets them when this connection ends, however that happens.
func (c *Control) Lease(ctx context.Context, sandbox string, own spec.OwnCredentials) error {
	_, err := c.call(ctx, order{Sandbox: sandbox, Own: &own})
	return err
}

func (c *Control) call(ctx context.Context, o order) (status Status, err error) {
	defer context.AfterFunc(ctx, c.Close)()
	if c.link.send(o, nil) != nil || c.link.receive(&status) != nil {
		return status, errors.New("the inspecting proxy does not answer")
	}
	if status.Problem != "" {
		return status, errors.New(status.Problem)
	}
	return status, nil
}

// Wait returns when either end has closed the connection. No call may follow it.
func (c *Control) Wait() { _ = c.link.receive(new(Status)) }

// Close may be called from any goroutine.
func (c *Control) Close() { c.link.Close() }
