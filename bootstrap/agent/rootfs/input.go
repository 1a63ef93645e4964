//go:build linux

package rootfs

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"runtime"

	"golang.org/x/sync/errgroup"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/host/layout"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/host/store"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/host/subject"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/image"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/image/registry"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/image/source"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/spec"
)

const parallelDownloads = 3

// input brings what an image is built from into the blob cache.
type input struct {
	job  *subject.Job
	want spec.Image

	client *registry.Client // nil unless the host pulls
	blobs  []string         // the paths to keep
}

func (in *input) open(ctx context.Context) (*source.Image, error) {
	m, uploaded := in.want.Manifests[runtime.GOARCH]
	switch {
	case uploaded:
	case in.want.Registry != nil:
		var err error
		if m, err = in.pullManifest(ctx); err != nil {
			return nil, spec.Fail("read "+in.want.Registry.Name, err, "")
		}
	default:
		return in.openArchive(ctx)
	}
	for _, layer := range m.Layers {
		in.blobs = append(in.blobs, store.BlobPath(layer.Digest))
	}
	return &source.Image{Manifest: m, Open: func(_ context.Context, layer int) (io.ReadCloser, error) {
		return os.Open(store.BlobPath(m.Layers[layer].Digest))
	}}, nil
}

func (in *input) openArchive(ctx context.Context) (*source.Image, error) {
	archive, err := subject.Artifact(in.want.Archives, "source")
	if err != nil {
		return nil, err
	}
	path, err := in.job.Blob(ctx, archive)
	if err != nil {
		return nil, err
	}
	in.blobs = append(in.blobs, path)
	img, err := source.Open(path, runtime.GOARCH, layout.Data)
	if err != nil {
		return nil, err
	}
	// The bundle's name is a hash that includes the layers' digests.
	if err := img.Identify(ctx, source.HashLayer); err != nil {
		return nil, errors.Join(err, img.Close())
	}
	return img, nil
}

func (in *input) pullManifest(ctx context.Context) (spec.Manifest, error) {
	ref, err := registry.ParseReference(in.want.Registry.Name)
	if err != nil {
		return spec.Manifest{}, err
	}
	if in.client, err = registryClient(in.job, *in.want.Registry); err != nil {
		return spec.Manifest{}, err
	}
	return source.Select(ref.Digest(), runtime.GOARCH, in.cached(in.client.Manifests(ctx)), in.cached(in.client.Configs(ctx)))
}

// cached keeps documents as blobs too, so that a repair needs no registry.
func (in *input) cached(fetch source.Fetch) source.Fetch {
	return func(digest spec.Digest) ([]byte, error) {
		path := store.BlobPath(digest)
		in.blobs = append(in.blobs, path)
		if !in.job.Blobs.Has(digest) {
			data, err := fetch(digest)
			if err != nil {
				return nil, err
			}
			return data, in.job.Blobs.Add(digest, bytes.NewReader(data))
		}
		f, err := os.Open(path)
		if err != nil {
			return nil, err
		}
		defer f.Close()
		return source.ReadDocument(f)
	}
}

// fetchLayers pulls the layers that the host lacks.
func (in *input) fetchLayers(ctx context.Context, layers []spec.Layer) error {
	if in.client == nil {
		return nil
	}
	if err := image.CheckSize(layers, cmp.Or(in.want.MaxMiB, image.DefaultMaxMiB)); err != nil {
		return err
	}
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(parallelDownloads)
	seen := map[spec.Digest]bool{}
	for i, layer := range layers {
		if seen[layer.Digest] || in.job.Blobs.Has(layer.Digest) {
			continue
		}
		seen[layer.Digest] = true
		in.job.Progress("downloading layer %s (%d bytes)", layer.Digest, layer.Size)
		group.Go(func() error {
			body, err := in.client.Layer(ctx, layer)
			if err == nil {
				defer body.Close()
				err = in.job.Blobs.Add(layer.Digest, body)
			}
			if err != nil {
				return spec.Fail(fmt.Sprintf("download layer %d of %d", i+1, len(layers)), err, "Try again, or push the image again.")
			}
			return nil
		})
	}
	return group.Wait()
}

// readFiles fills in each file's content.
func (in *input) readFiles(ctx context.Context, files []spec.ImageFile) error {
	for i := range files {
		path, err := in.job.Blob(ctx, spec.Artifact{Digest: files[i].Digest})
		if err == nil {
			files[i].Content, err = os.ReadFile(path)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func registryClient(job *subject.Job, ref spec.ImageReference) (*registry.Client, error) {
	var auth spec.RegistryAuth
	if len(job.Secrets) > 0 && json.Unmarshal(job.Secrets, &auth) != nil {
		return nil, errors.New("the registry credentials are malformed")
	}
	client, err := job.Client()
	if err != nil {
		return nil, err
	}
	return registry.NewClient(client, ref, auth)
}
