//go:build linux

package store

import (
	"os"
	"path/filepath"
	"slices"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/host/layout"
)

// Hold keeps a bundle from being collected until Unhold or a reboot. It serves
// owners that have no process of ours to keep a Pin open.
func Hold(owner, bundle string) error {
	pin, err := Pin(bundle)
	if err != nil {
		return err
	}
	defer pin.Close()
	return Link(bundle, filepath.Join(layout.Holds, owner))
}

// Unhold ends an owner's Hold, if it has one.
func Unhold(owner string) error { return Remove(filepath.Join(layout.Holds, owner)) }

func held(bundle string) bool {
	holds, _ := os.ReadDir(layout.Holds)
	return slices.ContainsFunc(holds, func(hold os.DirEntry) bool {
		return LinksTo(bundle, filepath.Join(layout.Holds, hold.Name()))
	})
}
