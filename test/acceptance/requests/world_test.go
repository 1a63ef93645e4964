//go:build linux

package requests_test

import (
	"archive/tar"
	"archive/zip"
	"bytes"
	"compress/gzip"
	"crypto/tls"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/cgi"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/fstest"

	"golang.org/x/net/websocket"
	"google.golang.org/grpc"
	"google.golang.org/grpc/health"
	"google.golang.org/grpc/health/grpc_health_v1"

	"github.com/sandfleet/terraform-provider-sandfleet/test/lab"
)

// world is the servers outside. All but ranged share one address, as on a CDN.
type world struct {
	// git, api and tasks are in requests, and later is added to them. open is only in allow.
	git, api, tasks, later, open string
	// internal is in requests, has a private address, and a certificate from private.
	internal string
	// shared is in requests and in a CIDR rule, as is ranged, which no name leads to.
	shared, ranged *lab.Server
	private        *lab.CA
	repositories   string

	mu sync.Mutex
	// received has "METHOD host/path credential" for each request.
	received []string
}

func newWorld(t *testing.T) *world {
	t.Helper()
	w := &world{private: lab.NewCA(t), repositories: t.TempDir()}
	for prefix, name := range map[string]*string{"git": &w.git, "api": &w.api, "tasks": &w.tasks, "later": &w.later, "open": &w.open, "internal": &w.internal} {
		*name = lab.UniqueName(prefix)
	}
	names := []string{w.git, w.api, w.tasks, w.later, w.open}
	w.shared, w.ranged = lab.NewServer(t, names...), lab.NewServer(t)
	handler := w.handler(t)
	w.shared.HTTP(t, 80, handler)
	w.ranged.HTTPS(t, 443, handler)
	internal := lab.NewServerAt(t, []string{"10.77.0.5"}, w.internal)
	internal.CA = w.private
	internal.HTTPS(t, 443, handler)

	// The lab's own servers do not offer HTTP/2.
	certificate := w.shared.CA.Issue(t, append(names, w.shared.Address)...)
	server := &http.Server{Handler: handler, ErrorLog: log.New(io.Discard, "", 0), TLSConfig: &tls.Config{Certificates: []tls.Certificate{certificate}}}
	t.Cleanup(func() { server.Close() })
	for _, address := range []string{w.shared.Address, w.shared.Address6} {
		listener, err := net.Listen("tcp", net.JoinHostPort(address, "443"))
		check(t, err)
		go func() { _ = server.ServeTLS(listener, "", "") }()
	}
	return w
}

func (w *world) handler(t *testing.T) http.Handler {
	t.Helper()
	mux, next, rpc := http.NewServeMux(), make(chan struct{}), grpc.NewServer()
	grpc_health_v1.RegisterHealthServer(rpc, health.NewServer())
	mux.Handle("/grpc.health.v1.Health/", rpc)
	mux.Handle("/team/", w.gitServer(t, "team"))
	mux.Handle("/stranger/", w.gitServer(t, "stranger"))
	mux.Handle("/v1/socket", websocket.Server{Handler: func(socket *websocket.Conn) { _, _ = io.Copy(socket, socket) }})
	mux.HandleFunc("/v1/echo", func(w http.ResponseWriter, r *http.Request) { fmt.Fprint(w, credentialOf(r)) })
	mux.HandleFunc("/v1/next", func(http.ResponseWriter, *http.Request) { next <- struct{}{} })
	mux.HandleFunc("/v1/events", func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", "text/event-stream")
		for i := range 2 {
			fmt.Fprintf(w, "data: %d\n\n", i)
			_ = http.NewResponseController(w).Flush()
			select {
			case <-next:
			case <-r.Context().Done():
			}
		}
	})
	mux.HandleFunc("/held/", func(w http.ResponseWriter, r *http.Request) {
		_ = http.NewResponseController(w).Flush()
		<-r.Context().Done()
	})
	files := w.packages(t)
	mux.HandleFunc("/", func(w http.ResponseWriter, r *http.Request) {
		if content, ok := files[r.URL.EscapedPath()]; ok {
			fmt.Fprint(w, content)
		} else {
			fmt.Fprint(w, "hello")
		}
	})
	return http.HandlerFunc(func(out http.ResponseWriter, r *http.Request) {
		w.mu.Lock()
		w.received = append(w.received, fmt.Sprintf("%s %s%s %s", r.Method, r.Host, r.URL.EscapedPath(), credentialOf(r)))
		w.mu.Unlock()
		mux.ServeHTTP(out, r)
	})
}

