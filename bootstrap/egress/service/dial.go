//go:build linux

package service

import (
	"context"
	"net"
	"net/netip"
	"time"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/egress/relay"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/policy"
)

// keepAlive stands in for the probes of the two ends, which we cannot pass on.
// It waits out an outage for as long as Linux retries unacknowledged data.
var keepAlive = net.KeepAliveConfig{Enable: true, Idle: 30 * time.Second, Interval: 30 * time.Second, Count: 30}

// dial returns a connection to the server of an admitted flow. Calls must not overlap.
func (c *session) dial(flow policy.Flow) (*net.TCPConn, error) {
	proxy := c.policyOf(c.box).proxy
	// A tunnel leads to a name, and any other connection to the address.
	if early := c.early; early != nil && (flow.Name == c.expected.Name || !proxy.Carries(flow.Name) && !proxy.Carries(c.expected.Name)) {
		c.early = nil
		return early, nil
	}
	if err := c.box.dialRate.Wait(c.ctx); err != nil {
		return nil, err
	}
	return c.connect(flow)
}

// connect is the only way out of the service. It waits as long as the kernel
// does, like a client on the host.
func (c *session) connect(flow policy.Flow) (*net.TCPConn, error) {
	dialer := net.Dialer{KeepAliveConfig: keepAlive}
	if proxy := c.policyOf(c.box).proxy; proxy.Carries(flow.Name) {
		return proxy.Dial(c.ctx, &dialer, *c.proxyPassword.Load(), flow.Name, flow.Port)
	}
	return dialer.DialTCP(c.ctx, "tcp", netip.AddrPort{}, netip.AddrPortFrom(flow.Addr, flow.Port))
}

// join relays an admitted flow. It starts with sent, or else with requests.
func (c *session) join(flow policy.Flow, sent []byte, requests *relay.HTTP) {
	server, err := c.dial(flow)
	if err != nil {
		relay.Reset(c.client)
		return
	}
	if len(sent) > 0 {
		_, _ = server.Write(sent) // if the server has gone, the relay passes that on
	}
	c.relay(server, relay.NewPair(c.client, server, requests))
}

func (c *session) relay(server *net.TCPConn, pair *relay.Pair) {
	defer server.Close()
	defer context.AfterFunc(c.ctx, func() { relay.Reset(server) })()
	if c.pair.Store(pair); pair.Run() {
		c.keepPaused(server, pair)
	}
}
