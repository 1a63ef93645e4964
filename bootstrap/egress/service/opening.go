//go:build linux

package service

import (
	"net"
	"net/netip"
	"sync/atomic"
)

// An opening is a session whose client has not finished its handshake.
type opening struct {
	from, to netip.AddrPort
	// connected says that the server has accepted.
	connected atomic.Bool
	client    chan *net.TCPConn
}

func (box *sandbox) isOpening(from, to netip.AddrPort) (found, connected bool) {
	box.mu.Lock()
	defer box.mu.Unlock()
	o := box.openings[[2]netip.AddrPort{from, to}]
	return o != nil, o != nil && o.connected.Load()
}

func (box *sandbox) startOpening(from, to netip.AddrPort) *opening {
	box.mu.Lock()
	defer box.mu.Unlock()
	o := &opening{from: from, to: to, client: make(chan *net.TCPConn, 1)}
	box.openings[[2]netip.AddrPort{from, to}] = o
	return o
}

func (box *sandbox) stopOpening(o *opening) {
	box.mu.Lock()
	defer box.mu.Unlock()
	if key := [2]netip.AddrPort{o.from, o.to}; box.openings[key] == o {
		delete(box.openings, key)
	}
}

// finishOpening gives a client to the session that awaits it, if there is one.
func (box *sandbox) finishOpening(from, to netip.AddrPort, client *net.TCPConn) bool {
	box.mu.Lock()
	defer box.mu.Unlock()
	found := box.openings[[2]netip.AddrPort{from, to}]
	if found == nil {
		// The redirect changes a source port that is also in use for another
		// destination. Any connection to the same server will do then.
		for _, o := range box.openings {
			if o.to == to && o.connected.Load() {
				found = o
			}
		}
	}
	if found == nil || !found.connected.Load() {
		return false
	}
	delete(box.openings, [2]netip.AddrPort{found.from, to})
	found.client <- client
	return true
}
