package wire

import (
	"bytes"
	"io"
	"testing"
	"testing/iotest"
)

type readOnly struct {
	io.Reader
	io.WriteCloser
}

// FuzzGuestBytes checks that how a guest splits its bytes does not get a ping
// past the channel, and that no frame exceeds its limit.
func FuzzGuestBytes(f *testing.F) {
	f.Add([]byte("\x00\x00\x00\x00\x00\x00\x00\x01\x00\x00\x00\x02hi\x00\x02\x00\x01\x00\x00\x00\x00\x00\x00\x00\x07"))
	f.Add([]byte("\x04\x00\x00\x00\x02hi\x04\xff\xff\xff\xff"))
	f.Fuzz(func(t *testing.T, data []byte) {
		_, whole := io.ReadAll(newChannel(readOnly{Reader: bytes.NewReader(data)}, false))
		_, split := io.ReadAll(newChannel(readOnly{Reader: iotest.OneByteReader(bytes.NewReader(data))}, false))
		if (whole == nil) != (split == nil) {
			t.Errorf("whole: %v; split: %v", whole, split)
		}
		const limit = 16
		frames := NewFramer(bytes.NewBuffer(data), limit)
		for _, payload, err := frames.Read(); err == nil; _, payload, err = frames.Read() {
			if len(payload) > limit {
				t.Errorf("a frame of %d bytes got through", len(payload))
			}
		}
	})
}
