// Package source reads images from local files: `docker save` archives, OCI layouts as
// folders or archives, and bare root filesystems, each compressed or not. It also holds
// the reading of OCI manifests, which package registry shares.
//
// go-containerregistry reads less. Its layout package takes only a folder, and its tarball
// package only Docker's manifest.json in an uncompressed tar, which it scans from the start
// for every member. Neither takes an OCI layout in an archive, or a bare root filesystem.
package source

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"slices"
	"strings"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/spec"
)

// Image is a manifest, and a way to its layers.
type Image struct {
	spec.Manifest
	// Open returns a layer's bytes as they are stored. They are not verified.
	Open func(ctx context.Context, layer int) (io.ReadCloser, error)

	close func() error
}

// Close releases the files behind the image.
func (img *Image) Close() error {
	if img.close == nil {
		return nil
	}
	return img.close()
}

// LayerHasher returns the SHA-256 digest of a layer, for instance from a cache.
type LayerHasher func(layer int, open func() (io.ReadCloser, error)) (spec.Digest, error)

// HashLayer is the LayerHasher that always reads the layer.
func HashLayer(_ int, open func() (io.ReadCloser, error)) (spec.Digest, error) {
	content, err := open()
	if err != nil {
		return "", err
	}
	defer content.Close()
	return spec.DigestOfReader(content, "")
}

// Identify fills in the layer digests that a bare root filesystem and Docker's older
// archives do not state. A build needs none, but a cache of layers does.
func (img *Image) Identify(ctx context.Context, hash LayerHasher) (err error) {
	for i := range img.Layers {
		if img.Layers[i].Digest == "" && err == nil {
			img.Layers[i].Digest, err = hash(i, func() (io.ReadCloser, error) { return img.Open(ctx, i) })
		}
	}
	return err
}

// Open reads the image for an architecture from a file or folder. Where that holds several
// images, "path:tag" chooses one. A compressed archive of an image is unpacked into a
// temporary file in scratch, where "" means the system's folder.
func Open(path, arch, scratch string) (*Image, error) {
	path, tag := SplitTag(path)
	info, err := os.Stat(path)
	if err != nil {
		return nil, spec.Fail("open the image", err, "Check the path.")
	}
	var img *Image
	if info.IsDir() {
		img, err = fromFiles(os.DirFS(path).Open, arch, tag)
	} else {
		img, err = fromArchive(path, arch, tag, scratch)
	}
	if err != nil {
		return nil, spec.Fail("read "+path, err,
			"Give the output of `docker save`, an OCI layout, or a tar of a root filesystem.")
	}
	return img, nil
}

// SplitTag takes "path:tag" apart. A colon in the name of an existing file is no separator.
func SplitTag(name string) (path, tag string) {
	for path = name; ; {
		if _, err := os.Stat(path); err == nil {
			return path, strings.TrimPrefix(name[len(path):], ":")
		}
		colon := strings.LastIndexByte(path, ':')
		if colon < 0 {
			return name, ""
		}
		path = path[:colon]
	}
}

// opener opens a file of a folder or of an archive.
type opener func(name string) (fs.File, error)

var errNoImage = errors.New("it holds neither an OCI index.json nor Docker's manifest.json")

// fromFiles prefers the OCI layout, which newer Docker versions write beside their own.
func fromFiles(open opener, arch, tag string) (*Image, error) {
	img, err := fromLayout(open, arch, tag)
	if errors.Is(err, errNoImage) {
		return fromDockerSave(open, arch, tag)
	}
	return img, err
}

func (open opener) document(name string) ([]byte, error) {
	f, err := open(name)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	return ReadDocument(f)
}

// chooseTag returns the positions of the images that have the tag, or all if it is "".
// A whole name wins over the end of one, or "app:1" could not be told from "team/app:1".
func chooseTag(names [][]string, tag string) ([]int, error) {
	var exact, chosen []int
	var all []string
	for i, image := range names {
		found := tag == ""
		if !found && slices.Contains(image, tag) {
			exact = append(exact, i)
		}
		for _, name := range image {
			found = found || strings.HasSuffix(name, ":"+tag) || strings.HasSuffix(name, "/"+tag)
		}
		if all = append(all, image...); found {
			chosen = append(chosen, i)
		}
	}
	if len(exact) > 0 {
		return exact, nil
	}
	if len(chosen) == 0 {
		return nil, spec.Fail("", fmt.Errorf("it has no image tagged %q, only %q", tag, all), "Name one of those.")
	}
	return chosen, nil
}

func ambiguous(names []string) error {
	return spec.Fail("", fmt.Errorf("it holds several images: %q", names), `Choose one by writing "PATH:TAG".`)
}
