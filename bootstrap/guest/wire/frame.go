package wire

import (
	"encoding/binary"
	"encoding/json"
	"fmt"
	"io"
	"slices"

	"github.com/hashicorp/yamux"
)

// FrameType says what a frame holds.
type FrameType byte

// A frame is its type, a big-endian 32-bit length and that many bytes.
const (
	FrameRequest FrameType = iota + 1
	FrameReply
	FrameStdin // an empty one is the end of input
	FrameStdout
	FrameStderr
	FrameExit
)

// Bounds on the payload of a frame.
const (
	// MaxChunk bounds stdio, and every frame that a guest sends.
	MaxChunk = 64 << 10
	// MaxRequest leaves room for the longest command line that Linux takes.
	MaxRequest = 4 << 20

	headerSize = 5
)

// Framer reads and writes the frames of one stream. One goroutine may read
// while another writes.
type Framer struct {
	stream  io.ReadWriter
	limit   uint32
	in, out []byte
}

// NewFramer refuses incoming frames of more than limit bytes.
func NewFramer(stream io.ReadWriter, limit uint32) *Framer {
	return &Framer{stream: stream, limit: limit}
}

// Read returns the next frame. The payload is valid until the next call.
func (f *Framer) Read() (FrameType, []byte, error) {
	var header [headerSize]byte
	if _, err := io.ReadFull(f.stream, header[:]); err != nil {
		return 0, nil, err
	}
	size := binary.BigEndian.Uint32(header[1:])
	if size > f.limit {
		return 0, nil, fmt.Errorf("a frame of %d bytes exceeds the limit of %d", size, f.limit)
	}
	f.in = slices.Grow(f.in[:0], int(size))[:size]
	if _, err := io.ReadFull(f.stream, f.in); err != nil {
		return 0, nil, err
	}
	return FrameType(header[0]), f.in, nil
}

// Write sends one frame.
func (f *Framer) Write(kind FrameType, payload []byte) error {
	f.out = binary.BigEndian.AppendUint32(append(f.out[:0], byte(kind)), uint32(len(payload)))
	f.out = append(f.out, payload...)
	_, err := f.stream.Write(f.out)
	return err
}

// ReadJSON decodes the next frame, which must be of the given type.
func (f *Framer) ReadJSON(want FrameType, message any) error {
	kind, payload, err := f.Read()
	if err != nil {
		return err
	}
	if kind != want {
		return fmt.Errorf("got a frame of type %d, want %d", kind, want)
	}
	return json.Unmarshal(payload, message)
}

// WriteJSON sends message as one frame.
func (f *Framer) WriteJSON(kind FrameType, message any) error {
	payload, err := json.Marshal(message)
	if err != nil {
		return err
	}
	return f.Write(kind, payload)
}

// Strings travel as bytes, because arguments and variables need not be UTF-8
// and JSON would replace what is not.
type Strings []string

// MarshalJSON implements json.Marshaler.
func (s Strings) MarshalJSON() ([]byte, error) {
	raw := make([][]byte, len(s))
	for i, text := range s {
		raw[i] = []byte(text)
	}
	return json.Marshal(raw)
}

// UnmarshalJSON implements json.Unmarshaler.
func (s *Strings) UnmarshalJSON(data []byte) error {
	var raw [][]byte
	if err := json.Unmarshal(data, &raw); err != nil {
		return err
	}
	*s = make(Strings, len(raw))
	for i, text := range raw {
		(*s)[i] = string(text)
	}
	return nil
}

// Listen is the guest's end of conn: it accepts the streams that a Client opens.
func Listen(conn io.ReadWriteCloser) (*yamux.Session, error) {
	return yamux.Server(conn, sessionConfig())
}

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
