// Package guard bounds what clients can make the API hold: connections, requests,
// buffered bytes, stalled transfers and failed logins. Whatever is over a bound
// is refused at once, not queued.
package guard

import (
	"net"
	"sync"
)

// The bounds. The guide lists them.
const (
	MaxConnections = 8192
	MaxRequests    = 8192
	// MaxRequestsPerSandbox leaves room for the others when one sandbox is busy.
	MaxRequestsPerSandbox = 2048
	MaxHeaderBytes        = 64 << 10
	// MaxBufferedBytes bounds all request bodies that are held in memory together.
	MaxBufferedBytes = 128 << 20
)

// A Quota counts what is in use, in all and for each key.
type Quota struct {
	total, perKey int

	mu    sync.Mutex
	used  int
	byKey map[string]int
}

// NewQuota returns a quota with two bounds.
func NewQuota(total, perKey int) *Quota {
	return &Quota{total: total, perKey: perKey, byKey: map[string]int{}}
}

// Take reserves an amount, and returns the function that gives it back. It
// returns nil if there is no room.
func (q *Quota) Take(key string, amount int) (release func()) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.used+amount > q.total || q.byKey[key]+amount > q.perKey {
		return nil
	}
	q.used += amount
	q.byKey[key] += amount
	return sync.OnceFunc(func() {
		q.mu.Lock()
		defer q.mu.Unlock()
		q.used -= amount
		if q.byKey[key] -= amount; q.byKey[key] == 0 {
			delete(q.byKey, key)
		}
	})
}

// Used returns the amount in use.
func (q *Quota) Used() int {
	q.mu.Lock()
	defer q.mu.Unlock()
	return q.used
}

// Listener closes each connection that would be more than limit, so that its
// client, or a load balancer, turns to another host. There is no bound for one
// address, because behind a TCP load balancer all clients share one.
func Listener(inner net.Listener, limit int) net.Listener {
	return listener{inner, NewQuota(limit, limit)}
}

type listener struct {
	net.Listener
	open *Quota
}

func (l listener) Accept() (net.Conn, error) {
	for {
		conn, err := l.Listener.Accept()
		if err != nil {
			return nil, err
		}
		if release := l.open.Take("", 1); release != nil {
			return &countedConn{conn, release}, nil
		}
		_ = conn.Close()
	}
}

type countedConn struct {
	net.Conn
	release func()
}

func (c *countedConn) Close() error {
	c.release()
	return c.Conn.Close()
}
