//go:build linux

package pool

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/host/layout"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/host/store"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/spec"
)

// A directory is one of those that hold all of our files. The host's owner may
// have made it a symbolic link or a mount point. It then outlives the pool, and
// so does whatever the owner already had in it.
type directory struct {
	path string
	// early lists the entries of ours that can be there before the owner's have
	// been noted: from this session, or from a release that kept no such note.
	early []string
	// later lists the rest of ours. "*" stands for any name.
	later []string
}

// directories lists the one with the agent's program last, so that an interrupted removal
// can be repeated.
func directories() []directory {
	return []directory{
		{layout.Data, []string{"blobs", "destroyed.json", "egress", "engines", "evidence", "groups", "images", "intent.json", "logs", "records", "rootfs", "sandboxes"},
			[]string{"api", "credentials", "drained", "events", "inspect", "snapshots"}},
		{layout.Run, []string{"apply.lock", "containers", "egress", "holds", "report.sock", "sandbox.sock", "sandboxes"}, []string{"*"}},
		{layout.Programs, []string{"agents", "bin", "engines", "runtimes"}, nil},
	}
}

const ownersFilesName = ".sandfleet-owners-files.json"

// ownersFiles is the note of what a directory held before we used it.
type ownersFiles struct {
	Format int      `json:"format"`
	Names  []string `json:"names"`
}

// makeDirectories lets only root into those for images and blobs, which may be private.
func makeDirectories() error {
	for _, d := range directories() {
		if err := d.noteOwnersFiles(); err != nil {
			return err
		}
	}
	return errors.Join(os.MkdirAll(layout.Data, 0o755), os.MkdirAll(layout.Images, 0o700), os.MkdirAll(layout.Blobs, 0o700))
}

func (d directory) note() string { return filepath.Join(d.path, ownersFilesName) }

// arranged says whether the directory is a symbolic link or a mount point.
func (d directory) arranged() bool {
	_, err := os.Readlink(d.path)
	return err == nil || isMountPoint(d.path)
}

func (d directory) noteOwnersFiles() error {
	if _, err := os.Stat(d.note()); err == nil || !d.arranged() {
		return nil
	}
	names, err := d.ownersFiles()
	if err != nil {
		return err
	}
	return store.WriteJSON(d.note(), ownersFiles{Format: spec.Format, Names: names}, 0o600)
}

func (d directory) ownersFiles() ([]string, error) {
	var noted ownersFiles
	if err := store.ReadJSON(d.note(), &noted); !errors.Is(err, fs.ErrNotExist) {
		return noted.Names, err
	}
	names, err := entries(d.path)
	return slices.DeleteFunc(names, func(name string) bool {
		return slices.Contains(d.early, name) || strings.HasPrefix(name, ".sandfleet-")
	}), err
}

// foreign lists the entries whose names sandfleet never uses.
func (d directory) foreign() []string {
	names, _ := entries(d.path) // the removal reports the error
	return slices.DeleteFunc(names, func(name string) bool {
		return slices.Contains(slices.Concat(d.early, d.later), name) || slices.Contains(d.later, "*") || strings.HasPrefix(name, ".sandfleet-")
	})
}

func (d directory) remove() error {
	if !d.arranged() {
		return removeTree(d.path, d.foreign())
	}
	keep, err := d.ownersFiles()
	if err == nil {
		mounts := slices.DeleteFunc(d.foreign(), func(name string) bool { return !isMountPoint(filepath.Join(d.path, name)) })
		err = removeEntries(d.path, slices.Concat(keep, mounts, []string{ownersFilesName}))
	}
	if err != nil {
		return err
	}
	return store.Remove(d.note())
}

// removeTree deletes a directory, unless it has an entry to keep. An entry of ours
// may be a disk of its own, which is emptied and stays mounted, and keeps the directory too.
func removeTree(path string, keep []string) error {
	if err := removeEntries(path, keep); err != nil {
		return err
	}
	left, _ := entries(path)
	if len(keep) > 0 || slices.ContainsFunc(left, func(name string) bool { return isMountPoint(filepath.Join(path, name)) }) {
		return nil
	}
	return os.RemoveAll(path)
}

func removeEntries(dir string, keep []string) error {
	names, err := entries(dir)
	problems := []error{err}
	for _, name := range names {
		switch path := filepath.Join(dir, name); {
		case slices.Contains(keep, name):
		case isMountPoint(path):
			problems = append(problems, removeEntries(path, []string{"lost+found"}))
		default:
			problems = append(problems, os.RemoveAll(path))
		}
	}
	return errors.Join(problems...)
}

// entries lists a directory. One that is missing is empty.
func entries(dir string) ([]string, error) {
	f, err := os.Open(dir)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	defer f.Close()
	return f.Readdirnames(0)
}

// isMountPoint also finds a bind mount, whose device number may be its parent's.
func isMountPoint(path string) bool {
	parent, err := unix.Open(filepath.Dir(path), unix.O_PATH|unix.O_CLOEXEC, 0)
	if err != nil {
		return false
	}
	defer unix.Close(parent)
	fd, err := unix.Openat2(parent, filepath.Base(path), &unix.OpenHow{Flags: unix.O_PATH | unix.O_NOFOLLOW | unix.O_CLOEXEC, Resolve: unix.RESOLVE_NO_XDEV})
	if err == nil {
		_ = unix.Close(fd)
	}
	return errors.Is(err, unix.EXDEV)
}

func removeDirectories() error {
	for _, d := range directories() {
		if err := d.remove(); err != nil {
			return fmt.Errorf("delete %s: %w", d.path, err)
		}
	}
	return nil
}
