package fleet

import (
	"bytes"
	"context"
	"crypto/rand"
	"io"
	"testing"

	"github.com/klauspost/compress/zstd"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/spec"
)

func TestBlobsAreCompressedOnceAndOnlyIfTheyShrink(t *testing.T) {
	noise := make([]byte, 3<<20)
	_, _ = rand.Read(noise)
	for _, test := range []struct {
		content []byte
		path    string
		opens   int
	}{
		{bytes.Repeat([]byte("program "), 400_000), spec.PathZstdBlob, 1},
		{noise, spec.PathBlob, 4},
		{[]byte("small"), spec.PathBlob, 4},
	} {
		f, opens := new(Fleet), 0
		t.Cleanup(f.spool.close)
		blob := Blob{Digest: spec.DigestOfBytes(test.content), Open: func(context.Context) (io.ReadCloser, error) {
			opens++
			return io.NopCloser(bytes.NewReader(test.content)), nil
		}}
		for range 3 {
			path, content, err := f.encoded(t.Context(), blob)
			if err != nil || path != test.path {
				t.Fatalf("got %s, %v; want %s", path, err, test.path)
			}
			got, err := io.ReadAll(content)
			if err == nil && path == spec.PathZstdBlob {
				decoder, _ := zstd.NewReader(nil, zstd.WithDecoderMaxWindow(spec.ZstdWindow))
				got, err = decoder.DecodeAll(got, nil)
			}
			if err != nil || !bytes.Equal(got, test.content) {
				t.Fatalf("%d bytes came out as %d others: %v", len(test.content), len(got), err)
			}
		}
		if opens != test.opens {
			t.Errorf("three hosts read a blob of %d bytes %d times, want %d", len(test.content), opens, test.opens)
		}
	}
}
