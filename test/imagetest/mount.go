//go:build linux

package imagetest

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// RequireRoot skips a test that mounts, or unpacks files of other owners.
func RequireRoot(t T) {
	t.Helper()
	if os.Geteuid() != 0 {
		leaveOut(t, "it needs root")
	}
}

// Mounted has the kernel mount an image with options such as "ro", and calls use. The mount
// is in a namespace that only use's goroutine is in, so it cannot outlive the test.
func Mounted(t T, image, options string, use func(dir string) error) {
	t.Helper()
	RequireRoot(t)
	dir, kind := image+".mnt", strings.TrimPrefix(filepath.Ext(image), ".")
	Must(t, os.MkdirAll(dir, 0o755))
	done := make(chan error)
	go func() {
		runtime.LockOSThread() // never unlocked: the thread ends with the goroutine
		done <- func() error {
			if err := unix.Unshare(unix.CLONE_NEWNS); err != nil {
				return err
			}
			if err := unix.Mount("", "/", "", unix.MS_REC|unix.MS_PRIVATE, ""); err != nil {
				return err
			}
			if out, err := exec.Command("mount", "-t", kind, "-o", "loop,nodev,nosuid,"+options, image, dir).CombinedOutput(); err != nil {
				return fmt.Errorf("mount %s: %w: %s", image, err, out)
			}
			return errors.Join(use(dir), unmount(dir))
		}()
	}()
	Must(t, <-done)
}

// unmount waits for other tests' children, which hold our open files until they exec.
func unmount(dir string) error {
	for deadline := time.Now().Add(time.Minute); ; time.Sleep(10 * time.Millisecond) {
		if err := unix.Unmount(dir, 0); !errors.Is(err, unix.EBUSY) || time.Now().After(deadline) {
			return os.NewSyscallError("umount", err)
		}
	}
}

// Facts is all that can be observed about a file.
type Facts struct {
	Mode     string
	UID, GID uint32
	Links    uint64
	Device   uint64
	Modified time.Time
	Content  string // a link's target, or a digest
	SameAs   string // an earlier name of the same inode
	Xattrs   map[string]string
}

// Survey describes every file beneath root, by its path from there.
func Survey(root string) (map[string]Facts, error) {
	found, names := map[string]Facts{}, map[uint64]string{}
	return found, filepath.Walk(root, func(path string, info fs.FileInfo, err error) error {
		if err != nil {
			return err
		}
		name, stat := "/"+strings.TrimPrefix(path[len(root):], "/"), info.Sys().(*syscall.Stat_t) //nolint:forcetypeassert // always, on Linux
		facts := Facts{
			Mode: info.Mode().String(), UID: stat.Uid, GID: stat.Gid, Links: uint64(stat.Nlink), //nolint:unconvert // 32 bits on arm64
			Device: stat.Rdev, Modified: info.ModTime(), SameAs: names[stat.Ino], Xattrs: xattrs(path),
		}
		switch names[stat.Ino] = name; info.Mode().Type() {
		case fs.ModeSymlink:
			facts.Content, err = os.Readlink(path)
		case 0:
			var data []byte
			data, err = os.ReadFile(path)
			facts.Content = fmt.Sprintf("%d bytes, %x", len(data), sha256.Sum256(data))
		}
		found[name] = facts
		return err
	})
}

func xattrs(path string) (found map[string]string) {
	buf := make([]byte, 8192)
	n, _ := unix.Llistxattr(path, buf)
	for name := range strings.SplitSeq(string(buf[:max(n, 0)]), "\x00") {
		if name == "" || name == "security.selinux" {
			continue
		}
		if found == nil {
			found = map[string]string{}
		}
		if n, err := unix.Lgetxattr(path, name, buf); err != nil {
			found[name] = err.Error()
		} else {
			found[name] = string(buf[:n])
		}
	}
	return found
}

// SurveyImage is Survey of a mounted image.
func SurveyImage(t T, image string) (found map[string]Facts) {
	t.Helper()
	Mounted(t, image, "ro", func(dir string) (err error) {
		found, err = Survey(dir)
		return err
	})
	return found
}