func credentialOf(r *http.Request) string {
	if user, password, ok := r.BasicAuth(); ok {
		return user + ":" + password
	}
	return r.Header.Get("Authorization") + r.Header.Get("X-Api-Key")
}

// gitServer is git's own, for OWNER/repo.git. It takes any password.
func (w *world) gitServer(t *testing.T, owner string) http.Handler {
	t.Helper()
	git, err := exec.LookPath("git")
	check(t, err)
	w.runGit(t, "init", "--bare", "--initial-branch=main", owner+"/repo.git")
	backend := &cgi.Handler{Path: git, Stderr: io.Discard, Args: []string{"http-backend"}, Env: []string{"GIT_PROJECT_ROOT=" + w.repositories, "GIT_HTTP_EXPORT_ALL=1", "REMOTE_USER=" + owner}}
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if _, _, ok := r.BasicAuth(); !ok {
			w.Header().Set("WWW-Authenticate", "Basic")
			w.WriteHeader(http.StatusUnauthorized)
			return
		}
		body, _ := io.ReadAll(r.Body) // CGI has no chunks
		r.Body, r.ContentLength, r.TransferEncoding = io.NopCloser(bytes.NewReader(body)), int64(len(body)), nil
		backend.ServeHTTP(w, r)
	})
}

func (w *world) runGit(t *testing.T, args ...string) string {
	t.Helper()
	out, err := exec.Command("git", append([]string{"-C", w.repositories}, args...)...).CombinedOutput()
	if err != nil {
		t.Fatalf("git %v: %v: %s", args, err, out)
	}
	return string(out)
}

// packages is a Python index and an npm registry with one package each, by path.
func (w *world) packages(t *testing.T) map[string]string {
	t.Helper()
	file := func(text string) *fstest.MapFile { return &fstest.MapFile{Data: []byte(text), Mode: 0o644} }
	var wheel, tarball bytes.Buffer
	zipper, packer := zip.NewWriter(&wheel), gzip.NewWriter(&tarball)
	check(t, zipper.AddFS(fstest.MapFS{
		"demo.py":                     file("print('from pip')"),
		"demo-1.0.dist-info/METADATA": file("Metadata-Version: 2.1\nName: demo\nVersion: 1.0\n"),
		"demo-1.0.dist-info/WHEEL":    file("Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n"),
		"demo-1.0.dist-info/RECORD":   file(""),
	}))
	archive := tar.NewWriter(packer)
	check(t, archive.AddFS(fstest.MapFS{"package/package.json": file(`{"name": "@team/lib", "version": "1.0.0"}`), "package/index.js": file("console.log('from npm')")}))
	for _, closer := range []io.Closer{zipper, archive, packer} {
		check(t, closer.Close())
	}
	return map[string]string{
		"/simple/demo/":                          `<!DOCTYPE html><a href="demo-1.0-py3-none-any.whl">demo-1.0-py3-none-any.whl</a>`,
		"/simple/demo/demo-1.0-py3-none-any.whl": wheel.String(),
		"/@team/lib/-/lib-1.0.0.tgz":             tarball.String(),
		"/@team%2flib": `{"name": "@team/lib", "dist-tags": {"latest": "1.0.0"}, "versions": {"1.0.0":
			{"name": "@team/lib", "version": "1.0.0", "dist": {"tarball": "https://` + w.api + `/@team/lib/-/lib-1.0.0.tgz"}}}}`,
	}
}

// got returns the requests so far that contain part.
func (w *world) got(part string) []string {
	w.mu.Lock()
	defer w.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(w.received), func(line string) bool { return !strings.Contains(line, part) })
}

// fill puts the servers' names and addresses in place of words such as GIT_HOST.
func (w *world) fill(text string) string {
	return strings.NewReplacer("GIT_HOST", w.git, "API_HOST", w.api, "TASKS_HOST", w.tasks, "LATER_HOST", w.later, "OPEN_HOST", w.open,
		"INTERNAL_HOST", w.internal, "SHARED_ADDRESS", w.shared.Address, "RANGED_ADDRESS", w.ranged.Address).Replace(text)
}
