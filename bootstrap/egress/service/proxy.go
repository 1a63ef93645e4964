//go:build linux

package service

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"os"
	"slices"
	"sync/atomic"
	"time"

	"github.com/miekg/dns"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/egress/eventlog"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/policy"
)

const (
	// greetingTimeout is how long a client has to name its server.
	greetingTimeout = 10 * time.Second
	// auditGreetingTimeout is short, because in audit mode a client that waits
	// for the server to speak first is let through when it ends.
	auditGreetingTimeout = time.Second
	dialTimeout          = 10 * time.Second
	maxDials             = 3
)

// session is one connection that the filter sent to the proxy.
type session struct {
	*Service
	box    *sandbox
	client *net.TCPConn
	target netip.AddrPort
	// ctx ends when the session is cut.
	ctx    context.Context //nolint:containedctx // a session is one request
	cancel context.CancelFunc
	// flow is what the session was last allowed as.
	flow atomic.Pointer[policy.Flow]
	// fallback replaces the target's address once that has failed.
	fallback atomic.Pointer[netip.Addr]
}

func (s *Service) serveProxy() error {
	return accept(s.proxy, func(conn net.Conn) {
		client, _ := conn.(*net.TCPConn)
		target, err := originalDestination(client)
		c := &session{Service: s, box: s.sandboxAt(conn.RemoteAddr()), client: client, target: target}
		if err != nil || c.box == nil {
			reset(client)
			return
		}
		c.ctx, c.cancel = context.WithCancel(context.Background())
		defer c.cancel()
		if !c.box.enter(c) {
			s.recordFlow(c.box, c.flowAs("", false), overCap)
			reset(client)
			return
		}
		defer c.box.leave(c)
		c.serve()
	})
}

// cut resets the client first, or the HTTP server might close it in good order.
func (c *session) cut() {
	reset(c.client)
	c.cancel()
}

// accept serves each connection, and closes it afterwards.
func accept(listener net.Listener, serve func(net.Conn)) error {
	for {
		conn, err := listener.Accept()
		if errors.Is(err, net.ErrClosed) {
			return err
		} else if err != nil {
			time.Sleep(10 * time.Millisecond) // out of descriptors, for now
			continue
		}
		go func() {
			defer conn.Close()
			serve(conn)
		}()
	}
}

func (c *session) flowAs(name string, unnamed bool) policy.Flow {
	flow := policy.Flow{Name: name, Unnamed: unnamed, Addr: c.target.Addr(), Port: c.target.Port()}
	if addr := c.fallback.Load(); addr != nil {
		flow.Addr = *addr
	}
	return flow
}

func (c *session) serve() {
	// Unless the connection names its server, it goes by the name that led to it.
	names := c.namesOf(c.box, c.target.Addr())
	unnamed := c.flowAs("", true)
	for _, name := range slices.Backward(names) {
		unnamed.Name = name
		if v := c.decide(c.box, unnamed); v.Allowed && !v.Audited {
			c.holds(c.box, name, c.target.Addr())
			c.pass(unnamed, nil)
			return
		}
	}
	patience := greetingTimeout
	if c.policyOf(c.box).Audits() {
		patience = auditGreetingTimeout
	}
	_ = c.client.SetReadDeadline(time.Now().Add(patience))
	g, err := readGreeting(c.client)
	_ = c.client.SetReadDeadline(time.Time{})
	switch name, named := policy.CleanName(g.serverName); {
	case g.http:
		c.serveHTTP(g.bytes, unnamed.Name)
	case named:
		c.pass(c.flowAs(name, false), g.bytes)
	case len(g.bytes) > 0 || errors.Is(err, os.ErrDeadlineExceeded):
		c.pass(unnamed, g.bytes)
	}
}

// admit judges and logs a flow. It stores the flow first, so that a policy
// which changes meanwhile is applied either here or by the reload.
func (c *session) admit(flow policy.Flow) policy.Verdict {
	previous := c.flow.Swap(&flow)
	verdict := c.decide(c.box, flow)
	needsName := verdict.Allowed && !c.decide(c.box, policy.Flow{Addr: flow.Addr, Port: flow.Port}).Allowed
	if needsName && !c.resolvesTo(flow.Name, flow.Addr) {
		verdict = policy.Verdict{Rule: "default", Reason: "the name does not resolve to that address"}
	}
	if !verdict.Allowed || previous == nil || *previous != flow {
		c.recordFlow(c.box, flow, verdict)
	}
	return verdict
}

// resolvesTo keeps an allowed name from serving as a pass to another name's
// address. A client may rightly use a name that it never looked up, as with
// curl's --connect-to, so we look it up ourselves before refusing.
func (c *session) resolvesTo(name string, addr netip.Addr) bool {
	if c.holds(c.box, name, addr) {
		return true
	}
	verdict := c.policyOf(c.box).Lookup(name)
	if !verdict.Allowed {
		return false
	}
	qtype := dns.TypeA
	if addr.Is6() {
		qtype = dns.TypeAAAA
	}
	event := eventlog.Event{Kind: eventlog.Lookup, Name: name, Protocol: dns.Type(qtype).String()}
	return slices.Contains(c.resolve(c.box, event, verdict, qtype).addrs, addr)
}

// pass joins the client to its server, if the flow is allowed. sent is what
// has been read from the client so far.
func (c *session) pass(flow policy.Flow, sent []byte) {
	if !c.admit(flow).Allowed {
		if len(sent) > 0 && sent[0] == tlsHandshake {
			_, _ = c.client.Write(tlsAccessDenied)
		} else {
			reset(c.client)
		}
		return
	}
	server, err := c.dial(flow)
	if err != nil {
		reset(c.client)
		return
	}
	defer server.Close()
	defer context.AfterFunc(c.ctx, func() { reset(server) })()
	if _, err := server.Write(sent); err == nil {
		relay(c.client, server)
	}
}

// dial connects to the address that the client chose. If that fails it tries
// the name's others, as the client would have, had we not accepted first.
func (c *session) dial(flow policy.Flow) (*net.TCPConn, error) {
	dialer := net.Dialer{Timeout: dialTimeout}
	server, err := dialer.DialTCP(c.ctx, "tcp", netip.AddrPort{}, netip.AddrPortFrom(flow.Addr, flow.Port))
	if err == nil {
		return server, nil
	}
	dials := 1
	for _, addr := range c.addressesOf(c.box, flow.Name) {
		other := flow
		other.Addr = addr
		if addr == flow.Addr || dials == maxDials || !c.decide(c.box, other).Allowed || !c.admit(other).Allowed {
			continue
		}
		dials++
		if server, err = dialer.DialTCP(c.ctx, "tcp", netip.AddrPort{}, netip.AddrPortFrom(addr, flow.Port)); err == nil {
			c.fallback.Store(&addr)
			return server, nil
		}
	}
	return nil, err
}
