//go:build linux

package machine

import (
	"context"
	"errors"
	"fmt"
	"io"
	"path/filepath"
	"slices"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/host/store"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/spec"
)

// Content says what a snapshot holds.
type Content string

const (
	// Files is the writable layer. What the guest keeps in memory, such as
	// /run/secrets and /dev/shm, is left out.
	Files Content = "files"
	// Memory is the writable layer and all of the guest's memory and processes.
	Memory Content = "memory"
)

// A Snapshotter is a Driver whose machines are Savers.
type Snapshotter interface {
	// CanSave says why an installed runtime cannot save and restore that content
	// faithfully, or returns nil. Export needs Files, whatever the snapshot holds.
	CanSave(ctx context.Context, runtime spec.Record, content Content) error

	// Restore is Boot from a snapshot, which it only reads, so any number of
	// machines can start from one at once. Each has the ID, directory, cgroup,
	// network and evidence of its own config. From Files the init starts afresh
	// and needs its setup. From Memory it is suspended, and needs its resume.
	// Once the init has answered, the snapshot may be deleted.
	Restore(ctx context.Context, config Config, from Snapshot) (Machine, error)

	// Export writes a snapshot's whole root filesystem, without the init, as the
	// one layer of an OCI image: a plain tar archive. Only a guest may read a
	// guest's filesystem, so it boots a machine from config, runs no workload in
	// it, and stops it. Clean must follow. The guest chooses the layer's size,
	// since holes in files are written out, so the caller bounds it.
	Export(ctx context.Context, config Config, from Snapshot, layer io.Writer) error
}

// A Saver is a Machine that can be saved. Its methods are not for concurrent use.
type Saver interface {
	// Save freezes the machine and writes a snapshot into dir, an empty directory
	// for root only, on the filesystem of Config.Dir. It syncs nothing.
	//
	// The machine stays frozen until Thaw or Kill, one of which must follow even a
	// failure, and is whole either way. So a pause can make its snapshot durable before it gives up
	// the machine, and the guest does nothing that the snapshot lacks.
	//
	// Beforehand the init must have synced the guest's files, and for Memory it
	// must have been suspended.
	Save(ctx context.Context, dir string, content Content) error

	// Thaw lets a machine run on after Save. After Files its stream is as it was.
	// After Memory the init needs its resume, on whatever Stream now returns.
	Thaw(ctx context.Context) error
}

const (
	snapshotFile   = "machine.json"
	snapshotFormat = 1
)

// A Snapshot is a directory that Save wrote, and the machine that it came from.
type Snapshot struct {
	Dir string `json:"-"`

	Format  int     `json:"format"`
	Content Content `json:"content"`
	// Runtime and ImageDir are what the snapshot must be restored with, so their
	// bundles must be kept as long as it is.
	Runtime  spec.Record `json:"runtime"`
	ImageDir string      `json:"image_dir"`

	MemoryMiB int64 `json:"memory_mib"`
	DiskMiB   int64 `json:"disk_mib"`
	// Mounts lists the targets of the mounts.
	Mounts    []string `json:"mounts,omitempty"`
	Network   bool     `json:"network,omitempty"`
	AllowRoot bool     `json:"allow_root,omitempty"`
}

func snapshotOf(config Config, content Content) Snapshot {
	s := Snapshot{
		Format: snapshotFormat, Content: content, Runtime: config.Runtime, ImageDir: config.ImageDir,
		MemoryMiB: config.Limits.MemoryMiB, DiskMiB: config.Limits.DiskMiB, Network: config.Link != nil, AllowRoot: config.AllowRoot,
	}
	for _, mount := range config.Mounts {
		s.Mounts = append(s.Mounts, mount.Target)
	}
	return s
}

// WriteSnapshot describes the snapshot in dir. It is the last step of Save.
func WriteSnapshot(dir string, config Config, content Content) error {
	return store.WriteJSON(filepath.Join(dir, snapshotFile), snapshotOf(config, content), 0o600)
}

// ReadSnapshot reads the description of the snapshot in dir.
func ReadSnapshot(dir string) (Snapshot, error) {
	s := Snapshot{Dir: dir}
	if err := store.ReadJSON(filepath.Join(dir, snapshotFile), &s); err != nil {
		return Snapshot{}, err
	}
	if s.Format > snapshotFormat {
		return Snapshot{}, spec.Fail("read the snapshot in "+dir,
			fmt.Errorf("it has format %d, and this release knows formats up to %d", s.Format, snapshotFormat), "Upgrade the provider.").With(spec.TooNew)
	}
	if s.Format < 1 || s.Content != Files && s.Content != Memory {
		return Snapshot{}, fmt.Errorf("%s does not describe a snapshot", filepath.Join(dir, snapshotFile))
	}
	return s, nil
}

// Fits says why a machine cannot be restored from the snapshot, or returns nil.
// Larger limits fit, but the guest may keep the sizes that it was saved with.
func (s Snapshot) Fits(config Config) error {
	switch want := snapshotOf(config, s.Content); {
	case want.Runtime.Kind != s.Runtime.Kind || !slices.Equal(want.Runtime.Uses, s.Runtime.Uses):
		return errors.New("the snapshot was made with another runtime, or another release of it")
	case want.ImageDir != s.ImageDir:
		return errors.New("the snapshot was made from another image")
	case want.DiskMiB < s.DiskMiB:
		return fmt.Errorf("the snapshot needs a disk limit of %d MiB or more", s.DiskMiB)
	case s.Content == Files:
		return nil
	case want.MemoryMiB < s.MemoryMiB:
		return fmt.Errorf("the snapshot needs a memory limit that is %d MiB larger", s.MemoryMiB-want.MemoryMiB)
	case !slices.Equal(want.Mounts, s.Mounts):
		return fmt.Errorf("the snapshot's processes expect mounts at %q, and would get %q", s.Mounts, want.Mounts)
	case want.AllowRoot != s.AllowRoot:
		return fmt.Errorf("the snapshot was made with allow_root = %v", s.AllowRoot)
	case want.Network && !s.Network:
		return errors.New("the snapshot was made without a network, and cannot be given one")
	case !want.Network && s.Network:
		return errors.New("the snapshot was made with a network, and needs an egress policy")
	}
	return nil
}
