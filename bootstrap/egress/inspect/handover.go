//go:build linux

package inspect

import (
	"context"
	"errors"
	"net"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/policy"
)

// Handover describes a connection that the gateway's service has admitted.
type Handover struct {
	Sandbox, Policy string
	// Flow has the name that the connection carries, and an address of that name.
	Flow policy.Flow
	Site policy.Site
	// Sent is what has been read from the client so far.
	Sent []byte
}

// Event is a decision of the proxy's. Request is empty if it concerns the whole connection.
type Event struct {
	Request policy.Request
	Verdict policy.Verdict
}

// call is a message from the proxy to the service. It has one field set.
type call struct {
	Log  *Event `json:",omitempty"`
	Dial bool   `json:",omitempty"`
	// Done says that the connection has ended in good order.
	Done bool `json:",omitempty"`
}

// dialed answers a call to dial. Without an Error it comes with a connection.
type dialed struct{ Error string }

// Gateway is what the service does for the proxy, on behalf of one connection.
type Gateway struct {
	// Socket is where the proxy takes handovers.
	Socket string
	// Dial connects to the flow's server. Calls may overlap.
	Dial func() (*net.TCPConn, error)
	Log  func(Event)
}

var errCut = errors.New("the connection was cut")

// Hand has the proxy serve a client, and returns when it has finished or ctx ends.
// After an error the caller resets the client, so that no cut answer looks whole.
func (g Gateway) Hand(ctx context.Context, h Handover, client *net.TCPConn) error {
	l, err := dialLink(ctx, g.Socket)
	if err != nil {
		return err
	}
	defer l.Close()
	defer context.AfterFunc(ctx, l.Close)()
	if err := l.send(h, client); err != nil {
		return err
	}
	for {
		var c call
		switch err := l.receive(&c); {
		case err != nil:
			return errCut
		case c.Done:
			return nil
		case c.Log != nil:
			g.Log(*c.Log)
		case c.Dial:
			go g.dialFor(l)
		}
	}
}

// dialFor dials the server and passes the result to the proxy. It ignores a failed send,
// because Hand notices a broken link.
func (g Gateway) dialFor(l *link) {
	server, err := g.Dial()
	if err != nil {
		_ = l.send(dialed{err.Error()}, nil)
		return
	}
	defer server.Close()
	_ = l.send(dialed{}, server)
}
