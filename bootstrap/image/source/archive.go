package source

import (
	"archive/tar"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"strings"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/fetch"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/image/stream"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/spec"
)

const (
	// An archive of an image shows what it is within its first entries.
	sniffEntries = 16
	sniffBytes   = 4 << 20

	maxMembers = 100_000
)

func fromArchive(name, arch, tag, scratch string) (*Image, error) {
	f, err := os.Open(name)
	if err != nil {
		return nil, err
	}
	archive, packed, release, err := seekable(f, scratch)
	if err != nil {
		_ = f.Close()
		return nil, err
	}
	img, err := readArchive(archive, packed, arch, tag)
	if err != nil {
		_, _ = release(), f.Close()
		return nil, err
	}
	img.close = func() error { return errors.Join(release(), f.Close()) }
	return img, nil
}

// seekable returns f's bytes, decompressed if they may be a packed image.
func seekable(f *os.File, scratch string) (archive *io.SectionReader, packed bool, release func() error, err error) {
	info, err := f.Stat()
	switch {
	case err != nil:
		return nil, false, nil, err
	case info.Mode().Type() == fs.ModeNamedPipe:
		archive, release, err = spool(f, scratch)
		return archive, true, release, err
	case !info.Mode().IsRegular():
		return nil, false, nil, errors.New("it is not a regular file or a pipe")
	}
	packed, compressed, err := sniff(io.NewSectionReader(f, 0, info.Size()))
	archive, release = io.NewSectionReader(f, 0, info.Size()), func() error { return nil }
	if packed && compressed {
		archive, release, err = spool(archive, scratch)
	}
	return archive, packed, release, err
}

func readArchive(archive *io.SectionReader, packed bool, arch, tag string) (*Image, error) {
	if !packed && tag != "" {
		return nil, fmt.Errorf("it is a bare root filesystem, which has no tag %q", tag)
	}
	if packed {
		var img *Image
		open, err := index(archive)
		if err == nil {
			img, err = fromFiles(open, arch, tag)
		}
		if !errors.Is(err, errNoImage) || tag != "" {
			return img, err
		}
	}
	return &Image{
		Manifest: spec.Manifest{Layers: []spec.Layer{{Size: archive.Size()}}},
		Open: func(context.Context, int) (io.ReadCloser, error) {
			return io.NopCloser(io.NewSectionReader(archive, 0, archive.Size())), nil
		},
	}, nil
}

// sniff reports whether a tar may be a packed image rather than a root filesystem. Looking
// at its beginning alone spares a root filesystem from being decompressed twice.
func sniff(r io.Reader) (packed, compressed bool, err error) {
	plain, compressed, err := stream.Decompress(r)
	if err != nil {
		return false, false, err
	}
	defer plain.Close()
	entries := tar.NewReader(io.LimitReader(plain, sniffBytes))
	for i := range sniffEntries {
		h, err := entries.Next()
		switch {
		case err == nil && isImageMember(memberName(h.Name)):
			return true, compressed, nil
		case err != nil && i == 0 && !errors.Is(err, io.EOF):
			return false, false, fmt.Errorf("it is truncated, or not a tar archive: %w", err)
		case err != nil:
			return false, compressed, nil //nolint:nilerr // the build reports what is wrong with a layer
		}
	}
	return false, compressed, nil
}

func isImageMember(name string) bool {
	first, _, _ := strings.Cut(name, "/")
	switch first {
	case "blobs", "oci-layout", "index.json", "manifest.json", "repositories":
		return true
	}
	id, _, _ := strings.Cut(first, ".")
	_, err := spec.ParseDigest(id)
	return err == nil
}

func memberName(name string) string { return path.Clean("/" + name)[1:] }

// spool decompresses into a temporary file, because layers are needed in an order that
// only the archive's last members tell.
func spool(r io.Reader, scratch string) (*io.SectionReader, func() error, error) {
	plain, _, err := stream.Decompress(r)
	if err != nil {
		return nil, nil, err
	}
	defer plain.Close()
	f, err := os.CreateTemp(scratch, ".sandfleet-archive-")
	if err != nil {
		return nil, nil, err
	}
	release := f.Close
	if os.Remove(f.Name()) != nil { // Windows keeps an open file's name
		release = func() error { return errors.Join(f.Close(), os.Remove(f.Name())) }
	}
	size, err := io.Copy(f, io.LimitReader(plain, fetch.MaxBytes+1))
	if size > fetch.MaxBytes {
		err = fmt.Errorf("it is over the limit of %d GiB", fetch.MaxBytes>>30)
	}
	if err != nil {
		_ = release()
		return nil, nil, fmt.Errorf("decompress it: %w", err)
	}
	return io.NewSectionReader(f, 0, size), release, nil
}

type member struct {
	*io.SectionReader
	info fs.FileInfo
}

func (m member) Stat() (fs.FileInfo, error) { return m.info, nil }
func (member) Close() error                 { return nil }

// index finds the members of a plain tar, seeking over their data.
func index(archive *io.SectionReader) (opener, error) {
	type entry struct {
		header *tar.Header
		offset int64
	}
	entries := map[string]entry{}
	for r := tar.NewReader(archive); ; {
		h, err := r.Next()
		if errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			return nil, fmt.Errorf("the archive is truncated or damaged: %w", err)
		}
		if len(entries) == maxMembers {
			return nil, errNoImage
		}
		if len(h.Name) > 512 || len(h.Linkname) > 512 {
			continue // no image has such a member, and keeping it would cost memory
		}
		offset, _ := archive.Seek(0, io.SeekCurrent)
		slim := &tar.Header{Typeflag: h.Typeflag, Size: h.Size, Linkname: strings.Clone(h.Linkname)}
		entries[memberName(h.Name)] = entry{slim, offset}
	}
	return func(name string) (fs.File, error) {
		e := entries[memberName(name)]
		// Docker stores a repeated layer as a link to its first copy.
		if e.header != nil && e.header.Typeflag == tar.TypeSymlink {
			e = entries[memberName(path.Join(path.Dir(name), e.header.Linkname))]
		} else if e.header != nil && e.header.Typeflag == tar.TypeLink {
			e = entries[memberName(e.header.Linkname)]
		}
		if e.header == nil || e.header.Typeflag != tar.TypeReg {
			return nil, fmt.Errorf("%q: %w", name, fs.ErrNotExist)
		}
		return member{io.NewSectionReader(archive, e.offset, e.header.Size), e.header.FileInfo()}, nil
	}, nil
}
