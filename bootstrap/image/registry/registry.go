// Package registry reads images from OCI registries. go-containerregistry does the
// authentication; retries, the proxy and stalls are left to package fetch, as for any download.
package registry

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"sync"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/v1/remote/transport"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/fetch"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/image/source"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/spec"
)

// Client reads one image. It connects at its first request.
type Client struct {
	ref  Reference
	auth spec.RegistryAuth
	wire wire

	mu            sync.Mutex
	authenticated http.RoundTripper
}

// NewClient takes an HTTP client from [fetch.NewClient].
func NewClient(client *http.Client, image spec.ImageReference, auth spec.RegistryAuth) (*Client, error) {
	ref, err := ParseReference(image.Name)
	if err != nil {
		return nil, err
	}
	w := wire{inner: client.Transport, host: ref.Host(), scheme: "https"}
	if image.PlainHTTP {
		w.scheme = "http"
	}
	return &Client{ref: ref, auth: auth, wire: w}, nil
}

func (c *Client) connect(ctx context.Context) (http.RoundTripper, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.authenticated != nil {
		return c.authenticated, nil
	}
	auth := authn.Anonymous
	if c.auth != (spec.RegistryAuth{}) {
		auth = authn.FromConfig(authn.AuthConfig{
			Username: c.auth.Username, Password: c.auth.Password,
			IdentityToken: c.auth.IdentityToken, RegistryToken: c.auth.RegistryToken,
		})
	}
	repository := c.ref.parsed.Context()
	if c.wire.scheme == "http" {
		repository.Registry, _ = name.NewRegistry(c.ref.Host(), name.Insecure) // the host has been parsed before
	}
	authenticated, err := transport.NewWithContext(ctx, repository.Registry, auth, c.wire, []string{repository.Scope(transport.PullScope)})
	if failure, ok := errors.AsType[*spec.Failure](err); ok {
		err = failure // without the library's account of each scheme that it tried
	}
	if err != nil {
		return nil, spec.Fail("connect to "+c.ref.Host(), c.explain(err), "")
	}
	c.authenticated = authenticated
	return authenticated, nil
}

// explain adds the remedy to a registry's refusal.
func (c *Client) explain(err error) error {
	refusal, ok := errors.AsType[*transport.Error](err)
	if !ok {
		return err
	}
	cause := fmt.Errorf("the registry answered HTTP %d %s", refusal.StatusCode, http.StatusText(refusal.StatusCode))
	if len(refusal.Errors) > 0 {
		cause = fmt.Errorf("%w: %s", cause, spec.Printable(refusal.Errors[0].Message))
	}
	remedy := "Try again later."
	switch refusal.StatusCode {
	case http.StatusUnauthorized, http.StatusForbidden:
		remedy = "Check the image's name, and that the credentials for " + c.ref.Host() + " may pull it."
		if c.auth == (spec.RegistryAuth{}) {
			remedy = "Check the image's name. If it is private, run `docker login " + c.ref.Host() + "` or set the provider's registry_auth."
		}
	case http.StatusNotFound:
		remedy = "Check the image's name and tag, and that the registry still has it."
	}
	return spec.Fail("", cause, remedy)
}

// get downloads a manifest or a blob, from an offset.
func (c *Client) get(ctx context.Context, kind, id string, offset int64) (io.ReadCloser, error) {
	authenticated, err := c.connect(ctx)
	if err != nil {
		return nil, err
	}
	return fetch.Open(ctx, &http.Client{Transport: request{authenticated, offset, c.explain}}, c.address(kind, id))
}

func (c *Client) address(kind, id string) string {
	return fmt.Sprintf("%s://%s/v2/%s/%s/%s", c.wire.scheme, c.ref.Host(), c.ref.parsed.Context().RepositoryStr(), kind, id)
}

// head asks for a tag's digest, which registries do not count as a pull. It
// returns "" where a GET may do better, or would give a fuller error.
func (c *Client) head(ctx context.Context, tag string) (spec.Digest, error) {
	authenticated, err := c.connect(ctx)
	if err != nil {
		return "", err
	}
	req, err := http.NewRequestWithContext(ctx, http.MethodHead, c.address("manifests", tag), nil)
	if err != nil {
		return "", err
	}
	response, err := (&http.Client{Transport: request{authenticated, 0, c.explain}}).Do(req)
	if errors.Is(err, fetch.ErrThrottled) {
		return "", errors.Unwrap(err) // without the URL
	} else if err != nil {
		return "", nil //nolint:nilerr // not every registry answers HEAD
	}
	defer response.Body.Close()
	digest, _ := spec.ParseDigest(response.Header.Get("Docker-Content-Digest")) // the header is optional
	return digest, nil
}

func (c *Client) document(ctx context.Context, kind, id string) ([]byte, error) {
	body, err := c.get(ctx, kind, id, 0)
	if err != nil {
		return nil, err
	}
	defer body.Close()
	return source.ReadDocument(body)
}

// Resolve returns the digest of the index or manifest that the name stands for now. The
// document is checked against that digest when it is pulled.
func (c *Client) Resolve(ctx context.Context) (spec.Digest, error) {
	if digest := c.ref.Digest(); digest != "" {
		return digest, nil
	}
	digest, err := c.head(ctx, c.ref.parsed.Identifier())
	if digest == "" && err == nil {
		var data []byte
		data, err = c.document(ctx, "manifests", c.ref.parsed.Identifier())
		digest = spec.DigestOfBytes(data)
	}
	if err != nil {
		return "", spec.Fail("resolve "+c.ref.String(), err, "")
	}
	return digest, nil
}

// Manifests fetches indexes and manifests, for [source.Select].
func (c *Client) Manifests(ctx context.Context) source.Fetch {
	return func(digest spec.Digest) ([]byte, error) { return c.document(ctx, "manifests", string(digest)) }
}

// Configs fetches configurations, for [source.Select].
func (c *Client) Configs(ctx context.Context) source.Fetch {
	return func(digest spec.Digest) ([]byte, error) { return c.document(ctx, "blobs", string(digest)) }
}

// Layer downloads a layer, and picks up where it left off if the connection breaks.
// The bytes are not verified.
func (c *Client) Layer(ctx context.Context, layer spec.Layer) (io.ReadCloser, error) {
	open := func(offset int64) (io.ReadCloser, error) { return c.get(ctx, "blobs", string(layer.Digest), offset) }
	body, err := open(0)
	if err != nil {
		return nil, err
	}
	return &resuming{ReadCloser: body, open: open, size: layer.Size}, nil
}

// Image resolves the name and returns the image for an architecture.
func (c *Client) Image(ctx context.Context, arch string) (*source.Image, error) {
	digest, err := c.Resolve(ctx)
	if err != nil {
		return nil, err
	}
	m, err := source.Select(digest, arch, c.Manifests(ctx), c.Configs(ctx))
	if err != nil {
		return nil, spec.Fail("read "+c.ref.String(), err, "")
	}
	return &source.Image{Manifest: m, Open: func(ctx context.Context, layer int) (io.ReadCloser, error) {
		return c.Layer(ctx, m.Layers[layer])
	}}, nil
}
