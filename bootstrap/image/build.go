// Package image builds root filesystems from container images. It needs no root, mount or
// outside program, and the same input gives the same bytes on every machine.
//
// Each layer is read once, from the bottom up. File data goes straight to its blocks in the
// output, while names and attributes go to a tree in memory. After the last layer, the
// space of deleted files is reclaimed and the metadata is written around the data.
package image

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"

	"golang.org/x/sync/errgroup"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/image/erofs"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/image/ext4"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/image/source"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/image/stream"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/image/tree"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/spec"
)

// Format changes whenever the same input would give different bytes.
const Format = 1

// Builder identifies what decides an image's bytes besides its input: this code, and the
// init with the given digest.
func Builder(init spec.Digest) string { return spec.Hash([]any{Format, init}) }

// The limits of a build that sets none. Both count over all layers, deleted files included.
const (
	DefaultMaxMiB     = 32 << 10
	DefaultMaxEntries = 1_000_000
)

// MaxSizeMiB is the largest SizeMiB.
const MaxSizeMiB = ext4.MaxSize >> 20

// Options says what to build.
type Options struct {
	// Ext4 is the path of the output. EROFS, if set, is that of a second one with the same
	// files. Both are overwritten, and removed if the build fails. Syncing is up to the caller.
	Ext4, EROFS string
	// Init becomes /.sandfleet/init.
	Init  []byte
	Files []spec.ImageFile
	// SizeMiB is the size of the ext4 filesystem. Zero makes it as small as it can be.
	SizeMiB int64
	// MaxMiB bounds the unpacked layers, and MaxEntries the entries in them.
	MaxMiB     int64
	MaxEntries int
	// Progress, if set, is called often and from several goroutines in turn.
	Progress func(Progress)
}

// Progress says how much of the layers, as they are stored, has been read.
type Progress struct {
	Layer, Layers int // Layer counts from 1
	Done, Total   int64
}

// Result describes a finished build.
type Result struct {
	// Digest and Size are those of the ext4 file.
	Digest spec.Digest `json:"digest"`
	Size   int64       `json:"size_bytes"`
	Inodes int         `json:"inodes"`
	// Config is what /.sandfleet/image.json holds.
	Config spec.ImageConfig `json:"config"`
}

type builder struct {
	Options
	tree     *tree.Tree
	data     *dataArea
	unpacked int64
	progress Progress
}

// Build writes img's filesystems. An empty image gives the init and opts.Files alone.
func Build(ctx context.Context, img *source.Image, opts Options) (result Result, err error) {
	opts.MaxMiB = min(cmp.Or(opts.MaxMiB, DefaultMaxMiB), MaxSizeMiB)
	opts.MaxEntries = cmp.Or(opts.MaxEntries, DefaultMaxEntries)
	out, err := os.Create(opts.Ext4)
	if err != nil {
		return result, err
	}
	defer func() { err = finish(out, err) }()

	b := &builder{Options: opts, tree: tree.New(opts.MaxEntries), data: newDataArea(out)}
	if err := b.addLayers(ctx, img); err != nil {
		return result, err
	}
	result.Config = img.Config
	result.Config.Format = spec.Format
	if err := b.addOwnFiles(result.Config); err != nil {
		return result, err
	}
	nodes := b.tree.Flatten()
	result.Inodes = len(nodes)
	end, err := b.data.finish(nodes)
	if err == nil {
		err = ext4.Write(out, nodes, end, opts.SizeMiB<<20, ext4.Usual)
	}
	if errors.Is(err, ext4.ErrTooSmall) {
		return result, spec.Fail("write the filesystem", err, "Raise the size, or leave it out.")
	} else if err != nil {
		return result, spec.Fail("write the filesystem", err, "")
	}

	var second errgroup.Group
	second.Go(func() error { return writeEROFS(opts.EROFS, opts.Ext4, nodes, end) })
	result.Digest, result.Size, err = digest(ctx, out)
	if err = errors.Join(err, second.Wait()); err != nil && opts.EROFS != "" {
		_ = os.Remove(opts.EROFS)
	}
	return result, err
}

// finish closes an output, and removes it unless all went well.
func finish(f *os.File, err error) error {
	if err = cmp.Or(err, f.Close()); err != nil {
		_ = os.Remove(f.Name())
	}
	return err
}

// writeEROFS copies the data to the same blocks of a second file. The kernel does the
// copying, and on XFS or Btrfs shares the blocks instead.
func writeEROFS(path, from string, nodes []*tree.Node, end uint32) (err error) {
	if path == "" {
		return nil
	}
	src, err := os.Open(from)
	if err != nil {
		return err
	}
	defer src.Close()
	dst, err := os.Create(path)
	if err != nil {
		return err
	}
	defer func() { err = finish(dst, err) }()
	for _, f := range []*os.File{src, dst} {
		if _, err := f.Seek(offset(ext4.DataStart), io.SeekStart); err != nil {
			return err
		}
	}
	if _, err := io.CopyN(dst, src, offset(end-ext4.DataStart)); err != nil {
		return fmt.Errorf("write %s: %w", path, err)
	}
	return erofs.Write(dst, nodes, end)
}

// digest takes a pass of its own, because the first block is the last to be known.
func digest(ctx context.Context, f *os.File) (sum spec.Digest, size int64, err error) {
	r := stream.ReadAhead(io.NewSectionReader(f, 0, ext4.MaxSize))
	defer r.Close()
	sum, err = spec.DigestOfReader(&meter{Reader: r, count: func(n int) error { size += int64(n); return ctx.Err() }}, "")
	return sum, size, err
}

// meter calls count with the size of every read, and fails the read if count returns an error.
type meter struct {
	io.Reader
	count func(n int) error
}

func (m *meter) Read(p []byte) (int, error) {
	n, err := m.Reader.Read(p)
	if stop := m.count(n); stop != nil {
		return 0, stop
	}
	return n, err
}

// quote shows a name from a layer, which may be of any length and hold any bytes.
func quote(name string) string {
	const keep = 100
	if len(name) > 2*keep {
		name = name[:keep] + "..." + name[len(name)-keep:]
	}
	return fmt.Sprintf("%q", name)
}
