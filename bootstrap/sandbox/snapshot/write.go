//go:build linux

package snapshot

import (
	"errors"
	"os"
	"path/filepath"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/host/layout"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/host/store"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/sandbox/ledger"
)

// Stage returns an empty directory for a sandbox's driver to save the machine
// in. Commit or Discard must follow.
func Stage(sandbox ledger.ID) (string, error) {
	if err := Discard(sandbox); err != nil {
		return "", err
	}
	machine := filepath.Join(Kind(stagingDir).dir(string(sandbox)), machineDir)
	return machine, os.MkdirAll(machine, 0o700)
}

// Discard deletes what a sandbox has staged, if anything.
func Discard(sandbox ledger.ID) error { return os.RemoveAll(Kind(stagingDir).dir(string(sandbox))) }

// Seal writes what a sandbox has staged to the disk, and completes the record
// with its size and checksums.
func (r *Record) Seal() (err error) {
	var bytes int64
	r.Files, bytes, err = syncAndSum(filepath.Join(r.staging(), machineDir))
	r.Format, r.SizeMiB = Format, (bytes+1<<20-1)>>20
	return err
}

func (r *Record) staging() string { return Kind(stagingDir).dir(string(r.Entry.ID)) }

// Commit makes a sealed snapshot exist. If it fails, the snapshot does not.
func (k Kind) Commit(r Record) error {
	err := errors.Join(store.Keep(r.staging(), r.Entry.Recipe.Bundles()), os.MkdirAll(k.dir(""), 0o700))
	if err == nil {
		err = store.WriteJSON(filepath.Join(r.staging(), recordFile), r, 0o600)
	}
	if err == nil { // the first snapshot of a kind makes directories too
		err = errors.Join(store.Sync(layout.Snapshots), store.Sync(layout.Data))
	}
	if err != nil {
		return err
	}
	if err := store.Rename(r.staging(), k.dir(r.ID)); err != nil {
		return errors.Join(err, k.Remove(r.ID))
	}
	return nil
}

// Rewrite replaces the record of a snapshot that exists.
func (k Kind) Rewrite(r Record) error {
	return store.WriteJSON(filepath.Join(k.dir(r.ID), recordFile), r, 0o600)
}
