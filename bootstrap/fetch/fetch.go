// Package fetch downloads files with retries and verifies them. Hosts use it,
// and so does the provider when a pool has everything uploaded.
package fetch

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"time"

	"github.com/hashicorp/go-cleanhttp"
	"github.com/hashicorp/go-retryablehttp"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/spec"
)

const (
	// MaxBytes bounds a download.
	MaxBytes = 32 << 30
	retries  = 4
	// maxRetryAfter is the longest wait that a server can ask for and get.
	maxRetryAfter = 30 * time.Second
)

// RouteRemedy ends the remedy for a server that cannot be reached.
const RouteRemedy = `and the pool's proxy and ca_certificates. For hosts with no way out, set delivery = "upload" on the pool. The modules take these three in downloads.`

// ErrNotFound is in the error of a download that the server does not have.
var ErrNotFound = errors.New("not found")

// NewClient returns a client that retries, honours a short Retry-After, and gives up on
// a server that stalls. Without a proxy in the settings it takes one from the
// environment.
func NewClient(settings spec.Download) (*http.Client, error) {
	transport := cleanhttp.DefaultPooledTransport()
	transport.ResponseHeaderTimeout = stallTimeout
	transport.DisableCompression = true // a checksum covers the bytes as they are stored
	if settings.Proxy != "" {
		proxy, err := url.Parse(settings.Proxy)
		if err != nil {
			return nil, fmt.Errorf("read the proxy's URL: %w", err)
		}
		transport.Proxy = http.ProxyURL(proxy)
	}
	if settings.CACertificates != "" {
		roots, err := x509.SystemCertPool()
		if err != nil {
			roots = x509.NewCertPool()
		}
		if !roots.AppendCertsFromPEM([]byte(settings.CACertificates)) {
			return nil, errors.New("ca_certificates holds no PEM certificate")
		}
		transport.TLSClientConfig = &tls.Config{RootCAs: roots, MinVersion: tls.VersionTLS12}
	}
	client := retryablehttp.NewClient()
	client.HTTPClient.Transport = stallGuard{transport}
	// The outer client follows redirects, so that callers can see and limit them.
	client.HTTPClient.CheckRedirect = func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }
	client.Logger = nil
	client.RetryMax, client.RetryWaitMin = retries, 200*time.Millisecond
	client.CheckRetry = func(ctx context.Context, response *http.Response, err error) (bool, error) {
		if wait := retryAfter(response); wait < 0 || wait > maxRetryAfter { // negative after an overflow
			return false, nil
		}
		return retryablehttp.DefaultRetryPolicy(ctx, response, err)
	}
	client.ErrorHandler = retryablehttp.PassthroughErrorHandler
	return client.StandardClient(), nil
}

func retryAfter(response *http.Response) time.Duration {
	return retryablehttp.DefaultBackoff(0, 0, 0, response)
}

// ErrThrottled is in the error for a server that asks us to come back later.
var ErrThrottled = errors.New("the server is turning requests away")

// Throttled returns the error for a response that is ErrThrottled, and nil for any other.
func Throttled(response *http.Response) error {
	wait := retryAfter(response)
	if response.StatusCode != http.StatusTooManyRequests && wait == 0 {
		return nil
	}
	cause := fmt.Errorf("%w (HTTP %d)", ErrThrottled, response.StatusCode)
	if wait > 0 {
		cause = fmt.Errorf("%w, and asks for a wait of %s", cause, wait.Round(time.Second))
	}
	return spec.Fail("", cause, `Try again later, or use a mirror. Logging in raises a registry's limit, and delivery = "upload" on the pool, or in a module's downloads, fetches once for all hosts.`)
}

// Open starts a download.
func Open(ctx context.Context, client *http.Client, address string) (io.ReadCloser, error) {
	body, err := get(ctx, client, address)
	if err != nil {
		return nil, spec.Fail("download "+address, err,
			"Check the address, "+RouteRemedy)
	}
	return body, nil
}

func get(ctx context.Context, client *http.Client, address string) (io.ReadCloser, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, address, nil)
	if err != nil {
		return nil, err
	}
	response, err := client.Do(request)
	if wrapped, ok := errors.AsType[*url.Error](err); ok {
		return nil, wrapped.Err // the step already names the address
	} else if err != nil {
		return nil, err
	}
	if response.StatusCode == http.StatusOK {
		return response.Body, nil
	}
	_ = response.Body.Close()
	if err := Throttled(response); err != nil {
		return nil, err
	}
	if response.StatusCode == http.StatusNotFound {
		return nil, fmt.Errorf("%w (HTTP 404)", ErrNotFound)
	}
	return nil, fmt.Errorf("the server answered HTTP %d", response.StatusCode)
}

// ChecksumReader reads the checksums of a runtime's release.
type ChecksumReader func(context.Context, *http.Client, spec.Release) (spec.Checksums, error)

// Checksum downloads a checksum file in the format of sha256sum.
func Checksum(ctx context.Context, client *http.Client, address string) (spec.Digest, error) {
	body, err := Open(ctx, client, address)
	if err != nil {
		return "", err
	}
	defer body.Close()
	text, err := io.ReadAll(io.LimitReader(body, 1024))
	if err != nil {
		return "", spec.Fail("download "+address, err, "Try again.")
	}
	digest, err := spec.ParseDigest(string(text))
	if err != nil {
		return "", spec.Fail("read "+address, errors.New("it holds no checksum"), "Check that the mirror has upstream's layout.")
	}
	return digest, nil
}

// CopyVerified copies up to MaxBytes, and fails unless they have the digest.
func CopyVerified(dst io.Writer, src io.Reader, want spec.Digest) error {
	got, err := spec.DigestOfReader(io.TeeReader(io.LimitReader(src, MaxBytes), dst), want)
	if err != nil {
		return err
	}
	return Verify(got, want)
}

// Verify fails unless a file has the digest that it should.
func Verify(got, want spec.Digest) error {
	if got != want {
		return spec.Fail("verify the checksum", fmt.Errorf("checksum mismatch: got %s, want %s", got, want),
			"Check that the checksum belongs to this file. If it does, the file has changed at its source: do not trust it.")
	}
	return nil
}
