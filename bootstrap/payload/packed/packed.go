// Package packed is the form in which one program travels inside another: for
// each architecture ARCH.zst, and ARCH.digest of the unpacked bytes.
package packed

import (
	"errors"
	"fmt"
	"io/fs"
	"path"

	"github.com/klauspost/compress/zstd"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/spec"
)

// Dir is the directory within an embedded filesystem that holds the files.
const Dir = "bin"

// Digest returns the digest of the program for an architecture, or "".
func Digest(files fs.FS, arch string) spec.Digest {
	digest, _ := fs.ReadFile(files, path.Join(Dir, arch+".digest"))
	return spec.Digest(digest)
}

// Unpack returns the program for an architecture. what names it in errors.
func Unpack(files fs.FS, arch, what string) ([]byte, error) {
	compressed, err := fs.ReadFile(files, path.Join(Dir, arch+".zst"))
	if err != nil {
		return nil, spec.Fail("find the "+what, fmt.Errorf("this program was built without its %s for %s", what, arch),
			"Build it with `make build` or `make install`: a plain `go build` leaves that out.")
	}
	decoder, err := zstd.NewReader(nil, zstd.WithDecoderConcurrency(1))
	if err != nil {
		return nil, err
	}
	defer decoder.Close()
	program, err := decoder.DecodeAll(compressed, nil)
	if err == nil && spec.DigestOfBytes(program) != Digest(files, arch) {
		err = errors.New("wrong checksum")
	}
	if err != nil {
		return nil, fmt.Errorf("unpack the embedded %s: %w", what, err)
	}
	return program, nil
}
