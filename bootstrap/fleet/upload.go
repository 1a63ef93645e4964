package fleet

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"os"
	"slices"
	"sync"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/fetch"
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
	content, err := blob.Open(ctx)
	if err != nil {
		return err
	}
	defer content.Close()
	h.log(ctx, "uploading "+string(blob.Digest))
	return h.request(ctx, http.MethodPut, spec.PathBlob+string(blob.Digest), content, new(spec.Digest))
}

// Spool makes a blob that comes over the network come once, into a temporary
// file, however many hosts need it.
func (f *Fleet) Spool(blob Blob) Blob {
	return Blob{Digest: blob.Digest, Open: func(ctx context.Context) (io.ReadCloser, error) {
		return f.spool.files.get(blob.Digest, func() *spooled { return new(spooled) }).open(ctx, blob)
	}}
}

type spool struct{ files memo[spec.Digest, *spooled] }

type spooled struct {
	mu   sync.Mutex
	file *os.File
}

func (s *spooled) open(ctx context.Context, blob Blob) (io.ReadCloser, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.file == nil {
		content, err := blob.Open(ctx)
		if err != nil {
			return nil, err
		}
		defer content.Close()
		if s.file, err = os.CreateTemp("", "sandfleet-"); err != nil {
			return nil, fmt.Errorf("keep a download: %w", err)
		}
		_ = os.Remove(s.file.Name()) // on Windows this has to wait for discard
		if err := fetch.CopyVerified(s.file, content, blob.Digest); err != nil {
			s.discard()
			return nil, err
		}
	}
	return io.NopCloser(io.NewSectionReader(s.file, 0, fetch.MaxBytes)), nil
}

func (s *spooled) discard() {
	if s.file != nil {
		_ = s.file.Close()
		_ = os.Remove(s.file.Name())
		s.file = nil
	}
}

func (s *spool) close() {
	s.files.mu.Lock()
	defer s.files.mu.Unlock()
	for _, file := range s.files.values {
		file.mu.Lock()
		file.discard()
		file.mu.Unlock()
	}
}
