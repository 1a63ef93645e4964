//go:build linux

package inspect

import (
	"context"
	"encoding/json"
	"errors"
	"net"
	"os"
	"sync"

	"golang.org/x/sys/unix"
)

// link carries JSON messages over a Unix socket, each with at most one TCP
// connection. Many goroutines may send, and one may receive.
type link struct {
	conn    *net.UnixConn
	decoder *json.Decoder
	sending sync.Mutex

	mu sync.Mutex
	// passed holds the descriptors that have arrived ahead of their messages.
	passed []int
	closed bool
}

func newLink(conn *net.UnixConn) *link {
	l := &link{conn: conn}
	l.decoder = json.NewDecoder(l)
	return l
}

func dialLink(ctx context.Context, socket string) (*link, error) {
	conn, err := new(net.Dialer).DialUnix(ctx, "unix", nil, &net.UnixAddr{Name: socket, Net: "unix"})
	if err != nil {
		return nil, ErrNotRunning
	}
	return newLink(conn), nil
}

// ErrNotRunning means that nothing listens on the proxy's socket.
var ErrNotRunning = errors.New("the inspecting proxy is not running")

// send passes a copy of conn, unless that is nil.
func (l *link) send(message any, conn *net.TCPConn) error {
	data, err := json.Marshal(message)
	if err != nil {
		return err
	}
	l.sending.Lock()
	defer l.sending.Unlock()
	if conn != nil {
		raw, err := conn.SyscallConn()
		if err != nil {
			return err
		}
		var sendErr error
		err = raw.Control(func(fd uintptr) { _, _, sendErr = l.conn.WriteMsgUnix(data[:1], unix.UnixRights(int(fd)), nil) })
		if err := errors.Join(err, sendErr); err != nil {
			return err
		}
		data = data[1:]
	}
	_, err = l.conn.Write(data)
	return err
}

func (l *link) receive(message any) error { return l.decoder.Decode(message) }

// Read is for the decoder.
func (l *link) Read(p []byte) (int, error) {
	control := make([]byte, unix.CmsgSpace(4))
	n, controlLength, _, _, err := l.conn.ReadMsgUnix(p, control)
	messages, _ := unix.ParseSocketControlMessage(control[:controlLength])
	for _, message := range messages {
		fds, _ := unix.ParseUnixRights(&message)
		l.mu.Lock()
		l.passed = append(l.passed, fds...)
		closed := l.closed
		l.mu.Unlock()
		if closed {
			l.Close()
		}
	}
	return max(n, 0), err
}

// takeConn returns the connection that came with the last message.
func (l *link) takeConn() (*net.TCPConn, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if len(l.passed) == 0 {
		return nil, errors.New("no connection was passed")
	}
	file := os.NewFile(uintptr(l.passed[0]), "passed connection")
	defer file.Close()
	l.passed = l.passed[1:]
	conn, err := net.FileConn(file)
	if err != nil {
		return nil, err
	}
	tcp, ok := conn.(*net.TCPConn)
	if !ok {
		return nil, errors.Join(errors.New("the passed connection is not TCP"), conn.Close())
	}
	return tcp, nil
}

func (l *link) Close() {
	_ = l.conn.Close()
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, fd := range l.passed {
		_ = unix.Close(fd)
	}
	l.passed, l.closed = nil, true
}
