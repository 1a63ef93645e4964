//go:build linux

// Package cache keeps what tests need and is slow to make, under the user's
// cache directory. Test binaries that run at once share each entry.
package cache

import (
	"crypto/sha256"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"
)

// Root returns the cache's directory: $SANDFLEET_CACHE, or sandfleet in the
// user's cache directory.
func Root() (string, error) {
	if dir := os.Getenv("SANDFLEET_CACHE"); dir != "" {
		return filepath.Abs(dir)
	}
	dir, err := os.UserCacheDir()
	if err != nil {
		return "", fmt.Errorf("find a cache directory (or set SANDFLEET_CACHE): %w", err)
	}
	return filepath.Join(dir, "sandfleet"), nil
}

// Key names an entry after everything that decides its content.
func Key(name string, inputs ...string) string {
	sum := sha256.Sum256([]byte(strings.Join(inputs, "\x00")))
	return fmt.Sprintf("%s-%x", name, sum[:6])
}

// Dir returns the directory of the entry called key. If there is none, fill
// makes it in a staging directory, which is renamed only when fill succeeds.
func Dir(key string, fill func(staging string) error) (string, error) {
	root, err := Root()
	if err != nil {
		return "", err
	}
	dir := filepath.Join(root, key)
	if _, err := os.Stat(dir); err == nil {
		return dir, nil
	}
	unlock, err := Lock(key)
	if err != nil {
		return "", err
	}
	defer unlock()
	if _, err := os.Stat(dir); err == nil {
		return dir, nil
	}
	staging := dir + ".partial"
	if err := os.RemoveAll(staging); err != nil {
		return "", err
	}
	if err := os.MkdirAll(staging, 0o755); err != nil {
		return "", err
	}
	if err := fill(staging); err != nil {
		return "", err
	}
	return dir, os.Rename(staging, dir)
}

// Lock waits for a lock that is shared by all of the user's processes.
func Lock(name string) (unlock func(), err error) {
	root, err := Root()
	if err != nil {
		return nil, err
	}
	locks := filepath.Join(root, "locks")
	if err := os.MkdirAll(locks, 0o755); err != nil {
		return nil, err
	}
	file, err := os.Create(filepath.Join(locks, name))
	if err != nil {
		return nil, err
	}
	if err := unix.Flock(int(file.Fd()), unix.LOCK_EX); err != nil {
		_ = file.Close()
		return nil, fmt.Errorf("lock %s: %w", file.Name(), err)
	}
	return func() { _ = file.Close() }, nil
}
