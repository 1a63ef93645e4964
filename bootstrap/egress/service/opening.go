//go:build linux

package service

import (
	"net"
	"net/netip"
	"time"
)

// firstRetry is more than a client waits before it repeats its first packet.
const firstRetry = 3 * time.Second

// An opening is a session whose client has not finished its handshake. Its
// sandbox's mutex guards it.
type opening struct {
	from, to netip.AddrPort
	began    time.Time
	// abandon ends the attempt to connect once the client has stopped repeating
	// its first packet, which is the only sign that it has given up.
	abandon *time.Timer
	// connected says that the server has accepted.
	connected bool
	client    chan *net.TCPConn
}

// repeatOpening notes a first packet that may have come before.
func (box *sandbox) repeatOpening(from, to netip.AddrPort) (repeated, connected bool) {
	box.mu.Lock()
	defer box.mu.Unlock()
	o := box.openings[[2]netip.AddrPort{from, to}]
	if o == nil {
		return false, false
	}
	if o.abandon.Stop() {
		o.abandon.Reset(firstRetry + 2*time.Since(o.began)) // clients double their waits
	}
	return true, o.connected
}

func (box *sandbox) startOpening(from, to netip.AddrPort, abandon func()) *opening {
	box.mu.Lock()
	defer box.mu.Unlock()
	o := &opening{from: from, to: to, began: time.Now(), abandon: time.AfterFunc(firstRetry, abandon), client: make(chan *net.TCPConn, 1)}
	box.openings[[2]netip.AddrPort{from, to}] = o
	return o
}

func (box *sandbox) markConnected(o *opening) {
	box.mu.Lock()
	defer box.mu.Unlock()
	o.abandon.Stop()
	o.connected = true
}

func (box *sandbox) stopOpening(o *opening) {
	box.mu.Lock()
	defer box.mu.Unlock()
	o.abandon.Stop()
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
			if o.to == to && o.connected {
				found = o
			}
		}
	}
	if found == nil || !found.connected {
		return false
	}
	delete(box.openings, [2]netip.AddrPort{found.from, to})
	found.client <- client
	return true
}
