//go:build linux

package lab

import (
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"sync/atomic"

	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/registry"
	"github.com/google/go-containerregistry/pkg/v1/remote"
)

// A Registry is an OCI registry on port 443.
type Registry struct {
	*Server

	store http.Handler
	front atomic.Pointer[http.Handler]
}

// NewRegistry starts an empty registry under a name of its own.
func NewRegistry(t T) *Registry {
	t.Helper()
	return NewRegistryOn(t, NewServer(t, UniqueName("registry")))
}

// NewRegistryOn starts one on a server whose name or CA the test has chosen.
func NewRegistryOn(t T, server *Server) *Registry {
	t.Helper()
	r := &Registry{Server: server, store: registry.New(registry.Logger(log.New(io.Discard, "", 0)))}
	r.front.Store(&r.store)
	r.HTTPS(t, 443, http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		(*r.front.Load()).ServeHTTP(w, request)
	}))
	return r
}

// Intercept puts a handler in front of the registry, to fail, delay or corrupt
// its answers.
func (r *Registry) Intercept(hook func(w http.ResponseWriter, request *http.Request, next http.Handler)) {
	next := *r.front.Load()
	r.front.Store(new(http.Handler(http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) { hook(w, request, next) }))))
}

// RequireLogin makes the registry ask for basic authentication.
func (r *Registry) RequireLogin(username, password string) {
	r.Intercept(func(w http.ResponseWriter, request *http.Request, next http.Handler) {
		if u, p, _ := request.BasicAuth(); u == username && p == password {
			next.ServeHTTP(w, request)
			return
		}
		w.Header().Set("WWW-Authenticate", `Basic realm="lab"`)
		http.Error(w, `{"errors":[{"code":"UNAUTHORIZED","message":"authentication required"}]}`, http.StatusUnauthorized)
	})
}

// Push stores an image or an index as "repository:tag" and returns its full
// reference. It passes by the login, the hooks and the log of visits.
func (r *Registry) Push(t T, tag string, image remote.Taggable) string {
	t.Helper()
	reference, err := name.ParseReference(r.Name + "/" + tag)
	must(t, err)
	must(t, remote.Push(reference, image, remote.WithTransport(inProcess{r.store})))
	return reference.String()
}

type inProcess struct{ handler http.Handler }

func (p inProcess) RoundTrip(request *http.Request) (*http.Response, error) {
	served := request.Clone(request.Context())
	if served.Body == nil {
		served.Body = http.NoBody
	}
	defer served.Body.Close()
	recorder := httptest.NewRecorder()
	p.handler.ServeHTTP(recorder, served)
	response := recorder.Result()
	response.Request = request
	return response, nil
}
