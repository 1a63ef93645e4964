//go:build linux

package cluster

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"sync"
	"time"

	"golang.org/x/sync/singleflight"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/apicert"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/sandbox/control"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/spec"
)

const (
	// reachTimeout is how long a peer has to show that it is up.
	reachTimeout = 3 * time.Second
	// freshFor is how long a peer is assumed to be up after it has answered.
	freshFor = time.Second
	callPath = "/call"
)

// A host is one peer, with the connections to it.
type host struct {
	spec.APIPeer
	endpoint string
	// calls shares one HTTP/2 connection. bulk uses one HTTP/1.1 connection for each
	// request, so that a stalled upload cannot hold up the others, and upgrades work.
	calls, bulk *http.Transport
	pings       singleflight.Group

	mu    sync.Mutex
	heard time.Time
	// downSince and failed are the first and the last failure since heard.
	downSince, failed time.Time
}

func newHost(peer spec.APIPeer, endpoint string, identity *apicert.Identity) *host {
	transport := func(http2 bool) *http.Transport {
		dialer := &net.Dialer{Timeout: reachTimeout, KeepAliveConfig: net.KeepAliveConfig{Enable: true, Idle: 5 * time.Second, Interval: 2 * time.Second, Count: 5}}
		protocols := new(http.Protocols)
		protocols.SetHTTP1(!http2)
		protocols.SetHTTP2(http2)
		return &http.Transport{
			DialContext: dialer.DialContext, TLSClientConfig: identity.PeerClient(peer.Pin), TLSHandshakeTimeout: 10 * time.Second,
			Protocols: protocols, DisableCompression: true, IdleConnTimeout: time.Minute, MaxIdleConnsPerHost: 16,
			HTTP2: &http.HTTP2Config{SendPingTimeout: 5 * time.Second, PingTimeout: 10 * time.Second, MaxReceiveBufferPerStream: 256 << 10},
		}
	}
	return &host{APIPeer: peer, endpoint: endpoint, calls: transport(true), bulk: transport(false)}
}

// reach checks that the peer is up before a request is sent to it. A request to a
// dead host would hang on an old connection, and nobody could tell whether it had
// arrived. If reach fails, nothing has been sent.
func (h *host) reach(ctx context.Context) error {
	h.mu.Lock()
	fresh := h.downSince.IsZero() && time.Since(h.heard) < freshFor
	h.mu.Unlock()
	if fresh {
		return nil
	}
	pinged := h.pings.DoChan("", func() (any, error) {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), reachTimeout)
		defer cancel()
		return nil, h.note(h.exchange(ctx, http.MethodGet, spec.APIStatusPath, nil, new(spec.APIStatus)))
	})
	select {
	case result := <-pinged:
		return result.Err
	case <-ctx.Done():
		return h.unreachable()
	}
}

// note records how an exchange went, and turns a failure into the caller's error.
func (h *host) note(err error) error {
	if errors.Is(err, context.Canceled) {
		return h.unreachable() // the caller has left, which says nothing about the peer
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	if err == nil {
		h.heard, h.downSince = time.Now(), time.Time{}
		return nil
	}
	if h.failed = time.Now(); h.downSince.IsZero() {
		h.downSince = h.failed
		slog.Warn("a peer does not answer", "host", h.Name, "error", err)
	}
	return h.unreachable()
}

func (h *host) unreachable() error {
	return control.Endf(control.Failed, "host %q does not answer: try again", h.Name).Because(ReasonUnreachable)
}

// down returns for how long the peer has been failing, or zero.
func (h *host) down() time.Duration {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.downSince.IsZero() {
		return 0
	}
	return time.Since(h.downSince)
}

// suspect says that the peer has failed since it last answered. Such a peer is pinged
// in the background, so that no caller waits to learn that it is still down.
func (h *host) suspect() bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	if !h.downSince.IsZero() && time.Since(h.failed) > freshFor {
		go func() { _ = h.reach(context.Background()) }()
	}
	return !h.downSince.IsZero()
}

func (h *host) call(ctx context.Context, call Call) (control.Reply, error) {
	var reply control.Reply
	body, err := json.Marshal(call)
	if err != nil {
		return reply, err
	}
	cause := h.exchange(ctx, http.MethodPost, callPath, body, &reply)
	if err := h.note(cause); err != nil {
		if NeverSent(cause) {
			return reply, control.Endf(control.Refused, "%v", err).Because(ReasonUnreachable)
		}
		return reply, err
	}
	if reply.Result == nil {
		return reply, h.unreachable()
	}
	return reply, reply.Result.Err()
}

// NeverSent says that a call failed while connecting, so that another host may be tried.
func NeverSent(err error) bool {
	failed, ok := errors.AsType[*net.OpError](err)
	return ok && failed.Op == "dial"
}

func (h *host) exchange(ctx context.Context, method, path string, body []byte, answer any) error {
	request, err := http.NewRequestWithContext(ctx, method, "https://"+h.endpoint+path, bytes.NewReader(body))
	if err != nil {
		return err
	}
	response, err := h.calls.RoundTrip(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return fmt.Errorf("it answered with status %d", response.StatusCode)
	}
	return json.NewDecoder(io.LimitReader(response.Body, control.MaxMessage)).Decode(answer)
}
