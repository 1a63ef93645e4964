package registry

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/spec"
)

// Reference names an image by tag or by digest.
type Reference struct{ parsed name.Reference }

// ParseReference reads a name as `docker pull` or skopeo take it.
func ParseReference(text string) (Reference, error) {
	text = strings.TrimPrefix(strings.TrimSpace(text), "docker://")
	parsed, err := name.ParseReference(text)
	switch {
	case strings.Contains(text, "://"):
		return Reference{}, errors.New(`an image's name has no scheme: write it as "registry.example.com/python:3.13"`)
	case err != nil:
		return Reference{}, fmt.Errorf(`%q is not an image's name: write one in lower case, such as "registry.example.com/python:3.13" or "registry.example.com/python@sha256:..."`, text)
	}
	return Reference{parsed}, nil
}

// String gives the full name, with the registry and the tag spelt out.
func (r Reference) String() string { return r.parsed.Name() }

// Host is the registry's host, with its port if it has one.
func (r Reference) Host() string { return r.parsed.Context().RegistryStr() }

// Digest is the digest in the name, or "" if it has only a tag.
func (r Reference) Digest() spec.Digest {
	if d, ok := r.parsed.(name.Digest); ok {
		return spec.Digest(d.DigestStr())
	}
	return ""
}

// At names the image with a digest in the same repository.
func (r Reference) At(digest spec.Digest) Reference {
	return Reference{r.parsed.Context().Digest(string(digest))}
}

// ParseHost reads a registry's address as people write it, and gives the form of [Reference.Host].
func ParseHost(text string) (string, error) {
	host := strings.ToLower(strings.TrimSpace(text))
	if _, rest, ok := strings.Cut(host, "://"); ok {
		host = rest
	}
	host, _, _ = strings.Cut(host, "/")
	parsed, err := name.NewRegistry(host, name.StrictValidation)
	if err != nil {
		return "", fmt.Errorf(`%q is not a registry: write its host, such as "registry.example.com" or "registry.example.com:5000"`, text)
	}
	return parsed.RegistryStr(), nil
}

// DockerAuth returns what Docker's config.json, its credential helpers or Podman's
// auth.json hold for a reference. Having nothing is no error.
func DockerAuth(ctx context.Context, ref Reference) (spec.RegistryAuth, error) {
	found, err := authn.Resolve(ctx, authn.DefaultKeychain, ref.parsed.Context())
	var config *authn.AuthConfig
	if err == nil {
		config, err = authn.Authorization(ctx, found)
	}
	if err != nil {
		return spec.RegistryAuth{}, spec.Fail("read Docker's credentials for "+ref.Host(), err,
			"Repair Docker's config.json or its credential helper, or point DOCKER_CONFIG at another folder.")
	}
	return spec.RegistryAuth{
		Username: config.Username, Password: config.Password,
		IdentityToken: config.IdentityToken, RegistryToken: config.RegistryToken,
	}, nil
}
