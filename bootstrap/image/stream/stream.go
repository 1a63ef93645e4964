// Package stream has the stages that a layer passes through on its way into an image.
package stream

import (
	"bufio"
	"bytes"
	"compress/bzip2"
	"errors"
	"io"

	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/zstd"
)

// maxWindow is the most that the zstd command itself accepts unasked.
const maxWindow = 128 << 20

// Decompress tells the format by the first bytes, because media types and file names are
// often wrong. It reports whether there was any compression. Close does not close r.
func Decompress(r io.Reader) (plain io.ReadCloser, compressed bool, err error) {
	buffered := bufio.NewReaderSize(r, 64<<10)
	magic, err := buffered.Peek(10)
	if err != nil && !errors.Is(err, io.EOF) {
		return nil, false, err
	}
	has := func(at int, text string) bool { return len(magic) > at && bytes.HasPrefix(magic[at:], []byte(text)) }
	switch {
	case has(0, "\x1f\x8b\x08"):
		plain, err = gzip.NewReader(buffered)
		return plain, true, err
	case has(0, "\x28\xb5\x2f\xfd"), has(1, "\x2a\x4d\x18") && magic[0]&0xf0 == 0x50: // a frame, or a skippable one
		decoder, err := zstd.NewReader(buffered, zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxWindow(maxWindow))
		if err != nil {
			return nil, true, err
		}
		return decoder.IOReadCloser(), true, nil
	case has(0, "BZh") && has(4, "1AY&SY"):
		return io.NopCloser(bzip2.NewReader(buffered)), true, nil
	case has(0, "\xfd7zXZ\x00"):
		return nil, true, errors.New("xz is not supported: recompress it with gzip or zstd")
	}
	return io.NopCloser(buffered), false, nil
}
