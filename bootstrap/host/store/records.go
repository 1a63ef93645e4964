//go:build linux

package store

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/host/layout"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/spec"
)

// recordPath is KIND.NAME.json, all in one directory so that one inotify watch
// sees every change. A host has one pool, whatever its name.
func recordPath(kind spec.Kind, name string) string {
	if kind == spec.KindPool {
		return filepath.Join(layout.Records, "pool.json")
	}
	return filepath.Join(layout.Records, string(kind)+"."+name+".json")
}

// Record reads one record. If there is none, the error is fs.ErrNotExist.
func Record(kind spec.Kind, name string) (spec.Record, error) {
	if kind != spec.KindPool && spec.CheckName(name) != nil {
		return spec.Record{}, fs.ErrNotExist
	}
	return readRecord(recordPath(kind, name))
}

// readRecord treats a damaged record as absent, so that a plan shows the
// resource as missing and an apply writes it again.
func readRecord(path string) (spec.Record, error) {
	data, err := os.ReadFile(path)
	if err != nil {
		return spec.Record{}, err
	}
	var record spec.Record
	err = json.Unmarshal(data, &record)
	if record.Format > spec.Format {
		return spec.Record{}, spec.NewerFormat(record.Format)
	}
	if err != nil || record.Kind == "" {
		return spec.Record{}, fmt.Errorf("%s is damaged: %w", path, fs.ErrNotExist)
	}
	return record, nil
}

// Records reads the records of a kind in order of name, or all if kind is "".
func Records(kind spec.Kind) ([]spec.Record, error) {
	entries, err := os.ReadDir(layout.Records)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	var records []spec.Record
	for _, entry := range entries {
		if match, _ := filepath.Match(string(kind)+"*.json", entry.Name()); !match {
			continue
		}
		switch record, err := readRecord(filepath.Join(layout.Records, entry.Name())); {
		case err == nil:
			records = append(records, record)
		case !errors.Is(err, fs.ErrNotExist):
			return nil, err
		}
	}
	return records, nil
}

// Pool reads the spec of the pool that this host belongs to.
func Pool() (spec.Pool, error) {
	record, err := Record(spec.KindPool, "")
	if err != nil {
		return spec.Pool{}, fmt.Errorf("this host is in no pool: %w", err)
	}
	return spec.Decode[spec.Pool](record)
}

// Save writes a record. Records hold no secret of ours, but a profile's
// environment may be private, so only root can read them.
func Save(record spec.Record) error { return writeRecord(recordPath(record.Kind, record.Name), record) }

func writeRecord(path string, record spec.Record) error {
	record.Format = spec.Format
	data, err := json.MarshalIndent(record, "", "  ")
	if err != nil {
		return err
	}
	// A full disk must not keep a policy from being tightened, or a tenant's key from being revoked.
	if (record.Kind == spec.KindPolicy || record.Kind == spec.KindTenant) && path != layout.Intent {
		return writeWithSpare(path, append(data, '\n'), 0o600)
	}
	return WriteFile(path, append(data, '\n'), 0o600)
}

// Forget deletes a record.
func Forget(record spec.Record) error { return RemoveWithSpare(recordPath(record.Kind, record.Name)) }

// Intend notes the change that is about to be tried.
func Intend(record spec.Record) error { return writeRecord(layout.Intent, record) }

// Intent returns the change that is under way or was interrupted, if any.
func Intent() (spec.Record, bool) {
	record, err := readRecord(layout.Intent)
	return record, err == nil
}

// ClearIntent notes that no change is under way.
func ClearIntent() error { return Remove(layout.Intent) }
