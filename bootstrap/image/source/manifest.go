package source

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"slices"
	"strings"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/spec"
)

const (
	// MaxLayers bounds an image's layers.
	MaxLayers = 1024

	maxDocument  = 8 << 20
	maxDocuments = 64 // manifests and indexes read in search of one architecture
)

// ErrNoPlatform is wrapped when an image is not for the architecture that was asked for.
var ErrNoPlatform = errors.New("the image has nothing for linux")

// An index may list signatures and attestations beside its images, and `docker save` keeps an
// index whole but only the manifests that were pulled. A search passes over both.
var (
	errArtifact = errors.New("not a container image")
	errNotSaved = errors.New("listed but not included")
)

type platform struct {
	OS           string `json:"os"`
	Architecture string `json:"architecture"`
	Variant      string `json:"variant"`
}

func (p platform) fits(arch string) bool {
	return (p.OS == "" || p.OS == "linux") && (p.Architecture == "" || p.Architecture == arch || p.Architecture == spec.Machine(arch))
}

// demands is the sort key for variants. The baseline, which runs on the most processors, sorts first.
func (p platform) demands() string {
	if p.Variant == "v1" || p.Variant == "v8" {
		return ""
	}
	return p.Variant
}

func noPlatform(arch string, offered []string) error {
	return spec.Fail("", fmt.Errorf("%w/%s, only for %s", ErrNoPlatform, arch, strings.Join(slices.Compact(slices.Sorted(slices.Values(offered))), ", ")),
		"Use an image that is built for this architecture.")
}

type descriptor struct {
	MediaType   string            `json:"mediaType"`
	Digest      spec.Digest       `json:"digest"`
	Size        int64             `json:"size"`
	Platform    platform          `json:"platform"`
	Annotations map[string]string `json:"annotations"`
}

// document is an index or a manifest, of OCI's or of Docker's kind.
type document struct {
	Manifests []descriptor `json:"manifests"`
	Config    descriptor   `json:"config"`
	Layers    []descriptor `json:"layers"`
}

// ReadDocument reads a manifest or a configuration, of bounded size.
func ReadDocument(r io.Reader) ([]byte, error) {
	data, err := io.ReadAll(io.LimitReader(r, maxDocument+1))
	if len(data) > maxDocument {
		return nil, fmt.Errorf("a manifest or configuration is over the limit of %d MiB", maxDocument>>20)
	}
	return data, err
}

// Fetch returns the bytes with a well-formed digest. It need not verify them.
type Fetch func(spec.Digest) ([]byte, error)

func (fetch Fetch) verified(digest spec.Digest) ([]byte, error) {
	if err := checkDigest(digest); err != nil {
		return nil, err
	}
	data, err := fetch(digest)
	if err != nil {
		return nil, err
	}
	h := digest.NewHash()
	h.Write(data)
	if got := spec.DigestOf(h); got != digest {
		return nil, fmt.Errorf("digest mismatch: got %s, want %s", got, digest)
	}
	return data, nil
}

// checkDigest is what makes a digest safe as a file name and in a URL.
func checkDigest(digest spec.Digest) error {
	if parsed, err := spec.ParseDigest(string(digest)); err != nil || parsed != digest {
		return fmt.Errorf("%q is not a digest", spec.Printable(string(digest)))
	}
	return nil
}

// Select follows an index or manifest down to one architecture's image, and verifies every
// document on the way.
func Select(root spec.Digest, arch string, manifests, blobs Fetch) (spec.Manifest, error) {
	s := search{arch: arch, manifests: manifests, blobs: blobs}
	return s.among([]descriptor{{Digest: root}})
}

type search struct {
	arch             string
	manifests, blobs Fetch
	read             int
	offered          []string
}

