//go:build linux

package lab

import (
	"crypto/sha256"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"runtime"
	"sync"
)

// The releases that a mirror offers.
const (
	GVisorVersion      = "20261116.0" // archives only, as upstream publishes today
	GVisorLooseVersion = "20260601.0" // the loose programs of [OldGVisor], if the lab has it
)

// A Mirror is an HTTPS file server that starts with gVisor's releases, laid out
// as upstream does: GVisorURL/VERSION/ARCH/FILE, and FILE.sha512.
type Mirror struct {
	*Server
	URL       string // without a final slash
	GVisorURL string

	files sync.Map
}

// NewMirror starts a mirror under a name of its own.
func NewMirror(t T) *Mirror {
	t.Helper()
	const releases = "/gvisor/releases/release"
	m := &Mirror{Server: NewServer(t, UniqueName("mirror"))}
	m.URL = "https://" + m.Name
	m.GVisorURL = m.URL + releases
	arch := map[string]string{"amd64": "x86_64", "arm64": "aarch64"}[runtime.GOARCH]
	offer := func(version string, gvisor GVisor, names ...string) {
		dir, err := current.Assets.find(gvisor)
		if err != nil {
			return // this lab was not asked to build it
		}
		for _, name := range names {
			for _, file := range []string{name, name + ".sha512"} {
				m.Serve(fmt.Sprintf("%s/%s/%s/%s", releases, version, arch, file), filepath.Join(dir, file))
			}
		}
	}
	offer(GVisorVersion, currentGVisor, GVisorBzip2, GVisorZstd)
	offer(GVisorLooseVersion, OldGVisor, Runsc, Shim)
	m.HTTPS(t, 443, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if file, ok := m.files.Load(r.URL.Path); ok {
			http.ServeFile(w, r, file.(string))
		} else {
			http.NotFound(w, r)
		}
	}))
	return m
}

// Serve offers a local file at a path that starts with a slash, in place of
// what was there, and returns its URL.
func (m *Mirror) Serve(path, file string) string {
	m.files.Store(path, file)
	return m.URL + path
}

// Checksum returns a file's digest as "sha256:HEX".
func Checksum(t T, path string) string {
	t.Helper()
	file, err := os.Open(path)
	must(t, err)
	defer file.Close()
	hash := sha256.New()
	_, err = io.Copy(hash, file)
	must(t, err)
	return fmt.Sprintf("sha256:%x", hash.Sum(nil))
}
