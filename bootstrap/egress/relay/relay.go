//go:build linux

// Package relay joins a sandbox's connection to its server's, so that each end
// sees what it would see with no proxy between them: the same bytes, a
// half-close as a half-close, and a failure as a reset. It sets no timeout.
package relay

import (
	"errors"
	"io"
	"math"
	"net"
	"os"
	"sync"
	"sync/atomic"
	"time"
)

// A Pair is two connections that are being joined.
type Pair struct {
	client, server end
	// http is nil while the client's bytes pass unread.
	http atomic.Pointer[HTTP]

	failed  atomic.Bool
	pausing atomic.Bool
	// midRequest says that part of a request has been read, so that a pause would lose it.
	midRequest atomic.Bool
	responses  *responses
}

type end struct {
	*net.TCPConn
	// shut says that we have closed our sending side.
	shut atomic.Bool
}

// NewPair joins two connections. If http is not nil, it checks each request.
func NewPair(client, server *net.TCPConn, http *HTTP) *Pair {
	p := &Pair{client: end{TCPConn: client}, server: end{TCPConn: server}}
	p.http.Store(http)
	return p
}

// ResumePair is NewPair for the connections of a paused Pair, which may have
// passed on a half-close already.
func ResumePair(client, server *net.TCPConn, http *HTTP) *Pair {
	p := NewPair(client, server, http)
	p.client.shut.Store(wasShut(client))
	p.server.shut.Store(wasShut(server))
	return p
}

// Run relays until both directions have ended, or until Pause. After a pause
// the connections are intact, and ResumePair can go on with them.
func (p *Pair) Run() (paused bool) {
	ends := []*end{&p.client, &p.server}
	for _, e := range ends {
		_ = e.SetLinger(0) // if this process dies, the kernel then resets both
	}
	send := func() error { return splice(p.server.TCPConn, p.client.TCPConn, math.MaxInt64) }
	receive := func() error { return splice(p.client.TCPConn, p.server.TCPConn, math.MaxInt64) }
	if http := p.http.Load(); http != nil {
		p.responses = newResponses(p)
		send, receive = func() error { return http.forward(p, p.responses) }, p.responses.forward
	}
	var replies sync.WaitGroup
	var receivePaused bool
	replies.Go(func() { receivePaused = p.finish(&p.client, &p.server, receive()) })
	err := send()
	if p.midRequest.Load() && errors.Is(err, os.ErrDeadlineExceeded) {
		err = errors.New("paused within a request")
	}
	sendPaused := p.finish(&p.server, &p.client, err)
	replies.Wait()
	paused = (sendPaused || receivePaused) && !p.failed.Load()
	for _, e := range ends {
		if p.failed.Load() {
			resetAfterDrain(e.TCPConn)
		} else if !paused {
			_ = e.SetLinger(-1)
		}
	}
	return paused
}

// finish passes on how one direction ended.
func (p *Pair) finish(to, from *end, err error) (paused bool) {
	// The kernel reports a reset only once. If a write has already got that error, a
	// read sees a plain EOF, and only the socket's state shows that it was a reset.
	// The state is read first, because the other direction may shut the socket meanwhile.
	if errors.Is(err, io.EOF) && (!isDead(from.TCPConn) || from.shut.Load()) {
		to.shut.Store(true)
		_ = to.CloseWrite()
		return false
	}
	if errors.Is(err, os.ErrDeadlineExceeded) && p.pausing.Load() && !p.failed.Load() {
		return true
	}
	p.failed.Store(true)
	if isDead(to.TCPConn) {
		// The other direction delivers what the dead end had sent, and then fails too.
		_ = from.SetWriteDeadline(time.Now().Add(drainTimeout))
	} else {
		resetAfterDrain(to.TCPConn)
	}
	return false
}

// Pause makes Run return once the bytes that it has read are written.
func (p *Pair) Pause() {
	p.pausing.Store(true)
	_ = p.client.SetReadDeadline(time.Unix(1, 0))
	_ = p.server.SetReadDeadline(time.Unix(1, 0))
}

// CanPause is false while a pause would reset the connections.
func (p *Pair) CanPause() bool { return !p.midRequest.Load() }

// HTTPState reports, after a pause, whether what the client sends next is an
// HTTP request, and the value for HTTP.MidResponse.
func (p *Pair) HTTPState() (isHTTP, midResponse bool) {
	isHTTP = p.http.Load() != nil
	return isHTTP, isHTTP && (!p.responses.between || len(p.responses.pending) > 0)
}
