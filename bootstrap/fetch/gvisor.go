package fetch

import (
	"context"
	"errors"
	"fmt"
	"net/http"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/spec"
)

// GVisorChecksums reads the checksums of the best form of a release, for every
// architecture that the mirror has it for.
func GVisorChecksums(ctx context.Context, client *http.Client, release spec.Release) (spec.Checksums, error) {
	pins := spec.Checksums{}
	// pinFirst pins the first of the files that exists, and returns its name.
	pinFirst := func(arch string, files ...string) (string, error) {
		for _, file := range files {
			digest, err := Checksum(ctx, client, release.GVisorURL(arch, file)+".sha512")
			if err == nil {
				pins[spec.GVisorKey(arch, file)] = digest
			}
			if !errors.Is(err, ErrNotFound) {
				return file, err
			}
		}
		return "", nil
	}
	for _, arch := range spec.Architectures() {
		file, err := pinFirst(arch, spec.GVisorFiles()...)
		if err == nil && file == spec.GVisorLoose {
			_, err = pinFirst(arch, spec.GVisorShim)
		}
		if err != nil {
			return nil, err
		}
	}
	if len(pins) == 0 {
		return nil, spec.Fail("find gVisor "+release.Version, fmt.Errorf("there is no release under %s", release.GVisorURL(spec.AMD64, "")),
			"Check the version, and that the mirror has upstream's layout: VERSION/ARCH/FILE and FILE.sha512.")
	}
	return pins, nil
}
