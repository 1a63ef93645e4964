package wire

import (
	"bufio"
	"encoding/binary"
	"errors"
	"io"
	"sync"
	"sync/atomic"
)

// The parts of yamux's framing that a channel follows. A header holds a version,
// a type, flags, a stream and a length, and only data frames have a body.
const (
	yamuxHeaderSize = 12
	yamuxData       = 0
	yamuxPing       = 2
	// endOfSession is a type of our own, which yamux never sees.
	endOfSession = 0xff
)

// channel is the connection beneath one yamux session. It follows the frames,
// for three reasons.
//
// A session can end and leave the connection open and empty: the host sends
// endOfSession, and the guest answers with the same. A restored gVisor guest gets
// no sign that its peer has changed, so the next session must start on a clean line.
//
// A ping ends the connection. yamux answers each one from a new goroutine, so a
// guest that pinged and never read the answers could fill the host's memory.
// With keep-alives off, no ping is legitimate.
//
// A header and its body go out in one write, as system calls are dear in gVisor.
type channel struct {
	conn io.ReadWriteCloser
	in   *bufio.Reader
	// answersEnd is set on the guest's side.
	answersEnd bool

	header []byte
	body   int64 // bytes until the next header

	writing sync.Mutex
	pending []byte // a header that waits for its body

	sentEnd, gotEnd atomic.Bool
}

func newChannel(conn io.ReadWriteCloser, answersEnd bool) *channel {
	// One read can take several frames. yamux by itself would make several reads for each.
	return &channel{conn: conn, in: bufio.NewReaderSize(conn, 4*MaxChunk), answersEnd: answersEnd}
}

func (c *channel) Read(p []byte) (int, error) {
	if c.gotEnd.Load() {
		return 0, io.EOF
	}
	n, err := c.in.Read(p)
	for rest := p[:n]; len(rest) > 0; {
		skip := min(c.body, int64(len(rest)))
		c.body, rest = c.body-skip, rest[skip:]
		before := n - len(rest)
		take := min(yamuxHeaderSize-len(c.header), len(rest))
		c.header, rest = append(c.header, rest[:take]...), rest[take:]
		if len(c.header) < yamuxHeaderSize {
			break
		}
		switch c.header[1] {
		case yamuxPing:
			return 0, errors.New("the guest sent a ping")
		case endOfSession:
			c.gotEnd.Store(true)
			return before, io.EOF
		case yamuxData:
			c.body = int64(binary.BigEndian.Uint32(c.header[8:]))
		}
		c.header = c.header[:0]
	}
	return n, err
}

// Write relies on yamux writing each header, and each body, in one call.
func (c *channel) Write(p []byte) (int, error) {
	c.writing.Lock()
	defer c.writing.Unlock()
	if c.sentEnd.Load() {
		return len(p), nil // an error would close the connection before the peer has answered
	}
	isHeader := len(c.pending) == 0 && len(p) == yamuxHeaderSize
	c.pending = append(c.pending, p...)
	if isHeader && p[1] == yamuxData && binary.BigEndian.Uint32(p[8:]) > 0 {
		return len(p), nil
	}
	_, err := c.conn.Write(c.pending)
	c.pending = c.pending[:0]
	return len(p), err
}

// sendEnd is this side's last write. If it fails, it closes the connection.
func (c *channel) sendEnd() {
	c.writing.Lock()
	defer c.writing.Unlock()
	c.sentEnd.Store(true)
	if _, err := c.conn.Write((&[yamuxHeaderSize]byte{1: endOfSession})[:]); err != nil {
		_ = c.conn.Close()
	}
}

// quiet says whether both sides have ended the session.
func (c *channel) quiet() bool { return c.sentEnd.Load() && c.gotEnd.Load() }

func (c *channel) Close() error {
	if c.answersEnd && c.gotEnd.Load() {
		c.sendEnd()
	}
	if c.quiet() {
		return nil
	}
	return c.conn.Close()
}
