//go:build linux

package containers

import (
	"cmp"
	"path/filepath"
	"slices"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/host/netns"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/host/store"
)

// defaultRoot is runsc's state directory when an engine names none.
const defaultRoot = "/run/runsc"

// UnmountNullNetns removes the empty network namespace that runsc, since August
// 2026, mounts in its state directory and leaves there for later sandboxes. One
// that is running does not need the mount, and the next one makes it again.
func UnmountNullNetns(root string) error {
	path := filepath.Join(root, "null-netns")
	var err error
	// Sandboxes that start together each add a mount, one on top of the other.
	for tries := 0; netns.Exists(path) && tries < 1000; tries++ {
		err = netns.Delete(path)
	}
	return err
}

// tidyRoot takes what runsc has left out of the engine's directory, unless
// another of our containers is still there.
func (c container) tidyRoot() error {
	if slices.ContainsFunc(containers(), func(other container) bool { return other.Root == c.Root }) {
		return nil
	}
	return UnmountNullNetns(cmp.Or(c.Root, defaultRoot))
}

// removeStaleOverlay deletes the file in the container's root in which runsc
// kept its writes. After a power loss it is still there, holds nothing that can
// be read back, and makes runsc refuse to start the container again.
func (c container) removeStaleOverlay(oci *ociConfig) error {
	if _, live := findContainer(c.Engine, c.ID); live || oci.Root == nil {
		return nil
	}
	root := oci.Root.Path
	if !filepath.IsAbs(root) {
		root = filepath.Join(filepath.Dir(oci.file), root)
	}
	if stale := filepath.Join(root, ".gvisor.filestore."+c.ID); exists(stale) {
		return store.Remove(stale)
	}
	return nil
}
