// Package fleet carries a change to the hosts of a pool, and brings back one
// outcome for each. It knows nothing of Terraform, and nothing of what a
// resource means: connections, rollouts, status and failures are written here
// once for all of them.
package fleet

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/spec"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/transport"
)

// Agents supplies the agent for each architecture.
type Agents interface {
	// Digest is "" if there is no agent for the architecture.
	Digest(arch string) spec.Digest
	Binary(arch string) ([]byte, error)
}

// Log receives a line of progress about a host, or with no host the summary of a rollout.
type Log func(ctx context.Context, host, message string)

// Fleet is the state of one plan or one apply, shared by all its resources.
type Fleet struct {
	dialer *transport.Dialer
	agents Agents
	log    Log

	links    memo[linkKey, *link]
	binaries memo[string, func() ([]byte, error)]
	rollouts memo[string, *sharedRollout] // by the pool's uid
	holders  sync.Map                     // the *link that has changed each machine
	missed   sync.Map                     // the pool's uid, by the token of a resource that was left on a host
	claims   sync.Map
	warned   sync.Map
	spool    spool
	plain    sync.Map // the digests of blobs that travel uncompressed
}

// New returns a fleet that connects through dialer, and closes it with itself.
func New(dialer *transport.Dialer, agents Agents, log Log) *Fleet {
	return &Fleet{dialer: dialer, agents: agents, log: log}
}

// Close ends every connection, which releases the hosts' locks.
func (f *Fleet) Close() error {
	f.spool.close()
	return f.dialer.Close()
}

// Pool is what it takes to reach a pool's hosts and roll a change out to them.
type Pool struct {
	UID, Name       string
	Hosts           map[string]Member
	Bastion         *transport.Endpoint
	TrustOnFirstUse bool
	// BatchPercent is the share of the hosts that change at once.
	BatchPercent   int
	MaxFailedHosts int
	// DrainTimeout is how long a host that leaves waits for its sandboxes.
	DrainTimeout time.Duration
	// Upload sends artifacts over SSH, where hosts would otherwise download them.
	Upload  bool
	Network spec.Network
}

// Member is one host of a pool.
type Member struct {
	transport.Endpoint
	Drain bool
	// New hosts may still be booting, and are waited for.
	New bool
}

// Names lists the hosts in order.
func (p Pool) Names() []string { return slices.Sorted(maps.Keys(p.Hosts)) }

// Only returns the pool with those of its hosts that are named.
func (p Pool) Only(names []string) Pool {
	all := p.Hosts
	p.Hosts = map[string]Member{}
	for _, name := range names {
		if host, ok := all[name]; ok {
			p.Hosts[name] = host
		}
	}
	return p
}

// Host returns a host of a pool. It connects when it is first used.
func (f *Fleet) Host(pool Pool, name string) *Host {
	member := pool.Hosts[name]
	target := transport.Target{Endpoint: member.Endpoint, Bastion: pool.Bastion, TrustOnFirstUse: pool.TrustOnFirstUse, WaitForBoot: member.New}
	shared := f.links.get(keyOf(target), func() *link { return newLink(target) })
	return &Host{Name: name, drain: member.Drain, fleet: f, link: shared}
}

// Each calls visit for the named hosts, all at once, and returns its results.
func Each[T any](f *Fleet, pool Pool, names []string, visit func(*Host) T) map[string]T {
	var (
		mu      sync.Mutex
		wg      sync.WaitGroup
		results = make(map[string]T, len(names))
	)
	for _, name := range names {
		wg.Go(func() {
			result := visit(f.Host(pool, name))
			mu.Lock()
			defer mu.Unlock()
			results[name] = result
		})
	}
	wg.Wait()
	return results
}

// Claim is false if a resource's name in a pool has already been claimed by
// someone else in this plan or apply.
func (f *Fleet) Claim(uid string, kind spec.Kind, name, claimant string) bool {
	first, _ := f.claims.LoadOrStore([3]string{uid, string(kind), name}, claimant)
	return first == claimant
}

// Unreported drops the failures of hosts that an earlier call on a topic has
// returned, so that a dead host makes one warning however many resources it has.
func (f *Fleet) Unreported(topic string, pool Pool, failures Failures) Failures {
	fresh := Failures{}
	for name, failure := range failures {
		if _, seen := f.warned.LoadOrStore([4]string{topic, pool.UID, name, failure.Cause}, true); !seen {
			fresh[name] = failure
		}
	}
	return fresh
}

// memo is a map whose values are made on first use.
type memo[K comparable, V any] struct {
	mu     sync.Mutex
	values map[K]V
}

func (m *memo[K, V]) get(key K, create func() V) V {
	m.mu.Lock()
	defer m.mu.Unlock()
	value, ok := m.values[key]
	if !ok {
		if m.values == nil {
			m.values = map[K]V{}
		}
		value = create()
		m.values[key] = value
	}
	return value
}

// set replaces a value in a memo that has been used before.
func (m *memo[K, V]) set(key K, value V) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.values[key] = value
}
