package fetch

import (
	"context"
	"errors"
	"fmt"
	"net/http"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/spec"
)

// FirecrackerChecksums reads the checksum of a release's archive, for every
// architecture that the mirror has it for.
func FirecrackerChecksums(ctx context.Context, client *http.Client, release spec.Release) (spec.Checksums, error) {
	pins := spec.Checksums{}
	for _, arch := range spec.Architectures() {
		switch digest, err := Checksum(ctx, client, release.FirecrackerURL(arch)+".sha256.txt"); {
		case err == nil:
			pins[arch] = digest
		case !errors.Is(err, ErrNotFound):
			return nil, err
		}
	}
	if len(pins) == 0 {
		return nil, spec.Fail("find Firecracker "+release.Version, fmt.Errorf("there is no %s.sha256.txt", release.FirecrackerURL(spec.AMD64)),
			"Check the version, and that the mirror has upstream's layout.")
	}
	return pins, nil
}
