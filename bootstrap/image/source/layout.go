package source

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"path"
	"slices"
	"strings"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/image/stream"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/spec"
)

func blobName(digest spec.Digest) string {
	return "blobs/" + strings.Replace(string(digest), ":", "/", 1)
}

func fromLayout(open opener, arch, tag string) (*Image, error) {
	data, err := open.document("index.json")
	if errors.Is(err, fs.ErrNotExist) {
		return nil, errNoImage
	} else if err != nil {
		return nil, err
	}
	var index document
	if err := json.Unmarshal(data, &index); err != nil || len(index.Manifests) == 0 {
		return nil, errNoImage
	}

	names := make([][]string, len(index.Manifests))
	for i, d := range index.Manifests {
		names[i] = []string{d.name()}
	}
	chosen, err := chooseTag(names, tag)
	if err != nil {
		return nil, err
	}
	var candidates []descriptor
	for _, i := range chosen {
		candidates = append(candidates, index.Manifests[i])
	}

	fetch := func(digest spec.Digest) ([]byte, error) { return open.document(blobName(digest)) }
	if rivals := rivals(candidates, arch, fetch); len(rivals) > 1 {
		return nil, ambiguous(rivals)
	}
	s := search{arch: arch, manifests: fetch, blobs: fetch}
	m, err := s.among(candidates)
	if err != nil {
		return nil, err
	}
	return &Image{Manifest: m, Open: func(_ context.Context, layer int) (io.ReadCloser, error) {
		return open(blobName(m.Layers[layer].Digest))
	}}, nil
}

func (d descriptor) tag() string {
	return cmp.Or(d.Annotations["io.containerd.image.name"], d.Annotations["org.opencontainers.image.ref.name"])
}

// name is what chooses an entry of a layout's index.
func (d descriptor) name() string { return cmp.Or(d.tag(), string(d.Digest)) }

// rivals names the different images that a layout has for an architecture. Untagged ones count,
// since a tool that moves a tag leaves the old image behind. Variants of one image do not.
func rivals(candidates []descriptor, arch string, fetch Fetch) []string {
	var images []descriptor
	s := search{arch: arch, manifests: fetch, blobs: fetch}
	for _, d := range candidates {
		same := func(other descriptor) bool {
			return other.Digest == d.Digest || other.tag() == d.tag() && other.Platform.demands() != d.Platform.demands()
		}
		if slices.ContainsFunc(images, same) {
			continue
		}
		if _, err := s.among([]descriptor{d}); err == nil {
			images = append(images, d)
		}
	}
	var names []string
	for _, d := range images {
		names = append(names, d.name())
	}
	return names
}

func fromDockerSave(open opener, arch, tag string) (*Image, error) {
	data, err := open.document("manifest.json")
	if errors.Is(err, fs.ErrNotExist) {
		return nil, errNoImage
	} else if err != nil {
		return nil, err
	}
	var images []struct {
		Config           string
		RepoTags, Layers []string
	}
	if err := json.Unmarshal(data, &images); err != nil || len(images) == 0 || images[0].Config == "" {
		return nil, errNoImage
	}

	names := make([][]string, len(images))
	for i := range images {
		names[i] = images[i].RepoTags
	}
	chosen, err := chooseTag(names, tag)
	if err != nil {
		return nil, err
	} else if len(chosen) > 1 {
		return nil, ambiguous(slices.Concat(names...))
	}
	image := images[chosen[0]]

	if data, err = open.document(path.Clean(image.Config)); err != nil {
		return nil, err
	}
	m, p, err := parseConfig(data, len(image.Layers))
	if err != nil {
		return nil, err
	}
	if !p.fits(arch) {
		return nil, noPlatform(arch, []string{spec.Printable(p.OS + "/" + p.Architecture)})
	}
	for i, name := range image.Layers {
		if err := describeLayer(open, path.Clean(name), &m.Layers[i]); err != nil {
			return nil, fmt.Errorf("layer %d: %w", i+1, err)
		}
	}
	return &Image{Manifest: m, Open: func(_ context.Context, layer int) (io.ReadCloser, error) {
		return open(path.Clean(image.Layers[layer]))
	}}, nil
}

// describeLayer fills in what Docker's manifest leaves out, as far as that needs no hashing.
func describeLayer(open opener, name string, layer *spec.Layer) error {
	f, err := open(name)
	if err != nil {
		return err
	}
	defer f.Close()
	info, err := f.Stat()
	if err != nil {
		return err
	}
	plain, compressed, err := stream.Decompress(f)
	if err != nil {
		return err
	}
	if layer.Size = info.Size(); !compressed {
		layer.Digest = layer.DiffID
	}
	return plain.Close()
}
