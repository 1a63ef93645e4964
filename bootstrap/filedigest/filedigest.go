// Package filedigest hashes local files, and remembers the digests of large
// ones so that a plan's time does not grow with its images.
//
// Like Git's index, the memory is keyed by what stat says, including the change
// time, which no ordinary program can set back. A wrong entry could only hide a
// change from a plan: hosts verify every byte that they are sent.
package filedigest

import (
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/spec"
)

const (
	// worthKeeping is the size below which hashing costs next to nothing.
	worthKeeping = 4 << 20
	// settled covers the coarsest timestamps: a file that changed more recently
	// could change again and look the same.
	settled = 2 * time.Second
)

// Of returns the digest of a file, in the algorithm of like, or else SHA-256.
// It keeps a line for each large file in the user's cache directory, and works
// just as well, only slower, where it cannot.
func Of(name string, like spec.Digest) (spec.Digest, error) {
	return OfPart(name, "", like, func() (io.ReadCloser, error) { return os.Open(name) })
}

// OfPart is Of for bytes that open takes out of the file, such as a member of an
// archive. part tells them from the file's other parts.
func OfPart(name, part string, like spec.Digest, open func() (io.ReadCloser, error)) (spec.Digest, error) {
	size := like.NewHash().Size()
	before, entry := stamp(name), entryFor(name, part, size)
	if before != "" {
		line, _ := os.ReadFile(entry)
		if rest, same := strings.CutPrefix(string(line), before); same {
			if digest, err := spec.ParseDigest(rest); err == nil && len(digest.Hex()) == 2*size {
				return digest, nil
			}
		}
	}
	content, err := open()
	if err != nil {
		return "", err
	}
	defer content.Close()
	digest, err := spec.DigestOfReader(content, like)
	if err != nil {
		return "", fmt.Errorf("hash the file: %w", err)
	}
	if entry != "" && before != "" && stamp(name) == before && os.MkdirAll(filepath.Dir(entry), 0o700) == nil {
		_ = os.WriteFile(entry, []byte(before+string(digest)), 0o600) // a partial line does not parse
	}
	return digest, nil
}

// entryFor names the file that remembers a path, or is "" with no cache directory.
func entryFor(name, part string, hashSize int) string {
	dir, err := os.UserCacheDir()
	if err != nil {
		return ""
	}
	if absolute, err := filepath.Abs(name); err == nil {
		name = absolute
	}
	return filepath.Join(dir, "sandfleet", "digests", spec.Hash([]any{spec.Format, name, part, hashSize}))
}
