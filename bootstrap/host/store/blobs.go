//go:build linux

package store

import (
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/fetch"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/host/layout"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/spec"
)

// Blobs is one process's view of the cache of downloads and uploads. A blob
// that it has found or added is pinned until Release, so that it is still there
// when the change that needs it has its turn. The zero value is ready to use.
type Blobs struct {
	mu     sync.Mutex
	pinned map[spec.Digest]*os.File
}

// BlobPath is where the blob with a digest is kept.
func BlobPath(digest spec.Digest) string {
	return filepath.Join(layout.Blobs, filepath.Base(strings.Replace(string(digest), ":", "-", 1)))
}

// Has says whether the host has a blob, and that its bytes are right.
func (b *Blobs) Has(digest spec.Digest) bool {
	b.mu.Lock()
	_, known := b.pinned[digest]
	b.mu.Unlock()
	if known {
		return true
	}
	f, err := Pin(BlobPath(digest))
	if err != nil {
		return false
	}
	if fetch.CopyVerified(io.Discard, f, digest) != nil {
		_ = f.Close()
		return false
	}
	b.keep(digest, f)
	return true
}

// Add stores a blob, unless its bytes do not have the digest. It does not sync:
// Has checks the digest, and so rejects a blob that a power cut has damaged.
func (b *Blobs) Add(digest spec.Digest, content io.Reader) error {
	var pin *os.File
	err := replace(BlobPath(digest), 0o600, func(f *os.File) (err error) {
		if pin, err = Pin(f.Name()); err != nil {
			return err
		}
		return fetch.CopyVerified(f, content, digest)
	})
	if err != nil {
		_ = pin.Close()
		return err
	}
	b.keep(digest, pin)
	return nil
}

func (b *Blobs) keep(digest spec.Digest, pin *os.File) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.pinned == nil {
		b.pinned = map[spec.Digest]*os.File{}
	}
	_ = b.pinned[digest].Close()
	b.pinned[digest] = pin
}

// Release unpins the blobs at the given paths, once a record's Uses keeps them.
func (b *Blobs) Release(paths []string) {
	b.mu.Lock()
	defer b.mu.Unlock()
	for digest, pin := range b.pinned {
		if slices.Contains(paths, BlobPath(digest)) {
			_ = pin.Close()
			delete(b.pinned, digest)
		}
	}
}

// IsBlob tells the path of a blob from that of a bundle.
func IsBlob(path string) bool { return filepath.Dir(path) == layout.Blobs }
