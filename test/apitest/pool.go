//go:build linux

package apitest

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/api"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/api/cluster"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/apicert"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/guest/wire"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/sandbox/control"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/spec"
)

// The domain, the profile and the tenants' keys of a Pool.
const (
	Domain   = "sandboxes.example.com"
	Profile  = "python"
	Key      = "e2b_team"
	OtherKey = "e2b_other"
)

// A Pool is real API servers on loopback, with real TLS between them. Only the
// daemons behind them are stand-ins.
type Pool struct {
	Hosts       []*Host
	API         spec.API
	authorities string
}

// A Host is one server of a Pool, and its daemon.
type Host struct {
	Server   *api.Server
	Key      string
	listener net.Listener

	mu        sync.Mutex
	sandboxes []control.Sandbox
	snapshots []control.Snapshot
	// intercept may answer a call in the daemon's place, with an error.
	intercept func(cluster.Call) error
	guest     wire.Opener
}

// NewPool starts hosts named h0, h1 and so on. Those that silent lists accept
// connections and never answer.
func NewPool(t testing.TB, count int, silent ...int) *Pool {
	t.Helper()
	must := func(err error) {
		if err != nil {
			t.Fatal(err)
		}
	}
	p := &Pool{API: spec.API{Domain: Domain}}
	for i := range count {
		h, address := &Host{}, fmt.Sprintf("127.0.1.%d", i+1)
		var err error
		h.listener, err = net.Listen("tcp", net.JoinHostPort(address, strconv.Itoa(p.API.Port)))
		must(err)
		p.API.Port = h.listener.Addr().(*net.TCPAddr).Port
		h.Key, err = apicert.NewKey()
		must(err)
		identity, err := apicert.Load(h.Key)
		must(err)
		authority, err := identity.Authority(apicert.Scope{Domain: Domain, Address: address}, time.Now())
		must(err)
		h.Server = api.New(h.answer, h.reach)
		t.Cleanup(h.Stop)
		p.Hosts, p.authorities = append(p.Hosts, h), p.authorities+authority
		p.API.Peers = append(p.API.Peers, spec.APIPeer{Name: fmt.Sprint("h", i), Address: address, Pin: identity.Pin})
	}
	for i, h := range p.Hosts {
		must(h.Server.Configure(spec.APIConfig{API: p.API, HostKey: h.Key}))
		if !slices.Contains(silent, i) {
			go func() { _ = h.Server.Serve(h.listener) }()
		}
	}
	return p
}

// Client returns the team's client for one host.
func (p *Pool) Client(host int) Client {
	return NewClient(p.API.Endpoint(p.API.Peers[host]), Domain, p.authorities, Key)
}

// Stop closes the host's port and its connections.
func (h *Host) Stop() {
	_ = h.Server.HTTP.Close()
	_ = h.listener.Close()
}

// Intercept shows each call to a function first. If that returns an error, it is the daemon's answer.
func (h *Host) Intercept(intercept func(cluster.Call) error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.intercept = intercept
}

// SetGuest has a function play the guest of every sandbox.
func (h *Host) SetGuest(guest wire.Opener) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.guest = guest
}

// AddSnapshot has the host list a snapshot.
func (h *Host) AddSnapshot(snapshot control.Snapshot) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.snapshots = append(h.snapshots, snapshot)
}

// Count returns the number of the host's sandboxes.
func (h *Host) Count() int {
	h.mu.Lock()
	defer h.mu.Unlock()
	return len(h.sandboxes)
}

func (h *Host) reach(control.Request) wire.Calls {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.guest == nil {
		return wire.NewCalls(func(context.Context, wire.Request) (net.Conn, error) {
			return nil, errors.New("the call reached the guest")
		})
	}
	return wire.NewCalls(h.guest)
}

// started is the time of every sandbox's start, so that pages must cope with equal times.
var started = time.Now()

func (h *Host) answer(_ context.Context, call cluster.Call) (control.Reply, error) {
	h.mu.Lock()
	intercept := h.intercept
	h.mu.Unlock()
	if intercept != nil {
		if err := intercept(call); err != nil {
			return control.Reply{}, err
		}
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	request, reply := call.Request, control.Reply{Result: control.Done()}
	auth, tenant := request.Auth, strings.TrimPrefix(request.Auth.Secret, "e2b_")
	if auth.Kind == control.AuthKey && auth.Secret != Key && auth.Secret != OtherKey {
		return reply, control.Endf(control.Denied, "wrong key").Because(control.ReasonBadKey)
	}
	switch request.Op {
	case control.OpTenant:
		reply.Tenant = &control.Tenant{Name: tenant, PoolProfiles: []string{Profile}}
	case control.OpStart:
		reply.Result.ID = h.start(request, tenant)
	case control.OpSnapshots:
		reply.Snapshots = h.snapshots
	case control.OpList:
		for _, s := range h.sandboxes {
			matches := s.Tenant == tenant
			for key, value := range request.Labels {
				matches = matches && s.Labels[key] == value
			}
			if s.Tokens = nil; matches {
				reply.Sandboxes = append(reply.Sandboxes, s)
			}
		}
	default:
		i := slices.IndexFunc(h.sandboxes, func(s control.Sandbox) bool { return s.Public.ID == request.Target })
		if i < 0 || auth.Kind == control.AuthKey && h.sandboxes[i].Tenant != tenant {
			return reply, cluster.NotFound()
		}
		if tokens := h.sandboxes[i].Tokens; auth.Kind != control.AuthKey && auth.Secret != tokens.Access && (auth.Kind != control.AuthTraffic || auth.Secret != tokens.Traffic) {
			return reply, control.Endf(control.Denied, "wrong token").Because(control.ReasonBadToken)
		}
		if reply.Sandboxes = []control.Sandbox{h.sandboxes[i]}; request.Op == control.OpKill {
			h.sandboxes = slices.Delete(h.sandboxes, i, i+1)
		}
	}
	return reply, nil
}

func (h *Host) start(request control.Request, tenant string) (id string) {
	for _, s := range h.sandboxes {
		if key := request.Public.IdempotencyKey; key != "" && s.Public.IdempotencyKey == key && s.Tenant == tenant {
			return s.ID
		}
	}
	claim := &control.Claim{Owner: control.Owner{Tenant: tenant}, Started: started, Labels: request.Labels, Public: request.Public}
	if request.Public.IdempotencyKey != "" {
		claim.Started = time.Now()
	}
	h.sandboxes = append(h.sandboxes, control.Sandbox{ID: request.Public.ID, Profile: request.Target, State: control.Running, Claim: claim,
		Tokens: &control.Tokens{Access: strings.ToLower(rand.Text() + rand.Text()), Traffic: strings.ToLower(rand.Text() + rand.Text())}})
	return request.Public.ID
}
