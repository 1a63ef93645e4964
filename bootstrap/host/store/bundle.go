//go:build linux

package store

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/spec"
)

// Known holds the SHA-256 digests that a builder has already computed, by path
// within the bundle, so that sealing need not read those files again.
type Known map[string]spec.Digest

// Build makes the bundle at dir, an entry of one of the shelves, unless it is
// there and intact. The name of dir must identify the content. fill writes the
// files into an empty directory of mode 0755.
func Build(dir string, fill func(staging string) (Known, error)) error {
	if len(Verify(dir)) == 0 {
		return nil
	}
	staging := stagingName(dir)
	if err := os.MkdirAll(staging, 0o755); err != nil {
		return err
	}
	defer os.RemoveAll(staging)
	pin, err := Pin(staging)
	if err != nil {
		return err
	}
	defer pin.Close()
	known, err := fill(staging)
	if err != nil {
		return err
	}
	if err := writeSeal(staging, known); err != nil {
		return fmt.Errorf("seal %s: %w", dir, err)
	}
	// A damaged bundle trades places with the new one, so that dir always exists.
	err = unix.Renameat2(unix.AT_FDCWD, staging, unix.AT_FDCWD, dir, unix.RENAME_EXCHANGE)
	if err == nil {
		return Sync(filepath.Dir(dir))
	}
	if !errors.Is(err, fs.ErrNotExist) { // a filesystem that cannot exchange
		if err := os.RemoveAll(dir); err != nil {
			return err
		}
	}
	return Rename(staging, dir)
}
