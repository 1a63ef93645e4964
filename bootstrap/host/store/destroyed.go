//go:build linux

package store

import (
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/host/layout"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/spec"
)

const maxDestroyed = 256

type destroyed struct {
	Format int      `json:"format"`
	IDs    []string `json:"ids"`
}

// Destroyed returns the IDs that were noted last, or none if they cannot be read.
func Destroyed() []string {
	var list destroyed
	if ReadJSON(layout.Destroyed, &list) != nil {
		return nil
	}
	return list.IDs
}

// NoteDestroyed remembers a resource for a host that missed its removal. The
// resource's own Terraform state is gone, so nothing else can.
func NoteDestroyed(id string) error {
	ids := append(Destroyed(), id)
	return WriteJSON(layout.Destroyed, destroyed{Format: spec.Format, IDs: ids[max(len(ids)-maxDestroyed, 0):]}, 0o600)
}
