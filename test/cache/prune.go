//go:build linux

package cache

import (
	"os"
	"path/filepath"
	"slices"
	"time"

	"golang.org/x/sys/unix"
)

// Hold marks an entry's directory as just used, and keeps [Prune] from it until
// this process ends.
func Hold(dir string) error {
	// An os.File would be closed, and unlocked, when it is collected.
	fd, err := unix.Open(dir, unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if err == nil {
		err = unix.Flock(fd, unix.LOCK_SH)
	}
	if err != nil {
		return &os.PathError{Op: "hold", Path: dir, Err: err}
	}
	return os.Chtimes(dir, time.Time{}, time.Now())
}

// Prune removes the entries that [Key] made from name, except for those that are
// held and the keep most recently used.
func Prune(name string, keep int) {
	root, err := Root()
	if err != nil {
		return
	}
	entries, _ := os.ReadDir(root)
	var infos []os.FileInfo
	for _, entry := range entries {
		matches, _ := filepath.Match(name+"-????????????", entry.Name())
		if info, err := entry.Info(); matches && err == nil {
			infos = append(infos, info)
		}
	}
	slices.SortFunc(infos, func(a, b os.FileInfo) int { return b.ModTime().Compare(a.ModTime()) })
	for _, info := range infos[min(keep, len(infos)):] {
		removeUnlessHeld(filepath.Join(root, info.Name()))
	}
}

func removeUnlessHeld(path string) {
	dir, err := os.Open(path)
	if err != nil {
		return
	}
	defer dir.Close()
	// The rename keeps a half-removed entry from being found.
	if unix.Flock(int(dir.Fd()), unix.LOCK_EX|unix.LOCK_NB) == nil && os.Rename(path, path+".old") == nil {
		_ = os.RemoveAll(path + ".old")
	}
}
