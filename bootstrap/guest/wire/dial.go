package wire

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"sync"
)

// Conn is a TCP connection inside a guest. Read returns io.EOF only if the
// server closed its side in good order: a reset, or the end of the sandbox, is
// an error. A Write that meets its deadline leaves the Conn unusable.
type Conn struct {
	net.Conn
	x *exchange

	writing sync.Mutex

	// Read keeps its place within a frame, so that it can go on after a deadline.
	reading sync.Mutex
	header  []byte
	left    int
	err     error
}

// Dial connects to a port on the guest's loopback, IPv4 or else IPv6. ctx
// bounds only the connecting.
func (c Calls) Dial(ctx context.Context, port uint16) (*Conn, error) {
	x, err := c.begin(ctx, Request{Dial: &port})
	if err != nil {
		return nil, err
	}
	x.outlive()
	return &Conn{Conn: x.stream, x: x, header: make([]byte, 0, headerSize)}, nil
}

func (c *Conn) Read(p []byte) (int, error) {
	c.reading.Lock()
	defer c.reading.Unlock()
	for c.err == nil && c.left == 0 {
		n, err := c.Conn.Read(c.header[len(c.header):headerSize])
		if c.header = c.header[:len(c.header)+n]; err != nil {
			return 0, streamError(err)
		}
		if len(c.header) == headerSize {
			c.err = c.startFrame()
		}
	}
	if c.err != nil {
		return 0, c.err
	}
	n, err := c.Conn.Read(p[:min(len(p), c.left)])
	c.left -= n
	return n, streamError(err)
}

func (c *Conn) startFrame() error {
	kind, size := FrameType(c.header[0]), binary.BigEndian.Uint32(c.header[1:])
	c.header = c.header[:0]
	switch {
	case kind == FrameReply:
		return &Error{Message: "the server in the sandbox reset the connection"}
	case kind != FrameStdout || size > MaxChunk:
		return gone(fmt.Errorf("unexpected frame of type %d and %d bytes", kind, size))
	case size == 0:
		return io.EOF
	}
	c.left = int(size)
	return nil
}

// streamError keeps the errors that users of a net.Conn look for.
func streamError(err error) error {
	if err == nil || os.IsTimeout(err) || errors.Is(err, net.ErrClosed) {
		return err
	}
	return gone(err)
}

func (c *Conn) Write(p []byte) (int, error) {
	c.writing.Lock()
	defer c.writing.Unlock()
	for sent := 0; sent < len(p); sent += MaxChunk {
		if err := c.x.frames.Write(FrameStdin, p[sent:min(len(p), sent+MaxChunk)]); err != nil {
			return sent, streamError(err)
		}
	}
	return len(p), nil
}

// CloseWrite tells the server that nothing more will come.
func (c *Conn) CloseWrite() error {
	c.writing.Lock()
	defer c.writing.Unlock()
	return streamError(c.x.frames.Write(FrameStdin, nil))
}
