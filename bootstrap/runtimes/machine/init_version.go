//go:build linux

package machine

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/guest/wire"
)

// initVersionFile holds the protocol version of the init in an image's
// directory. An image with an init of version 1 has none.
const initVersionFile = "init-version"

// WriteInitVersion marks a directory whose image holds this agent's init.
func WriteInitVersion(imageDir string) error {
	return os.WriteFile(filepath.Join(imageDir, initVersionFile), []byte(strconv.Itoa(wire.Version)+"\n"), 0o644)
}

// HasFirstInit says whether the image holds an init of version 1, for a driver
// that must start such an init differently.
func (c Config) HasFirstInit() bool {
	_, err := os.Stat(filepath.Join(c.ImageDir, initVersionFile))
	return errors.Is(err, fs.ErrNotExist)
}
