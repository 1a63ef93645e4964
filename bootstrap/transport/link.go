package transport

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"sync/atomic"
	"time"

	"golang.org/x/crypto/ssh"
)

var errLost = errors.New("the connection was lost")

// link is the byte stream under an SSH connection. It ends when the peer goes
// silent, and remembers why it ended.
type link struct {
	net.Conn
	life  context.Context
	end   context.CancelCauseFunc
	heard atomic.Bool
}

func newLink(parent context.Context, socket net.Conn) *link {
	l := &link{Conn: socket}
	l.life, l.end = context.WithCancelCause(parent)
	context.AfterFunc(l.life, func() { _ = socket.Close() })
	return l
}

func (l *link) Read(p []byte) (int, error) {
	n, err := l.Conn.Read(p)
	l.heard.Store(true)
	if err != nil {
		l.end(errLost)
	}
	return n, err
}

func (l *link) Write(p []byte) (int, error) {
	n, err := l.Conn.Write(p)
	if err != nil {
		l.end(errLost)
	}
	return n, err
}

func (l *link) Close() error {
	l.end(errors.New("the connection was closed"))
	return nil
}

// watch ends the link once nothing has arrived for timeout. Any byte counts,
// since on a slow line the answer to a keepalive queues behind an upload.
func (l *link) watch(client ssh.Conn, timeout time.Duration) {
	const beats = 4
	ticker := time.NewTicker(timeout / beats)
	defer ticker.Stop()
	var asking atomic.Bool
	for quiet := 0; quiet < beats; {
		select {
		case <-l.life.Done():
			return
		case <-ticker.C:
		}
		if quiet++; l.heard.Swap(false) {
			quiet = 0
		} else if !asking.Swap(true) {
			go func() {
				_, _, _ = client.SendRequest("keepalive@openssh.com", true, nil) // even a refusal is a sign of life
				asking.Store(false)
			}()
		}
	}
	l.end(fmt.Errorf("the host went silent for %s", timeout))
}

// bridge makes a net.Conn of an SSH channel. Closing it frees blocked readers
// and writers at once, which closing the channel does only if the peer agrees.
func bridge(from io.Reader, to io.Writer, release func()) net.Conn {
	near, far := net.Pipe()
	// A failed copy shows at the near end, as the closing of the pipe.
	go func() {
		_, _ = io.Copy(far, from)
		_ = far.Close()
	}()
	go func() {
		if _, err := io.Copy(to, far); err != nil {
			_, _ = io.Copy(io.Discard, far) // let the reader have what the peer sent last
		}
		release()
	}()
	return near
}
