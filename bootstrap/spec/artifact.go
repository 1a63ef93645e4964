package spec

import (
	"crypto/sha256"
	"crypto/sha512"
	"encoding/hex"
	"fmt"
	"hash"
	"io"
	"strings"
)

// The architectures that hosts may have, by Go's names.
const (
	AMD64 = "amd64"
	ARM64 = "arm64"
)

// Architectures lists every supported architecture.
func Architectures() []string { return []string{AMD64, ARM64} }

// Machine gives an architecture's name as `uname -m` and upstream releases spell it.
func Machine(arch string) string {
	if arch == ARM64 {
		return "aarch64"
	}
	return "x86_64"
}

// Digest is "sha256:" or "sha512:" followed by lower-case hex.
type Digest string

// ParseDigest reads a checksum as people paste it: with or without the
// algorithm, in either case, or as a whole line of sha256sum's output.
func ParseDigest(text string) (Digest, error) {
	sum := strings.TrimSpace(strings.ToLower(strings.TrimPrefix(text, byteOrderMark)))
	algorithm, rest, named := strings.Cut(sum, ":")
	// Any other colon is in the file's name.
	if named = named && strings.HasPrefix(algorithm, "sha"); named {
		sum = rest
	}
	if fields := strings.Fields(sum); len(fields) > 0 {
		sum = fields[0]
	}
	raw, err := hex.DecodeString(sum)
	actual := map[int]string{sha256.Size: "sha256", sha512.Size: "sha512"}[len(raw)]
	if err != nil || actual == "" || named && strings.TrimSpace(algorithm) != actual {
		return "", fmt.Errorf(`%q is not a checksum: write "sha256:" and 64 hex digits, or "sha512:" and 128`, Printable(text))
	}
	return Digest(actual + ":" + sum), nil
}

// DigestOf returns the digest that a SHA-256 or SHA-512 hash has reached.
func DigestOf(h hash.Hash) Digest {
	return Digest(fmt.Sprintf("sha%d:%x", h.Size()*8, h.Sum(nil)))
}

// DigestOfBytes returns the SHA-256 digest of data.
func DigestOfBytes(data []byte) Digest {
	return Digest(fmt.Sprintf("sha256:%x", sha256.Sum256(data)))
}

// DigestOfReader reads r to its end. It hashes with the algorithm of like, or else SHA-256.
func DigestOfReader(r io.Reader, like Digest) (Digest, error) {
	h := like.NewHash()
	// Without the wrapper a file would copy itself, through a small buffer.
	_, err := io.CopyBuffer(h, struct{ io.Reader }{r}, make([]byte, 256<<10))
	return DigestOf(h), err
}

// NewHash returns a hash of the digest's algorithm.
func (d Digest) NewHash() hash.Hash {
	if strings.HasPrefix(string(d), "sha512:") {
		return sha512.New()
	}
	return sha256.New()
}

// Hex is the digest without its algorithm.
func (d Digest) Hex() string {
	_, sum, _ := strings.Cut(string(d), ":")
	return sum
}

// Artifact is a file that a host needs. Without a URL, the provider uploads it.
type Artifact struct {
	URL    string `json:"url,omitempty"`
	Digest Digest `json:"digest"`
}

// Artifacts holds one artifact for each architecture.
type Artifacts map[string]Artifact

// Digests drops the locations, which are no part of a resource's identity.
func (a Artifacts) Digests() map[string]Digest {
	digests := make(map[string]Digest, len(a))
	for arch, artifact := range a {
		digests[arch] = artifact.Digest
	}
	return digests
}

// Release is one version of a runtime, on a server with its upstream's layout.
type Release struct {
	Mirror  string `json:"mirror"`
	Version string `json:"version"`
}

// Checksums pins the files of a Release. Each runtime has keys of its own.
type Checksums map[string]Digest
