// Package initbin embeds the guest's init, which goes into every image.
package initbin

import (
	"embed"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/payload/packed"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/spec"
)

//go:embed all:bin
var files embed.FS

// For returns the init for an architecture.
func For(arch string) ([]byte, error) { return packed.Unpack(files, arch, "guest init") }

// Digest identifies the inits of all architectures together.
func Digest() spec.Digest {
	var all []byte
	for _, arch := range spec.Architectures() {
		all = append(all, packed.Digest(files, arch)...)
	}
	return spec.DigestOfBytes(all)
}
