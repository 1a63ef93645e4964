package wire

import (
	"encoding/binary"
	"errors"
	"io"
)

// The parts of yamux's framing that pingGuard follows. A header holds a version,
// a type, flags, a stream and a length, and only data frames have a body.
const (
	yamuxHeaderSize = 12
	yamuxData       = 0
	yamuxPing       = 2
)

// pingGuard ends the connection at a guest's first ping. yamux answers each one
// from a new goroutine, so a guest that pinged and never read the answers could
// fill the host's memory. With keep-alives off, no ping is legitimate.
type pingGuard struct {
	io.ReadWriteCloser
	header []byte
	body   int64 // bytes until the next header
}

func (g *pingGuard) Read(p []byte) (int, error) {
	n, err := g.ReadWriteCloser.Read(p)
	for rest := p[:n]; len(rest) > 0; {
		skip := min(g.body, int64(len(rest)))
		g.body, rest = g.body-skip, rest[skip:]
		take := min(yamuxHeaderSize-len(g.header), len(rest))
		g.header, rest = append(g.header, rest[:take]...), rest[take:]
		if len(g.header) < yamuxHeaderSize {
			break
		}
		switch g.header[1] {
		case yamuxPing:
			return 0, errors.New("the guest sent a ping")
		case yamuxData:
			g.body = int64(binary.BigEndian.Uint32(g.header[8:]))
		}
		g.header = g.header[:0]
	}
	return n, err
}
