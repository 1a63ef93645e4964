//go:build linux

package service

import (
	"bufio"
	"bytes"
	"errors"
	"io"
	"net"
	"net/http"
	"strings"
	"sync"
	"time"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/egress/credential"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/egress/eventlog"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/egress/inspect"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/egress/relay"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/policy"
)

// earlyLifetime is how long a server may be trusted to keep a connection on which nothing is sent.
const earlyLifetime = 3 * time.Second

// handToInspector has the inspecting proxy serve an admitted flow.
func (c *session) handToInspector(flow policy.Flow, sent []byte) {
	var dialing sync.Mutex
	began := time.Now()
	err := inspect.Gateway{
		Socket: credential.HandoverSocket(),
		Log:    func(e inspect.Event) { c.recordRequest(flow, e) },
		Dial: func() (*net.TCPConn, error) {
			dialing.Lock()
			defer dialing.Unlock()
			if err := c.ctx.Err(); err != nil {
				return nil, err
			}
			if c.early != nil && time.Since(began) > earlyLifetime {
				_, c.early = c.early.Close(), nil
			}
			return c.dial(flow)
		},
	}.Hand(c.ctx, inspect.Handover{Sandbox: c.box.ID, Policy: c.box.Policy, Flow: flow, Site: *c.site.Load(), Sent: sent}, c.client)
	if errors.Is(err, inspect.ErrNotRunning) {
		c.recordRequest(flow, inspect.Event{Verdict: policy.Verdict{Rule: "protected", Reason: err.Error()}})
	}
	if err != nil {
		relay.Reset(c.client)
	}
	// A dial that is under way must not use the session once it has ended.
	c.cancel()
	dialing.Lock()
	defer dialing.Unlock()
}

func (c *session) recordRequest(flow policy.Flow, e inspect.Event) {
	event := eventlog.Event{Kind: eventlog.Connection, Name: flow.Name, Address: flow.Addr, Port: flow.Port, Protocol: flow.Protocol.String()}
	if e.Request.Method != "" {
		event.Kind, event.Method, event.Path, event.Credential = eventlog.Request, e.Request.Method, e.Request.Path, e.Verdict.Credential
		if event.Protocol = "https"; e.Request.Plain {
			event.Protocol = "http"
		}
	}
	c.record(c.box, event, e.Verdict)
}

// onInspectedPort reports whether the session could be for a name in requests.
func (c *session) onInspectedPort() bool {
	return c.policyOf(c.box).InspectedPorts().Contains(c.target.Port())
}

// readHost reads on to the end of a plain HTTP request's head. If its host is to
// be inspected, the greeting then counts as one that names its server.
func (c *session) readHost(g greeting) greeting {
	seen := &recording{bytes: g.bytes, memory: &c.box.greetings}
	defer func() { seen.memory.Give(seen.taken) }()
	request, err := http.ReadRequest(bufio.NewReader(io.MultiReader(bytes.NewReader(g.bytes), io.TeeReader(io.LimitReader(c.client, maxGreeting), seen))))
	if g.bytes = seen.bytes; seen.err != nil {
		relay.Reset(c.client) // bytes have been lost
	} else if err == nil {
		host, _, _ := strings.Cut(request.Host, ":")
		if name, _ := policy.CleanName(host); c.decide(c.box, c.flowAs(name, false)).Inspect {
			g.serverName, g.http = name, false
		}
	}
	return g
}
