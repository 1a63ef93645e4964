//go:build linux

package containers

import (
	"bytes"
	"cmp"
	"errors"
	"io/fs"
	"net/url"
	"os"
	"path/filepath"
	"syscall"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/host/layout"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/host/store"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/runtimes/containers/config"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/spec"
)

// A configFile is an engine's configuration, which belongs to the host's owner.
type configFile struct {
	path   string
	format config.Format
}

// with returns the content that holds entry, and whether that is a change.
func (f configFile) with(entry config.Entry) (data []byte, edited bool, err error) {
	before, err := readOptional(f.path)
	if err == nil {
		data, err = f.format.Add(before, entry)
	}
	return data, !bytes.Equal(before, data), refusal(f.path, err)
}

// without returns the content less our entry, and whether that is a change.
func (f configFile) without(program string) (data []byte, edited bool, err error) {
	before, err := readOptional(f.path)
	if err != nil {
		return nil, false, err
	}
	data, err = f.format.Remove(before, program)
	if err != nil && !bytes.Contains(before, []byte(program)) {
		return before, false, nil // it does not parse, but has nothing of ours
	}
	return data, !bytes.Equal(before, data), refusal(f.path, err)
}

func refusal(path string, err error) error {
	remedy := "Mend it and apply again."
	switch {
	case err == nil:
		return nil
	case errors.Is(err, config.ErrTaken):
		remedy = "Give the registration another name, or take the other runtime out."
	case errors.Is(err, config.ErrDefault):
		remedy = "Give the engine another default first, or it would not start again."
	}
	return spec.Fail(path, err, "The file was not changed. "+remedy)
}

// write replaces the file, keeping its mode, its owner and any link to it. A
// file that we created is deleted once it is blank.
func (f configFile) write(data []byte) error {
	if f.format.Blank(data) && exists(createdMark(f.path)) {
		return deleteCreated(f.path)
	}
	target, err := filepath.EvalSymlinks(f.path)
	if errors.Is(err, fs.ErrNotExist) {
		if exists(f.path) {
			return spec.Fail(f.path, errors.New("it is a link to a file that does not exist"), "Create that file, or remove the link.")
		}
		for path := f.path; !exists(path); path = filepath.Dir(path) {
			if err := store.WriteFile(createdMark(path), nil, 0o600); err != nil {
				return err
			}
		}
		return store.WriteFile(f.path, data, 0o644)
	}
	info, statErr := os.Stat(target)
	if err := errors.Join(err, statErr); err != nil {
		return err
	}
	if err := store.WriteFile(target, data, info.Mode().Perm()); err != nil {
		return err
	}
	owner, _ := info.Sys().(*syscall.Stat_t)
	return os.Chown(target, int(owner.Uid), int(owner.Gid))
}

// removeStaged deletes what an interrupted write has left.
func (f configFile) removeStaged() error {
	target, _ := filepath.EvalSymlinks(f.path)
	return store.RemoveStaged(cmp.Or(target, f.path))
}

// deleteCreated deletes a file, and the empty directories that were made for it.
func deleteCreated(path string) error {
	for ; exists(createdMark(path)); path = filepath.Dir(path) {
		err := store.Remove(path)
		if errors.Is(err, syscall.ENOTEMPTY) {
			return nil
		}
		if err := errors.Join(err, store.Remove(createdMark(path))); err != nil {
			return err
		}
	}
	return nil
}

func createdMark(path string) string {
	return filepath.Join(layout.EngineFiles, "created"+url.PathEscape(path))
}

func exists(path string) bool {
	_, err := os.Lstat(path)
	return err == nil
}

func readOptional(path string) ([]byte, error) {
	data, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	return data, err
}
