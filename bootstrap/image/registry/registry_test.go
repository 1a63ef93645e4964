package registry_test

import (
	"bytes"
	"encoding/base64"
	"encoding/pem"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/fetch"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/image/registry"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/spec"
	it "github.com/sandfleet/terraform-provider-sandfleet/test/imagetest"
)

// hook answers a request itself, or passes it to the registry.
type hook func(w http.ResponseWriter, r *http.Request, next http.Handler)

func pass(w http.ResponseWriter, r *http.Request, next http.Handler) { next.ServeHTTP(w, r) }

type server struct {
	*httptest.Server
	layer []byte
}

// serve starts a registry that holds app:1, with one plain layer.
func serve(t *testing.T, start func(http.Handler) *httptest.Server, front hook) server {
	layout, layer := it.Layout(t.TempDir()), it.Tar(t, it.File("f", strings.Repeat("0123456789", 10_000)))
	tagged := fmt.Sprint(layout.Image(t, "amd64", it.Plain, layer)["digest"])
	files := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/v2/app/manifests/1" {
			http.ServeFile(w, r, layout.Path(spec.Digest(tagged)))
		} else if id := path.Base(r.URL.Path); strings.HasPrefix(id, "sha256:") {
			http.ServeFile(w, r, layout.Path(spec.Digest(id)))
		} else if r.URL.Path != "/v2/" {
			http.NotFound(w, r)
		}
	})
	s := start(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { front(w, r, files) }))
	t.Cleanup(s.Close)
	return server{s, layer}
}

func (s server) isLayer(r *http.Request) bool {
	return path.Base(r.URL.Path) == string(spec.DigestOfBytes(s.layer))
}

func (s server) pull(t *testing.T, image spec.ImageReference, auth spec.RegistryAuth) error {
	var settings spec.Download
	if s.TLS != nil {
		settings.CACertificates = string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: s.Certificate().Raw}))
	}
	httpClient, err := fetch.NewClient(settings)
	it.Must(t, err)
	image.Name = s.Listener.Addr().String() + "/" + image.Name
	client, err := registry.NewClient(httpClient, image, auth)
	it.Must(t, err)
	img, err := client.Image(t.Context(), "amd64")
	if err != nil {
		return err
	}
	body, err := img.Open(t.Context(), 0)
	if err != nil {
		return err
	}
	defer body.Close()
	if got, err := io.ReadAll(body); err != nil || !bytes.Equal(got, s.layer) {
		return errors.Join(errors.New("the layer is not the one that was pushed"), err)
	}
	return nil
}

var (
	app       = spec.ImageReference{Name: "app:1"}
	anonymous spec.RegistryAuth
)

func wantError(t *testing.T, err error, want string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), want) {
		t.Errorf("got %v, want %q", err, want)
	}
}

func TestPlainHTTPOnlyWhenAskedFor(t *testing.T) {
	t.Parallel()
	var requests atomic.Int32
	plain := serve(t, httptest.NewServer, func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		requests.Add(1)
		next.ServeHTTP(w, r)
	})
	wantError(t, plain.pull(t, app, anonymous), "set plain_http")
	redirecting := serve(t, httptest.NewTLSServer, func(w http.ResponseWriter, r *http.Request, _ http.Handler) {
		http.Redirect(w, r, plain.URL+r.URL.Path, http.StatusTemporaryRedirect)
	})
	wantError(t, redirecting.pull(t, app, anonymous), "over plain HTTP")
	if requests.Load() != 0 {
		t.Errorf("%d requests went unencrypted", requests.Load())
	}
	it.Must(t, plain.pull(t, spec.ImageReference{Name: "app:1", PlainHTTP: true}, anonymous))
}

func TestTokensStayWithTheRegistry(t *testing.T) {
	t.Parallel()
	cdn := serve(t, httptest.NewTLSServer, func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		if r.Header.Get("Authorization") != "" {
			t.Error("the token followed a redirect")
		}
		next.ServeHTTP(w, r)
	})
	s := serve(t, httptest.NewTLSServer, func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		switch user, password, _ := r.BasicAuth(); {
		case r.URL.Path == "/token" && user == "ci" && password == "right":
			_, _ = io.WriteString(w, `{"token":"granted"}`)
		case r.Header.Get("Authorization") != "Bearer granted":
			w.Header().Set("WWW-Authenticate", `Bearer realm="https://`+r.Host+`/token",service="test"`)
			w.WriteHeader(http.StatusUnauthorized)
		case cdn.isLayer(r):
			http.Redirect(w, r, cdn.URL+r.URL.Path, http.StatusTemporaryRedirect)
		default:
			next.ServeHTTP(w, r)
		}
	})
	it.Must(t, s.pull(t, app, spec.RegistryAuth{Username: "ci", Password: "right"}))
	wantError(t, s.pull(t, app, spec.RegistryAuth{Username: "ci", Password: "wrong"}), "that the credentials for")
	wantError(t, s.pull(t, app, anonymous), "docker login")
}