func (s *search) among(candidates []descriptor) (spec.Manifest, error) {
	slices.SortStableFunc(candidates, func(a, b descriptor) int { return cmp.Compare(a.Platform.demands(), b.Platform.demands()) })
	var notSaved, artifact error
	for _, candidate := range candidates {
		if !s.fits(candidate.Platform) {
			continue
		}
		switch m, err := s.follow(candidate.Digest); {
		case errors.Is(err, errNotSaved):
			notSaved = err
		case errors.Is(err, errArtifact):
			artifact = err
		case !errors.Is(err, ErrNoPlatform):
			return m, err
		}
	}
	if len(s.offered) > 0 {
		artifact = nil // the other architectures say more
	}
	return spec.Manifest{}, cmp.Or(notSaved, artifact, noPlatform(s.arch, s.offered))
}

func (s *search) fits(p platform) bool {
	if !p.fits(s.arch) && p.OS != "unknown" { // "unknown" marks an attestation
		s.offered = append(s.offered, spec.Printable(p.OS+"/"+p.Architecture))
	}
	return p.fits(s.arch)
}

func (s *search) follow(digest spec.Digest) (m spec.Manifest, err error) {
	if s.read++; s.read > maxDocuments {
		return m, fmt.Errorf("the index is over the limit of %d manifests for one architecture", maxDocuments)
	}
	data, err := s.manifests.verified(digest)
	if errors.Is(err, fs.ErrNotExist) {
		return m, spec.Fail("", fmt.Errorf("manifest %s is %w", digest, errNotSaved), "Pull the image for linux/"+s.arch+", and save it again.")
	} else if err != nil {
		return m, err
	}
	var doc document
	switch err := json.Unmarshal(data, &doc); {
	case err != nil:
		return m, fmt.Errorf("manifest %s: %w", digest, err)
	case len(doc.Manifests) > 0:
		return s.among(doc.Manifests)
	case !isImageConfig(doc.Config.MediaType):
		return m, fmt.Errorf("%s is %w but a %q", digest, errArtifact, doc.Config.MediaType)
	case doc.Config.Digest == "":
		return m, fmt.Errorf("%s is neither an OCI nor a Docker version 2 manifest", digest)
	}

	if data, err = s.blobs.verified(doc.Config.Digest); err != nil {
		return m, err
	}
	m, p, err := parseConfig(data, len(doc.Layers))
	if err != nil {
		return m, err
	}
	if !s.fits(p) {
		return m, ErrNoPlatform
	}
	for i, layer := range doc.Layers {
		if err := checkDigest(layer.Digest); err != nil {
			return m, err
		}
		if layer.Size < 0 {
			return m, fmt.Errorf("layer %s has a negative size", layer.Digest)
		}
		m.Layers[i].Digest, m.Layers[i].Size = layer.Digest, layer.Size
	}
	return m, nil
}

// isImageConfig accepts the unspecific types too, as Docker does.
func isImageConfig(mediaType string) bool {
	return mediaType == "" || mediaType == "application/octet-stream" || strings.Contains(mediaType, "image")
}

// parseConfig returns a manifest whose layers have their DiffID only.
func parseConfig(data []byte, layers int) (m spec.Manifest, p platform, err error) {
	var file struct {
		platform
		Config struct {
			Entrypoint, Cmd, Env []string
			User, WorkingDir     string
			Volumes              map[string]struct{}
		} `json:"config"`
		RootFS struct {
			DiffIDs []spec.Digest `json:"diff_ids"`
		} `json:"rootfs"`
	}
	switch err := json.Unmarshal(data, &file); {
	case err != nil:
		return m, p, fmt.Errorf("the image's configuration: %w", err)
	case layers > MaxLayers:
		return m, p, fmt.Errorf("the image is over the limit of %d layers", MaxLayers)
	case layers != len(file.RootFS.DiffIDs):
		return m, p, fmt.Errorf("the manifest lists %d layers and the configuration %d", layers, len(file.RootFS.DiffIDs))
	}
	c := file.Config
	m.Config = spec.ImageConfig{Entrypoint: c.Entrypoint, Cmd: c.Cmd, Env: c.Env, User: c.User, WorkingDir: c.WorkingDir}
	m.Config.Volumes = slices.Sorted(maps.Keys(c.Volumes))
	for _, id := range file.RootFS.DiffIDs {
		if err := checkDigest(id); err != nil {
			return m, p, err
		}
		m.Layers = append(m.Layers, spec.Layer{DiffID: id})
	}
	return m, file.platform, nil
}
