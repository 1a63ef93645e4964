package fleet

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"

	"github.com/klauspost/compress/zstd"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/spec"
)

// Blob is a file to send to the hosts that lack it.
type Blob struct {
	Digest spec.Digest
	Open   func(context.Context) (io.ReadCloser, error)
}

// upload sends the blobs that the host lacks. The host's answer only selects
// among them, so it can never ask for another file.
func (h *Host) upload(ctx context.Context, blobs []Blob) error {
	if len(blobs) == 0 {
		return nil
	}
	var digests, missing []spec.Digest
	for _, blob := range blobs {
		digests = append(digests, blob.Digest)
	}
	if err := h.post(ctx, spec.PathMissing, digests, &missing); err != nil {
		return err
	}
	for i, blob := range blobs {
		if slices.Contains(missing, blob.Digest) && slices.Index(digests, blob.Digest) == i {
			if err := h.send(ctx, blob); err != nil {
				return err
			}
		}
	}
	return nil
}

func (h *Host) send(ctx context.Context, blob Blob) error {
	h.log(ctx, fmt.Sprintf("uploading %.19s", blob.Digest))
	path, content, err := h.fleet.encoded(ctx, blob)
	if err != nil {
		return err
	}
	defer content.Close()
	return h.request(ctx, http.MethodPut, path+string(blob.Digest), content, new(spec.Digest))
}

// encoded opens a blob in the form in which it travels, and gives the path that
// takes that form. A blob is compressed once for all hosts.
func (f *Fleet) encoded(ctx context.Context, blob Blob) (string, io.ReadCloser, error) {
	if _, plain := f.plain.Load(blob.Digest); !plain {
		content, err := f.spool.open("zstd "+string(blob.Digest), func(w io.Writer) error { return compress(ctx, w, blob) })
		if err == nil {
			return spec.PathZstdBlob, content, nil
		}
		// The blob does not shrink, or there is no temporary space. An error in reading the blob recurs below.
		f.plain.Store(blob.Digest, true)
	}
	content, err := blob.Open(ctx)
	return spec.PathBlob, content, err
}

var errIncompressible = errors.New("the blob does not shrink")

// compress writes a blob as zstd, if its beginning shows that to be worthwhile.
// A program or a plain tar loses half or more, and a host spends less on
// unpacking them than sshd would on passing them on.
func compress(ctx context.Context, w io.Writer, blob Blob) error {
	const sampleBytes = 1 << 20
	content, err := blob.Open(ctx)
	if err != nil {
		return err
	}
	defer content.Close()
	encoder, err := zstd.NewWriter(w, zstd.WithEncoderLevel(zstd.SpeedFastest), zstd.WithWindowSize(spec.ZstdWindow), zstd.WithEncoderCRC(false))
	if err != nil {
		return err
	}
	buffered := bufio.NewReaderSize(content, sampleBytes)
	if sample, _ := buffered.Peek(sampleBytes); len(sample) < sampleBytes || len(encoder.EncodeAll(sample, nil)) > sampleBytes*3/4 {
		return errIncompressible
	}
	for err == nil {
		if _, err = io.CopyN(encoder, buffered, sampleBytes); err == nil {
			err = ctx.Err()
		}
	}
	if errors.Is(err, io.EOF) {
		err = nil
	}
	return errors.Join(err, encoder.Close())
}
