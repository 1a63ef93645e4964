//go:build linux

// Package store keeps the agent's state on disk so that a crash at any moment
// leaves the old or the new state whole: every change is staged, synced and
// renamed. It holds records, bundles (sealed, immutable directories) and blobs
// (files named by their digest), and collects those that nothing uses.
package store

import (
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
)

const stagingPrefix = ".sandfleet-staging-"

// stagingName returns an unused name beside path.
func stagingName(path string) string {
	return filepath.Join(filepath.Dir(path), stagingPrefix+rand.Text()[:12])
}

func stagedIn(dir string) []string {
	staged, _ := filepath.Glob(filepath.Join(dir, stagingPrefix+"*"))
	return staged
}

// RemoveStaged deletes what a killed agent left half written beside some paths.
// It is for other people's directories, which no collection or removal of ours
// empties. The caller holds the host's lock.
func RemoveStaged(paths ...string) error {
	var problems []error
	for _, path := range paths {
		for _, staged := range stagedIn(filepath.Dir(path)) {
			problems = append(problems, Remove(staged))
		}
	}
	return errors.Join(problems...)
}

// WriteFile replaces a file atomically, and makes its directory if need be.
func WriteFile(path string, data []byte, mode fs.FileMode) error {
	err := replace(path, mode, func(f *os.File) error {
		if _, err := f.Write(data); err != nil {
			return err
		}
		return f.Sync()
	})
	if err != nil {
		return err
	}
	return Sync(filepath.Dir(path))
}

// WriteJSON is WriteFile for a value.
func WriteJSON(path string, value any, mode fs.FileMode) error {
	data, err := json.Marshal(value)
	if err != nil {
		return err
	}
	return WriteFile(path, data, mode)
}

// ReadJSON decodes a file into value. Its errors name the file.
func ReadJSON(path string, value any) error {
	data, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	if err := json.Unmarshal(data, value); err != nil {
		return fmt.Errorf("read %s: %w", path, err)
	}
	return nil
}

// replace syncs nothing itself.
func replace(path string, mode fs.FileMode, fill func(*os.File) error) error {
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return err
	}
	staged := stagingName(path)
	f, err := os.OpenFile(staged, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return fmt.Errorf("write %s: %w", path, err)
	}
	defer os.Remove(staged)
	defer f.Close()
	if err := f.Chmod(mode); err != nil {
		return err
	}
	if err := fill(f); err != nil {
		return err
	}
	return os.Rename(staged, path)
}

// Link points the symbolic link at path to target, atomically.
func Link(target, path string) error {
	if LinksTo(target, path) {
		return nil
	}
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return err
	}
	staged := stagingName(path)
	if err := os.Symlink(target, staged); err != nil {
		return err
	}
	defer os.Remove(staged)
	return Rename(staged, path)
}

// LinksTo says whether path is a symbolic link to target.
func LinksTo(target, path string) bool {
	actual, err := os.Readlink(path)
	return err == nil && actual == target
}

// Remove deletes a file. A missing file is not an error.
func Remove(path string) error {
	if err := os.Remove(path); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}

// Rename moves a file, and waits until the move is on the disk.
func Rename(staged, path string) error {
	if err := os.Rename(staged, path); err != nil {
		return err
	}
	return Sync(filepath.Dir(path))
}

// Sync waits until a file, or the list of a directory's entries, is on the disk.
func Sync(path string) error {
	f, err := os.Open(path)
	if err != nil {
		return err
	}
	defer f.Close()
	return f.Sync()
}
