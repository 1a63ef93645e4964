package wire

import (
	"io"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/yamux"
)

// Listener is the guest's end of one session with a host.
type Listener struct {
	channel *channel
	session *yamux.Session
}

// Listen accepts the streams that a Client opens on conn. The end of the
// session closes conn, unless the host has suspended the guest.
func Listen(conn io.ReadWriteCloser) (*Listener, error) {
	l := &Listener{channel: newChannel(conn, true)}
	// A wide window saves the writes that let the host send more. The host keeps the
	// default, because a slow reader there would hold root's memory.
	config := sessionConfig()
	config.MaxStreamWindowSize = 16 * MaxChunk
	var err error
	l.session, err = yamux.Server(l.channel, config)
	return l, err
}

// Accept returns the next stream, and fails once the session has ended.
func (l *Listener) Accept() (net.Conn, error) {
	raw, err := l.session.Accept()
	if err != nil {
		_ = l.session.Close() // waits until the session has let go of the connection
		return nil, err
	}
	return &stream{Conn: raw}, nil
}

// Suspended says, after Accept has failed, whether the connection is still open
// for another session.
func (l *Listener) Suspended() bool { return l.channel.quiet() }

// sessionConfig turns off yamux's own timers. A guest that is starved of CPU
// is slow, not dead, and an idle one should not be woken.
func sessionConfig() *yamux.Config {
	config := yamux.DefaultConfig()
	config.EnableKeepAlive = false
	config.ConnectionWriteTimeout = 1<<63 - 1
	config.StreamOpenTimeout = 0
	config.StreamCloseTimeout = 0
	config.LogOutput = io.Discard
	return config
}

// stream gives a yamux stream a Close that ends both directions and never
// blocks. yamux's own only ends the writing.
type stream struct {
	net.Conn
	closed  atomic.Bool
	reading sync.Mutex
}

func (s *stream) Read(p []byte) (int, error) {
	s.reading.Lock()
	defer s.reading.Unlock()
	if s.closed.Load() {
		return 0, net.ErrClosed
	}
	return s.Conn.Read(p)
}

func (s *stream) Close() error {
	if s.closed.Swap(true) {
		return nil
	}
	_ = s.SetDeadline(time.Unix(0, 1)) // wakes a blocked Read or Write
	go func() {
		_ = s.Conn.Close()
		s.reading.Lock()
		_ = s.SetReadDeadline(time.Time{})
		s.reading.Unlock()
		// The peer may be blocked in a write, and notice the close only after it.
		_, _ = io.Copy(io.Discard, s.Conn)
	}()
	return nil
}
