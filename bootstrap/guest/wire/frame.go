package wire

import (
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
)

// FrameType says what a frame holds.
type FrameType byte

// A frame is its type, a big-endian 32-bit length and that many bytes.
const (
	FrameRequest FrameType = iota + 1
	FrameReply
	FrameStdin  // data for the guest; an empty one is the end of it
	FrameStdout // data from the guest; on a connection, an empty one is the end of it
	FrameStderr
	FrameExit
	FrameItem // one element of a list, or one event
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

// Answer sends a Reply, with err as its refusal.
func (f *Framer) Answer(reply Reply, err error) error {
	reply.Error = refusal(err)
	return f.WriteJSON(FrameReply, reply)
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

// WriteFrom sends all of source as frames, none of them empty. A failure of
// the stream, as opposed to one of source, is ErrGone.
func (f *Framer) WriteFrom(kind FrameType, source io.Reader) error {
	return Chunks(source, func(frame []byte) error {
		frame[0] = byte(kind)
		binary.BigEndian.PutUint32(frame[1:], uint32(len(frame)-headerSize))
		if _, err := f.stream.Write(frame); err != nil {
			return gone(err)
		}
		return nil
	}, headerSize)
}

// ReadInto writes the data frames that arrive to w, up to the empty one. A
// failure of the stream, as opposed to one of w, is ErrGone.
func (f *Framer) ReadInto(w io.Writer) error {
	for {
		_, data, err := f.Read()
		if err != nil {
			return gone(err)
		}
		if len(data) == 0 {
			return nil
		}
		if _, err := w.Write(data); err != nil {
			return err
		}
	}
}

// Chunks passes what source yields to use, each time after spare unused bytes,
// until the end of source. Its buffer starts small and grows only while reads
// fill it, so hundreds of quiet streams take little memory.
func Chunks(source io.Reader, use func([]byte) error, spare int) error {
	buffer := make([]byte, spare+MaxChunk/64)
	for {
		n, err := source.Read(buffer[spare:])
		if n > 0 {
			if err := use(buffer[:spare+n]); err != nil {
				return err
			}
		}
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		if spare+n == len(buffer) && n < MaxChunk {
			buffer = make([]byte, spare+4*n)
		}
	}
}

// Copy is io.Copy with the small buffer of [Chunks].
func Copy(w io.Writer, source io.Reader) error {
	return Chunks(source, func(chunk []byte) error {
		_, err := w.Write(chunk)
		return err
	}, 0)
}