func TestRetryAfter(t *testing.T) {
	t.Parallel()
	var refused atomic.Pointer[time.Time]
	s := serve(t, httptest.NewTLSServer, func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		if refused.CompareAndSwap(nil, new(time.Now())) {
			w.Header().Set("Retry-After", "1")
			w.WriteHeader(http.StatusTooManyRequests)
			return
		}
		if waited := time.Since(*refused.Load()); waited < time.Second {
			t.Errorf("asked again after %s", waited)
		}
		next.ServeHTTP(w, r)
	})
	it.Must(t, s.pull(t, app, anonymous))
}

func TestLongRetryAfterFailsAtOnce(t *testing.T) {
	t.Parallel()
	for _, path := range []string{"/v2/", "/v2/app/manifests/1"} {
		var refused atomic.Int32
		s := serve(t, httptest.NewTLSServer, func(w http.ResponseWriter, r *http.Request, next http.Handler) {
			if r.URL.Path != path {
				next.ServeHTTP(w, r)
				return
			}
			refused.Add(1)
			w.Header().Set("Retry-After", "21600")
			w.WriteHeader(http.StatusTooManyRequests)
		})
		wantError(t, s.pull(t, app, anonymous), "(HTTP 429), and asks for a wait of 6h0m0s. Try again later, or use a mirror")
		if refused.Load() != 1 {
			t.Errorf("%s was asked %d times", path, refused.Load())
		}
	}
}

func TestTagIsResolvedWithoutAPull(t *testing.T) {
	t.Parallel()
	s := serve(t, httptest.NewTLSServer, func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		if r.URL.Path != "/v2/app/manifests/1" {
			next.ServeHTTP(w, r)
			return
		}
		if r.Method != http.MethodHead {
			t.Errorf("the tag was asked for with %s", r.Method)
		}
		manifest := httptest.NewRecorder()
		next.ServeHTTP(manifest, httptest.NewRequest(http.MethodGet, r.URL.Path, nil))
		w.Header().Set("Docker-Content-Digest", string(spec.DigestOfBytes(manifest.Body.Bytes())))
	})
	it.Must(t, s.pull(t, app, anonymous))
}

func TestBrokenDownloadResumes(t *testing.T) {
	t.Parallel()
	for _, ranges := range []bool{true, false} {
		var s server
		var broken atomic.Bool
		s = serve(t, httptest.NewTLSServer, func(w http.ResponseWriter, r *http.Request, next http.Handler) {
			if s.isLayer(r) && !broken.Swap(true) {
				w.Header().Set("Content-Length", fmt.Sprint(len(s.layer)))
				_, _ = w.Write(s.layer[:50_001])
				return
			}
			if s.isLayer(r) && r.Header.Get("Range") != "bytes=50001-" {
				t.Errorf("resumed with the range %q", r.Header.Get("Range"))
			}
			if !ranges {
				r.Header.Del("Range")
			}
			next.ServeHTTP(w, r)
		})
		it.Must(t, s.pull(t, app, anonymous))
	}
}

func TestMissingAndForgedManifests(t *testing.T) {
	t.Parallel()
	wantError(t, serve(t, httptest.NewTLSServer, pass).pull(t, spec.ImageReference{Name: "app:2"}, anonymous), "404 Not Found. Check the image's name and tag")
	forging := serve(t, httptest.NewTLSServer, func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		r.URL.Path = "/v2/app/manifests/1"
		next.ServeHTTP(w, r)
	})
	wantError(t, forging.pull(t, spec.ImageReference{Name: "app@" + string(spec.DigestOfBytes(nil))}, anonymous), "digest mismatch")
}

func TestDockerAuth(t *testing.T) {
	dir := t.TempDir()
	t.Setenv("DOCKER_CONFIG", dir)
	t.Setenv("PATH", dir+string(os.PathListSeparator)+os.Getenv("PATH"))
	it.Write(t, filepath.Join(dir, "config.json"), it.JSON(t, it.Object{
		"auths":       it.Object{"https://a.example.com": it.Object{"auth": base64.StdEncoding.EncodeToString([]byte("ann:from-file"))}},
		"credHelpers": it.Object{"b.example.com": "test"},
	}))
	helper := "#!/bin/sh\necho '{\"Username\":\"bob\",\"Secret\":\"from-helper\"}'\n"
	it.Must(t, os.WriteFile(filepath.Join(dir, "docker-credential-test"), []byte(helper), 0o755))

	for name, want := range map[string]spec.RegistryAuth{
		"a.example.com/app":            {Username: "ann", Password: "from-file"},
		"docker://b.example.com/app:1": {Username: "bob", Password: "from-helper"},
		"c.example.com/app":            {},
	} {
		ref, err := registry.ParseReference(name + "\r\n")
		it.Must(t, err)
		if got, err := registry.DockerAuth(t.Context(), ref); err != nil || got != want {
			t.Errorf("%s: got %+v, %v", name, got, err)
		}
	}
}
