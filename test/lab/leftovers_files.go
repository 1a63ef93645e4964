//go:build linux

package lab

import (
	"crypto/sha256"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
)

// restless matches the files that a host changes merely by booting and being
// logged in to.
var restless = regexp.MustCompile(`^(` + strings.Join([]string{
	`/etc/(\.pwd\.lock|\.updated|(passwd|group|shadow|gshadow)-)`,
	`/run/(credentials|dbus|host|log|motd\.dynamic.*|mount|sshd|sshd\.pid|sudo|user|utmp)`,
	`/run/systemd/(ask-password|generator.*|inaccessible|incoming|journal|propagate|units|unit-root|show-status)`,
	`(/var)?/tmp/systemd-private-.*`,
	`/var/(\.updated|lib/sudo|lib/systemd|log/(journal|[bw]tmp|lastlog))`,
}, "|") + `)$`)

// snapshotFiles reads all that can differ from the host's images: the overlay's
// upper directory, and the filesystems mounted on it.
func (h *Host) snapshotFiles(s snapshot) {
	for prefix, dir := range map[string]string{
		"": h.upper(), "/var/lib": h.varLib(), "/run": h.Path("/run"), "/tmp": h.Path("/tmp"), "/dev/shm": h.Path("/dev/shm"),
	} {
		// Files come and go on a live host, so errors only mean that one went.
		_ = filepath.WalkDir(dir, func(path string, entry fs.DirEntry, _ error) error {
			name := prefix + strings.TrimPrefix(path, dir)
			switch {
			case path == dir:
			case restless.MatchString(name) && entry.IsDir():
				return fs.SkipDir
			case !restless.MatchString(name):
				if description, ok := describeFile(path); ok {
					s["file "+name] = description
				}
			}
			return nil
		})
	}
}

func (h *Host) originalFile(name string) (string, bool) {
	for _, lower := range h.lowers {
		if description, ok := describeFile(filepath.Join(lower, name)); ok {
			return description, true
		}
	}
	return "", false
}

func describeFile(path string) (string, bool) {
	info, err := os.Lstat(path)
	if err != nil {
		return "", false
	}
	stat := info.Sys().(*syscall.Stat_t)
	description := fmt.Sprintf("%s %d:%d", info.Mode(), stat.Uid, stat.Gid)
	switch mode := info.Mode(); {
	case mode&fs.ModeCharDevice != 0 && stat.Rdev == 0:
		return "deleted", true // the overlay's whiteout
	case mode&fs.ModeSymlink != 0:
		target, _ := os.Readlink(path)
		return "-> " + target, true
	case mode.IsRegular() && info.Size() > 0 && info.Size() < 1<<20:
		data, _ := os.ReadFile(path)
		return fmt.Sprintf("%s %d bytes %.4x", description, len(data), sha256.Sum256(data)), true
	case mode.IsRegular():
		return fmt.Sprintf("%s %d bytes", description, info.Size()), true
	}
	return description, true
}
