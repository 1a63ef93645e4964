//go:build linux

package service

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/miekg/dns"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/egress/relay"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/policy"
)

// session is one connection that the filter sent to the proxy.
type session struct {
	*Service
	box    *sandbox
	target netip.AddrPort
	// expected is the flow by the most permissive name that led to the target.
	// It is Unnamed if the client need not name the server.
	expected policy.Flow
	// ctx ends when the session is cut.
	ctx    context.Context //nolint:containedctx // a session is one request
	cancel context.CancelFunc
	// flow is what the session was last judged as.
	flow atomic.Pointer[policy.Flow]
	// resolved is the last flow whose name was found to have its address.
	resolved atomic.Pointer[policy.Flow]
	pair     atomic.Pointer[relay.Pair]
	// inspected says that the inspecting proxy serves the session.
	inspected atomic.Bool

	// mu lets cut read client. The session's own goroutine sets it once, and needs no lock to read it.
	mu     sync.Mutex
	client *net.TCPConn
	// early is the connection that was made while the client's was held, until dial takes it.
	early *net.TCPConn
}

func (s *Service) newSession(box *sandbox, target netip.AddrPort) *session {
	c := &session{Service: s, box: box, target: target}
	c.ctx, c.cancel = context.WithCancel(context.Background())
	const refused, needsName, needsNoName = 0, 1, 2
	rules := s.rulesOf(box)
	rank := func(name string) int {
		if v := rules.decide(c.flowAs(name, true)); v.Allowed && !v.Audited {
			return needsNoName
		} else if rules.decide(c.flowAs(name, false)).Allowed {
			return needsName
		}
		return refused
	}
	name := box.grants.bestName(target, rules, rank)
	c.expected = c.flowAs(name, rank(name) == needsNoName)
	return c
}

func (c *session) flowAs(name string, unnamed bool) policy.Flow {
	return policy.Flow{Name: name, Unnamed: unnamed, Addr: c.target.Addr(), Port: c.target.Port()}
}

// cut resets the session's connections. The client's is gone when it returns.
func (c *session) cut() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.client != nil {
		relay.Reset(c.client)
	}
	c.cancel()
}

var notResolving = policy.Verdict{Rule: "default", Reason: "the name does not resolve to that address"}

// mayGoOn judges an open session by the current rules.
func (c *session) mayGoOn() policy.Verdict {
	flow := c.currentFlow()
	verdict := c.decide(c.box, flow)
	switch {
	case c.flow.Load() == nil:
		return verdict
	case verdict.Allowed && verdict.Inspect != c.inspected.Load():
		return policy.Verdict{Rule: verdict.Rule, Reason: "the name has been added to requests, or taken out"}
	case verdict.Allowed && c.resolved.Load() != c.flow.Load() && !c.decide(c.box, c.flowAs("", false)).Allowed && !c.box.grants.touch(grant{flow.Name, flow.Addr}):
		// The address alone was enough when the session began, so its name may be false.
		return notResolving
	}
	return c.guardInspected(flow, verdict)
}

func (c *session) currentFlow() policy.Flow { return *cmp.Or(c.flow.Load(), &c.expected) }

// setClient reports false if the session has been cut.
func (c *session) setClient(client *net.TCPConn) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.client = client; c.ctx.Err() != nil {
		relay.Reset(client)
	}
	return c.ctx.Err() == nil
}

func (c *session) end() {
	if c.early != nil && c.flow.Load() == nil {
		// The server has seen a connection, though the client never named it.
		c.recordFlow(c.box, c.expected, c.decide(c.box, c.expected))
	}
	for _, conn := range []*net.TCPConn{c.early, c.client} {
		if conn != nil {
			_ = conn.Close()
		}
	}
	c.cancel()
	c.box.leave(c)
}

