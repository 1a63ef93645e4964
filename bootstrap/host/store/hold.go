//go:build linux

package store

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strconv"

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

// Keep has the directory of a snapshot keep bundles from being collected, for as
// long as it is there. The caller has pinned them.
func Keep(snapshot string, bundles []string) error {
	dir := filepath.Join(snapshot, usesDir)
	problems := []error{os.Mkdir(dir, 0o700)}
	for i, bundle := range bundles {
		problems = append(problems, os.Symlink(bundle, filepath.Join(dir, strconv.Itoa(i))))
	}
	return errors.Join(append(problems, Sync(dir))...)
}

const usesDir = "uses"

func held(bundle string) bool {
	holds, _ := filepath.Glob(filepath.Join(layout.Holds, "*"))
	kept, _ := filepath.Glob(filepath.Join(layout.Snapshots, "*", "*", usesDir, "*"))
	return slices.ContainsFunc(append(holds, kept...), func(link string) bool { return LinksTo(bundle, link) })
}
