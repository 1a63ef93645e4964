package fleet

import (
	"context"
	"fmt"
	"io"
	"os"
	"sync"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/fetch"
)

// Spool wraps a blob so that it is downloaded once, into a temporary file, however many hosts need it.
func (f *Fleet) Spool(blob Blob) Blob {
	return Blob{Digest: blob.Digest, Open: func(ctx context.Context) (io.ReadCloser, error) {
		return f.spool.open(string(blob.Digest), func(w io.Writer) error {
			content, err := blob.Open(ctx)
			if err != nil {
				return err
			}
			defer content.Close()
			return fetch.CopyVerified(w, content, blob.Digest)
		})
	}}
}

// spool holds temporary files that are written once and read for every host.
type spool struct{ files memo[string, *spooled] }

type spooled struct {
	mu   sync.Mutex
	file *os.File
}

// open reads the file for a key, which fill writes on first use. A failure of fill is not
// cached, so the next caller tries again.
func (s *spool) open(key string, fill func(io.Writer) error) (io.ReadCloser, error) {
	entry := s.files.get(key, func() *spooled { return new(spooled) })
	entry.mu.Lock()
	defer entry.mu.Unlock()
	if entry.file == nil {
		var err error
		if entry.file, err = os.CreateTemp("", "sandfleet-"); err != nil {
			return nil, fmt.Errorf("keep a file for upload: %w", err)
		}
		_ = os.Remove(entry.file.Name()) // on Windows this has to wait for discard
		if err := fill(entry.file); err != nil {
			entry.discard()
			return nil, err
		}
	}
	return io.NopCloser(io.NewSectionReader(entry.file, 0, fetch.MaxBytes)), nil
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
