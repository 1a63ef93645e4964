//go:build linux

package access

import (
	"errors"
	"net"
	"os"
	"path/filepath"
	"sync"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/host/store"
)

// usersAtLimit is how many users it takes to use up a listener's connections.
const usersAtLimit = 8

// A Listener is a socket that anyone can connect to. It bounds the connections
// that are open at once, for each user and for all together, so that nobody can
// use up the server's memory or descriptors. Root is never turned away.
type Listener struct {
	*net.UnixListener
	// Refuse, if set, may write a short answer to a connection over the limit.
	Refuse func(*net.UnixConn)

	perUser int
	mu      sync.Mutex
	open    map[uint32]int
	total   int
}

// Listen opens a socket in place of a stale one. The server must Identify each
// connection.
func Listen(path string, perUser int) (*Listener, error) {
	if err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o755), store.Remove(path)); err != nil {
		return nil, err
	}
	listener, err := net.ListenUnix("unix", &net.UnixAddr{Name: path, Net: "unix"})
	if err != nil {
		return nil, err
	}
	if err := os.Chmod(path, 0o666); err != nil {
		return nil, errors.Join(err, listener.Close())
	}
	return &Listener{UnixListener: listener, perUser: perUser, open: map[uint32]int{}}, nil
}

// A Conn counts against its user's limit until it is closed.
type Conn struct {
	*net.UnixConn
	release func()
}

// Close implements net.Conn.
func (c *Conn) Close() error {
	c.release()
	return c.UnixConn.Close()
}

// Accept implements net.Listener.
func (l *Listener) Accept() (net.Conn, error) {
	conn, err := l.AcceptConn()
	if err != nil {
		return nil, err
	}
	return conn, nil
}

// AcceptConn returns the next connection that is within the limits.
func (l *Listener) AcceptConn() (*Conn, error) {
	for {
		conn, err := l.AcceptUnix()
		if err != nil {
			return nil, err
		}
		if peer, _, err := credentials(conn); err == nil && l.take(peer.Uid) {
			return &Conn{conn, sync.OnceFunc(func() { l.release(peer.Uid) })}, nil
		}
		if l.Refuse != nil {
			l.Refuse(conn)
		}
		_ = conn.Close()
	}
}

func (l *Listener) take(uid uint32) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	if uid == 0 {
		return true
	}
	if l.open[uid] >= l.perUser || l.total >= usersAtLimit*l.perUser {
		return false
	}
	l.open[uid]++
	l.total++
	return true
}

func (l *Listener) release(uid uint32) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if uid == 0 {
		return
	}
	l.total--
	if l.open[uid]--; l.open[uid] == 0 {
		delete(l.open, uid)
	}
}
