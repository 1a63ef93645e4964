package resources

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"slices"
	"strings"
	"sync"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/fetch"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/fleet"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/image"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/image/registry"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/image/source"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/spec"
)

// registryImage is an image in a registry, with the credentials for that registry alone.
type registryImage struct {
	ref       registry.Reference
	plainHTTP bool
	auth      spec.RegistryAuth
}

// registryImage prefers the provider block's credentials to Docker's.
func (s *step) registryImage(name string, plainHTTP bool) (*registryImage, error) {
	ref, err := registry.ParseReference(name)
	if err != nil {
		return nil, err
	}
	auth, ok := s.RegistryAuth[strings.ToLower(ref.Host())]
	if !ok {
		auth, err = registry.DockerAuth(s.ctx, ref)
	}
	return &registryImage{ref: ref, plainHTTP: plainHTTP, auth: auth}, err
}

func (r *registryImage) reference() spec.ImageReference {
	return spec.ImageReference{Name: r.ref.String(), PlainHTTP: r.plainHTTP}
}

func (r *registryImage) client() (*registry.Client, error) {
	client, err := fetch.NewClient(spec.Download{})
	if err != nil {
		return nil, err
	}
	return registry.NewClient(client, r.reference(), r.auth)
}

// pin makes r name its image by digest, which it looks up unless one is given.
func (r *registryImage) pin(s *step, digest spec.Digest) (err error) {
	if digest = cmp.Or(digest, r.ref.Digest()); digest == "" {
		if digest, err = r.resolve(s); err != nil {
			return err
		}
	}
	r.ref = r.ref.At(digest)
	return nil
}

// resolve asks from where the image will be pulled: the registry may be out of anyone else's reach.
func (r *registryImage) resolve(s *step) (spec.Digest, error) {
	if s.pool.Upload {
		client, err := r.client()
		if err != nil {
			return "", err
		}
		return client.Resolve(s.ctx)
	}
	var answer string
	if err := s.Fleet.Resolve(s.ctx, s.pool, spec.KindImage, r.reference(), r.auth, &answer); err != nil {
		return "", err
	}
	digest, err := spec.ParseDigest(answer)
	if err != nil {
		return "", fmt.Errorf("resolve %s: the host's answer: %w", r.ref, err)
	}
	return digest, nil
}

// uploads lists everything that a host would pull, manifests included, so that it finds all
// in its cache and never turns to the registry. Each architecture is looked up once.
func (r *registryImage) uploads(s *step, maxMiB int64) func(context.Context, string) ([]fleet.Blob, error) {
	lists := map[string]func() ([]fleet.Blob, error){}
	for _, arch := range spec.Architectures() {
		lists[arch] = sync.OnceValues(func() ([]fleet.Blob, error) { return r.blobs(s, arch, maxMiB) })
	}
	return func(_ context.Context, arch string) ([]fleet.Blob, error) {
		blobs, err := lists[arch]()
		return slices.Clone(blobs), err
	}
}

func (r *registryImage) blobs(s *step, arch string, maxMiB int64) ([]fleet.Blob, error) {
	client, err := r.client()
	if err != nil {
		return nil, err
	}
	var blobs []fleet.Blob
	kept := func(fetch source.Fetch) source.Fetch {
		return func(digest spec.Digest) ([]byte, error) {
			data, err := fetch(digest)
			blobs = append(blobs, bytesBlob(digest, data))
			return data, err
		}
	}
	m, err := source.Select(r.ref.Digest(), arch, kept(client.Manifests(s.ctx)), kept(client.Configs(s.ctx)))
	if err != nil {
		return nil, spec.Fail("read "+r.ref.String(), err, "")
	}
	for _, layer := range m.Layers {
		blobs = append(blobs, s.Fleet.Spool(fleet.Blob{Digest: layer.Digest, Open: func(ctx context.Context) (io.ReadCloser, error) {
			return client.Layer(ctx, layer)
		}}))
	}
	return blobs, image.CheckSize(m.Layers, maxMiB)
}
