package registry

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"

	"github.com/google/go-containerregistry/pkg/v1/remote/transport"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/fetch"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/spec"
)

const (
	manifestTypes = "application/vnd.oci.image.index.v1+json, application/vnd.oci.image.manifest.v1+json, " +
		"application/vnd.docker.distribution.manifest.list.v2+json, application/vnd.docker.distribution.manifest.v2+json, */*;q=0.1"

	maxResumes = 4
)

// wire is the transport that authentication wraps. go-containerregistry would fall back to
// plain HTTP for any private address, so wire enforces the scheme that the user chose.
type wire struct {
	inner        http.RoundTripper
	host, scheme string
}

func (w wire) RoundTrip(req *http.Request) (*http.Response, error) {
	if req.URL.Host == w.host && req.URL.Path == "/v2/" && req.URL.Scheme != w.scheme {
		return nil, fmt.Errorf("%s was not tried", req.URL.Scheme) // the library pings with both
	}
	if req.URL.Scheme != "https" && w.scheme == "https" {
		return nil, spec.Fail("", fmt.Errorf("the registry sent us to %s over plain HTTP", req.URL.Host), "Have it use HTTPS.")
	}
	response, err := w.inner.RoundTrip(req)
	if err == nil {
		if err := fetch.Throttled(response); err != nil {
			_ = response.Body.Close()
			return nil, err
		}
		return response, nil
	}
	remedy := "Check the registry's address, " + fetch.RouteRemedy
	if errors.Is(err, http.ErrSchemeMismatch) {
		remedy = "If the registry is meant to be unencrypted, set plain_http (on the command line, --plain-http)."
	}
	if inner, ok := errors.AsType[*url.Error](err); ok {
		err = inner.Err // a redirect's URL may be signed
	}
	return nil, spec.Fail("", err, remedy)
}

// request wraps the authenticated transport, and makes a registry look like a plain file server.
type request struct {
	inner   http.RoundTripper
	offset  int64
	explain func(error) error
}

func (r request) RoundTrip(req *http.Request) (*http.Response, error) {
	req = req.Clone(req.Context())
	if strings.Contains(req.URL.Path, "/manifests/") {
		req.Header.Set("Accept", manifestTypes)
	}
	if r.offset > 0 {
		req.Header.Set("Range", fmt.Sprintf("bytes=%d-", r.offset))
	}
	response, err := r.inner.RoundTrip(req)
	switch {
	case err != nil:
		return nil, r.explain(err)
	case response.StatusCode >= http.StatusBadRequest:
		err = r.explain(transport.CheckError(response))
	case response.StatusCode == http.StatusPartialContent:
		response.StatusCode = http.StatusOK
	case response.StatusCode == http.StatusOK: // the whole, whatever was asked for
		_, err = io.CopyN(io.Discard, response.Body, r.offset)
	}
	if err != nil {
		_ = response.Body.Close()
		return nil, err
	}
	return response, nil
}

// resuming reads exactly size bytes, over several requests if need be.
type resuming struct {
	io.ReadCloser
	open         func(offset int64) (io.ReadCloser, error)
	offset, size int64
	resumes      int
}

func (r *resuming) Read(p []byte) (int, error) {
	n, err := r.ReadCloser.Read(p)
	r.offset += int64(n)
	switch {
	case r.offset > r.size:
		return 0, fmt.Errorf("the registry sent more than the layer's %d bytes", r.size)
	case err == nil:
		return n, nil
	case r.offset == r.size:
		return n, io.EOF
	case errors.Is(err, io.EOF):
		return n, fmt.Errorf("the registry has only %d of the layer's %d bytes: %w", r.offset, r.size, io.ErrUnexpectedEOF)
	case r.resumes == maxResumes:
		return n, fmt.Errorf("the download was cut short %d times: %w", maxResumes+1, err)
	}
	r.resumes++
	body, err := r.open(r.offset)
	if err == nil {
		_ = r.Close()
		r.ReadCloser = body
	}
	return n, err
}
