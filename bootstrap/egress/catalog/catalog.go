//go:build linux

// Package catalog stores the policies that are in force on a host. They are
// apart from the reconciler's records because the unprivileged service reads them,
// and must see a change before its proof, not after.
package catalog

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/host/store"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/spec"
)

// Catalog is a directory with a file for each policy.
type Catalog struct{ Dir string }

// requestsFormat marks a policy that has requests. A release that would ignore
// them cannot read it, and so refuses its sandboxes everything.
const requestsFormat = 2

type file struct {
	Format int `json:"format"`
	spec.EgressPolicy
}

func (c Catalog) path(name string) string { return filepath.Join(c.Dir, name+".json") }

// Has reports whether there is a policy of that name.
func (c Catalog) Has(name string) bool {
	_, err := os.Stat(c.path(name))
	return spec.CheckName(name) == nil && err == nil
}

// Save adds or replaces a policy.
func (c Catalog) Save(name string, p spec.EgressPolicy) error {
	format := spec.Format
	if len(p.Requests) > 0 {
		format = requestsFormat
	}
	return store.WriteJSONWithSpare(c.path(name), file{format, p}, 0o644)
}

// Remove deletes a policy, if it is there.
func (c Catalog) Remove(name string) error { return store.RemoveWithSpare(c.path(name)) }

// Get reads a policy.
func (c Catalog) Get(name string) (spec.EgressPolicy, error) {
	var f file
	err := store.ReadJSON(c.path(name), &f)
	if err == nil && f.Format > requestsFormat {
		err = spec.NewerFormat(f.Format)
	}
	if err != nil {
		return spec.EgressPolicy{}, fmt.Errorf("read the egress policy %q: %w", name, err)
	}
	return f.EgressPolicy, nil
}

// All reads the policies by name. One that cannot be read is left out, which
// refuses its sandboxes everything and leaves the others working.
func (c Catalog) All() (map[string]spec.EgressPolicy, error) {
	entries, err := os.ReadDir(c.Dir)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	all := map[string]spec.EgressPolicy{}
	for _, entry := range entries {
		if name, ok := strings.CutSuffix(entry.Name(), ".json"); ok && spec.CheckName(name) == nil {
			if p, err := c.Get(name); err == nil {
				all[name] = p
			}
		}
	}
	return all, nil
}
