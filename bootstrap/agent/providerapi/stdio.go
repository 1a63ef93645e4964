//go:build linux

package providerapi

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"os"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

// ServeStdio serves HTTP/2 on standard input and output until they close, or
// the provider stops answering pings.
func ServeStdio(ctx context.Context, handler http.Handler) error {
	conn, err := takeStdio()
	if err != nil {
		return fmt.Errorf("take over standard input and output: %w", err)
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	var protocols http.Protocols
	protocols.SetUnencryptedHTTP2(true)
	server := &http.Server{
		Handler:           handler,
		Protocols:         &protocols,
		ReadHeaderTimeout: time.Minute,
		BaseContext:       func(net.Listener) context.Context { return ctx },
		HTTP2: &http.HTTP2Config{
			SendPingTimeout:               20 * time.Second,
			PingTimeout:                   40 * time.Second,
			MaxReadFrameSize:              1 << 20,
			MaxReceiveBufferPerConnection: 4<<20 - 1,
			MaxReceiveBufferPerStream:     4<<20 - 1,
		},
	}
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
	if err := server.Serve(&oneConn{conn: conn}); !errors.Is(err, net.ErrClosed) {
		return err
	}
	return nil
}

// takeStdio moves the stream to other descriptors, so that neither a stray
// print nor a child process can disturb it or keep it open.
func takeStdio() (*stdio, error) {
	null, err := os.OpenFile(os.DevNull, os.O_RDWR, 0)
	if err != nil {
		return nil, err
	}
	defer null.Close()
	var files [2]*os.File
	for fd := range files {
		moved, err := unix.FcntlInt(uintptr(fd), unix.F_DUPFD_CLOEXEC, 3)
		if err != nil {
			return nil, err
		}
		// Non-blocking, so that closing ends a read or write under way.
		if err := errors.Join(unix.SetNonblock(moved, true), unix.Dup3(int(null.Fd()), fd, 0)); err != nil {
			return nil, err
		}
		if fd == unix.Stdin {
			// A larger pipe spares an upload most of its context switches. Some servers give a socket.
			_, _ = unix.FcntlInt(uintptr(moved), unix.F_SETPIPE_SZ, 1<<20)
		}
		files[fd] = os.NewFile(uintptr(moved), "stdio")
	}
	return &stdio{in: files[0], out: files[1], closed: make(chan struct{})}, nil
}

// stdio is a net.Conn made of two files.
type stdio struct {
	in, out *os.File
	once    sync.Once
	closed  chan struct{}
}

func (s *stdio) Read(p []byte) (int, error)         { return s.in.Read(p) }
func (s *stdio) Write(p []byte) (int, error)        { return s.out.Write(p) }
func (s *stdio) LocalAddr() net.Addr                { return &net.UnixAddr{Name: "stdio"} }
func (s *stdio) RemoteAddr() net.Addr               { return s.LocalAddr() }
func (s *stdio) SetReadDeadline(t time.Time) error  { return s.in.SetReadDeadline(t) }
func (s *stdio) SetWriteDeadline(t time.Time) error { return s.out.SetWriteDeadline(t) }
func (s *stdio) SetDeadline(t time.Time) error {
	return errors.Join(s.SetReadDeadline(t), s.SetWriteDeadline(t))
}

func (s *stdio) Close() error {
	s.once.Do(func() { close(s.closed) })
	return errors.Join(s.in.Close(), s.out.Close())
}

// oneConn is a listener that yields one connection, and ends with it.
type oneConn struct {
	conn     *stdio
	accepted bool
}

func (l *oneConn) Accept() (net.Conn, error) {
	if !l.accepted {
		l.accepted = true
		return l.conn, nil
	}
	<-l.conn.closed
	return nil, net.ErrClosed
}

func (l *oneConn) Close() error   { return nil }
func (l *oneConn) Addr() net.Addr { return l.conn.LocalAddr() }
