//go:build linux

package store

import (
	"os"
	"path/filepath"
	"slices"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/host/layout"
)

const holdsDir = layout.Run + "/holds"

// Hold keeps a bundle from being collected until Unhold or a reboot. It serves
// owners that have no process of ours to keep a Pin open.
func Hold(owner, bundle string) error {
	pin, err := Pin(bundle)
	if err != nil {
		return err
	}
	defer pin.Close()
	return Link(bundle, filepath.Join(holdsDir, owner))
}

// Unhold ends an owner's Hold, if it has one.
func Unhold(owner string) error { return Remove(filepath.Join(holdsDir, owner)) }

func held(bundle string) bool {
	holds, _ := os.ReadDir(holdsDir)
	return slices.ContainsFunc(holds, func(hold os.DirEntry) bool {
		return LinksTo(bundle, filepath.Join(holdsDir, hold.Name()))
	})
}
