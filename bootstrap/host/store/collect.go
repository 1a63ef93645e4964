//go:build linux

package store

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/host/layout"
)

// Pin keeps a bundle or blob from being collected until the returned file is
// closed in every process that has inherited it.
func Pin(path string) (*os.File, error) { return lock(path, unix.LOCK_SH) }

// LockAlone waits until nothing pins a path, and keeps it so until the returned
// file is closed.
func LockAlone(path string) (*os.File, error) { return lock(path, unix.LOCK_EX) }

func lock(path string, how int) (*os.File, error) {
	f, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	err = unix.Flock(int(f.Fd()), how)
	if err == nil {
		_, err = os.Lstat(path) // it may have been collected while we waited
	}
	if err != nil {
		_ = f.Close()
		return nil, fmt.Errorf("lock %s: %w", path, err)
	}
	return f, nil
}

// Collect deletes the entries of shelves that no record uses and nothing pins,
// and what a crash left half staged. The caller holds the host's lock.
func Collect(shelves ...string) error {
	records, err := Records("")
	if err != nil {
		return err
	}
	used := map[string]bool{}
	for _, record := range records {
		for _, path := range record.Uses {
			used[path] = true
		}
	}
	candidates := stagedIn(layout.Records)
	for _, shelf := range shelves {
		entries, _ := filepath.Glob(filepath.Join(shelf, "*"))
		candidates = append(candidates, entries...)
	}
	var problems []error
	for _, path := range candidates {
		if !used[path] {
			problems = append(problems, removeUnlessPinned(path))
		}
	}
	return errors.Join(problems...)
}

// IsPinned says whether a process has pinned a path.
func IsPinned(path string) bool {
	f, err := lock(path, unix.LOCK_EX|unix.LOCK_NB)
	if err == nil {
		_ = f.Close()
	}
	return errors.Is(err, unix.EWOULDBLOCK)
}

func removeUnlessPinned(path string) error {
	f, err := lock(path, unix.LOCK_EX|unix.LOCK_NB)
	if errors.Is(err, unix.EWOULDBLOCK) || errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	defer f.Close()
	if held(path) {
		return nil
	}
	return os.RemoveAll(path)
}
