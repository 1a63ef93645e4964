package kernel

import (
	"bufio"
	"bytes"
	"io"

	"github.com/mikelolasagasti/xz"
	"github.com/pierrec/lz4/v4"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/image/stream"
)

const (
	gzipMagic      = "\x1f\x8b"
	xzMagic        = "\xfd7zX"
	legacyLZ4Magic = "\x02\x21\x4c\x18"
)

// decompress adds the formats of kernels to those of image layers. This xz
// library has the x86 filter that kernels are compressed with.
func decompress(r io.Reader) (io.ReadCloser, error) {
	buffered := bufio.NewReader(r)
	switch magic, _ := buffered.Peek(4); string(magic) {
	case xzMagic:
		plain, err := xz.NewReader(buffered, 0)
		return io.NopCloser(plain), err
	case legacyLZ4Magic:
		return io.NopCloser(lz4.NewReader(buffered)), nil
	}
	plain, _, err := stream.Decompress(buffered)
	return plain, err
}

func decompressAll(data []byte) ([]byte, error) {
	plain, err := decompress(bytes.NewReader(data))
	if err != nil {
		return nil, err
	}
	defer plain.Close()
	return io.ReadAll(io.LimitReader(plain, maxFileBytes))
}
