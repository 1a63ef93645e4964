//go:build linux

// Package store keeps the agent's state on disk so that a crash at any moment
// leaves the old or the new state whole: every change is staged, synced and
// renamed. It holds records, bundles (sealed, immutable directories) and blobs
// (files named by their digest), and collects those that nothing uses.
package store

import (
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
)

// stagingName returns an unused name beside path.
func stagingName(path string) string {
	return filepath.Join(filepath.Dir(path), ".staging-"+rand.Text()[:12])
}

// WriteFile replaces a file at once, and makes its directory if need be.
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
	return syncPath(filepath.Dir(path))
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

// Link points the symbolic link at path to target, at once.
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
	return rename(staged, path)
}

// LinksTo says whether path is a symbolic link to target.
func LinksTo(target, path string) bool {
	actual, err := os.Readlink(path)
	return err == nil && actual == target
}

// Remove deletes a file, and is content if it is already gone.
func Remove(path string) error {
	if err := os.Remove(path); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}

func rename(staged, path string) error {
	if err := os.Rename(staged, path); err != nil {
		return err
	}
	return syncPath(filepath.Dir(path))
}

func syncPath(path string) error {
	f, err := os.Open(path)
	if err != nil {
		return err
	}
	defer f.Close()
	return f.Sync()
}