func (c *session) serve(client *net.TCPConn) {
	if !c.setClient(client) {
		return
	}
	// Unless the connection names its server, it goes by the name that led to it.
	unnamed := c.flowAs(c.expected.Name, true)
	if c.expected.Unnamed && !c.onInspectedPort() {
		c.box.grants.touch(grant{unnamed.Name, unnamed.Addr})
		c.pass(unnamed, nil)
		return
	}
	stopWaiting := c.limitWait()
	g, err := readGreeting(c.client, &c.box.greetings)
	if g.http && c.onInspectedPort() {
		g = c.readHost(g)
	}
	if stopWaiting(); g.http {
		if requests := relay.NewHTTP(c.client, g.bytes, &c.box.greetings, c.admitHost); requests.Start() {
			c.join(*c.flow.Load(), nil, requests)
		}
		return
	}
	switch name, named := policy.CleanName(g.serverName); {
	case errors.Is(err, errOverBudget):
		c.flow.Store(&c.expected)
		c.recordFlow(c.box, c.expected, policy.Verdict{Rule: "limit", Reason: err.Error()})
		relay.Reset(c.client)
	case named:
		c.pass(c.flowAs(c.fullName(name), false), g.bytes)
	case len(g.bytes) > 0 || errors.Is(err, os.ErrDeadlineExceeded):
		c.pass(unnamed, g.bytes)
	}
}

// fullName finds the search domain in which a short name led to the target.
func (c *session) fullName(name string) string {
	if strings.Contains(name, ".") && c.box.ClusterDNS == nil {
		return name
	}
	for _, candidate := range c.candidates(c.box, name) {
		if c.box.grants.touch(grant{candidate, c.target.Addr()}) {
			return candidate
		}
	}
	return name
}

// admitHost judges a plain HTTP request by its host.
func (c *session) admitHost(host string) error {
	flow := c.flowAs(c.expected.Name, true)
	if name, ok := policy.CleanName(host); ok {
		flow = c.flowAs(c.fullName(name), false)
	}
	if verdict := c.admit(flow, false); !verdict.Allowed {
		return fmt.Errorf("the egress policy %q refused this request: %s", c.box.Policy, verdict.Reason)
	}
	return nil
}

// admit judges and logs a flow. It stores the flow first, so that a policy
// which changes meanwhile is applied either here or by the reload. A flow that
// must be inspected is refused unless canInspect is set.
func (c *session) admit(flow policy.Flow, canInspect bool) policy.Verdict {
	previous := c.flow.Swap(&flow)
	rules := c.rulesOf(c.box)
	verdict := rules.decide(flow)
	needsName := verdict.Allowed && (verdict.Inspect || rules.policy.proxy.Carries(flow.Name) || !rules.decide(c.flowAs("", false)).Allowed)
	switch {
	case needsName && !c.resolvesTo(flow.Name, flow.Addr):
		verdict = notResolving
	case verdict.Inspect && !canInspect:
		verdict = policy.Verdict{Rule: "protected", Reason: "a name in requests needs a connection of its own"}
	default:
		if needsName {
			c.resolved.Store(&flow)
		}
		c.inspected.Store(verdict.Inspect)
		verdict = c.guardInspected(flow, verdict)
	}
	// Of an inspected connection, the log has each request.
	if !verdict.Allowed || !verdict.Inspect && (previous == nil || *previous != flow) {
		c.recordFlow(c.box, flow, verdict)
	}
	return verdict
}

// resolvesTo keeps a client from using an allowed name to reach another name's
// address. A client may rightly use a name that it never looked up, as with
// curl's --connect-to, so we look it up ourselves before refusing.
func (c *session) resolvesTo(name string, addr netip.Addr) bool {
	if c.box.grants.touch(grant{name, addr}) {
		return true
	}
	verdict, qtype := c.rulesOf(c.box).lookup(name), dns.TypeA
	if addr.Is6() {
		qtype = dns.TypeAAAA
	}
	return verdict.Allowed && slices.Contains(c.resolve(c.box, name, qtype, verdict).Addrs, addr)
}

// pass joins the client to its server, if the flow is allowed. sent is what
// has been read from the client so far.
func (c *session) pass(flow policy.Flow, sent []byte) {
	switch verdict := c.admit(flow, true); {
	case verdict.Allowed && verdict.Inspect:
		c.handToInspector(flow, sent)
	case verdict.Allowed:
		c.join(flow, sent, nil)
	case len(sent) > 0 && sent[0] == tlsHandshake:
		_, _ = c.client.Write(tlsAccessDenied)
	default:
		relay.Reset(c.client)
	}
}
