//go:build linux

package lab

import (
	"archive/tar"
	"bytes"
	"crypto/rand"
	"debug/elf"
	"fmt"
	"io"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"

	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
)

// Busybox returns a small image with a shell, wget, nc, nslookup and the rest
// of busybox in /bin. Each map of paths to contents adds a layer of executable
// files.
func Busybox(t T, extra ...map[string]string) v1.Image {
	t.Helper()
	program, applets, err := readBusybox()
	must(t, err)
	var base archive
	for _, dir := range []string{"bin", "etc", "etc/ssl", "etc/ssl/certs", "root"} {
		base.add(t, tar.Header{Typeflag: tar.TypeDir, Name: dir + "/", Mode: 0o755}, "")
	}
	base.add(t, tar.Header{Typeflag: tar.TypeDir, Name: "tmp/", Mode: 0o1777}, "")
	base.add(t, tar.Header{Name: "bin/busybox", Mode: 0o755}, string(program))
	base.add(t, tar.Header{Name: "etc/passwd", Mode: 0o644}, "root:x:0:0::/root:/bin/sh\nnobody:x:65534:65534::/nonexistent:/bin/false\n")
	base.add(t, tar.Header{Name: "etc/group", Mode: 0o644}, "root:x:0:\nnogroup:x:65534:\n")
	base.add(t, tar.Header{Name: "etc/ssl/certs/ca-certificates.crt", Mode: 0o644}, PublicCA(t).PEM)
	for _, applet := range applets {
		base.add(t, tar.Header{Typeflag: tar.TypeSymlink, Name: "bin/" + applet, Linkname: "busybox", Mode: 0o777}, "")
	}
	layers := []v1.Layer{base.layer(t)}
	for _, files := range extra {
		var added archive
		for _, path := range slices.Sorted(maps.Keys(files)) {
			added.add(t, tar.Header{Name: strings.TrimPrefix(path, "/"), Mode: 0o755}, files[path])
		}
		layers = append(layers, added.layer(t))
	}
	image, err := mutate.ConfigFile(empty.Image, &v1.ConfigFile{
		OS: "linux", Architecture: runtime.GOARCH, RootFS: v1.RootFS{Type: "layers"},
		Config: v1.Config{Cmd: []string{"sh"}, Env: []string{"PATH=/usr/local/bin:/usr/bin:/bin"}},
	})
	must(t, err)
	image, err = mutate.AppendLayers(image, layers...)
	must(t, err)
	return image
}

// SaveImage writes an image as "docker save" would, tagged example.com/lab:latest,
// and returns the file's path.
func SaveImage(t T, image v1.Image) string {
	t.Helper()
	Require(t)
	path := filepath.Join(current.dir, "image-"+rand.Text()+".tar")
	t.Cleanup(func() { _ = os.Remove(path) })
	must(t, tarball.WriteToFile(path, name.MustParseReference("example.com/lab:latest"), image))
	return path
}

type archive struct {
	data   bytes.Buffer
	writer *tar.Writer
}

func (a *archive) add(t T, header tar.Header, content string) {
	t.Helper()
	if a.writer == nil {
		a.writer = tar.NewWriter(&a.data)
	}
	header.Size = int64(len(content))
	must(t, a.writer.WriteHeader(&header))
	_, err := io.WriteString(a.writer, content)
	must(t, err)
}

func (a *archive) layer(t T) v1.Layer {
	t.Helper()
	if a.writer != nil {
		must(t, a.writer.Close())
	}
	layer, err := tarball.LayerFromOpener(func() (io.ReadCloser, error) {
		return io.NopCloser(bytes.NewReader(a.data.Bytes())), nil
	}, tarball.WithCompressedCaching)
	must(t, err)
	return layer
}

func readBusybox() (program []byte, applets []string, err error) {
	path, err := exec.LookPath("busybox")
	if err != nil {
		return nil, nil, err
	}
	list, err := exec.Command(path, "--list").Output()
	if err != nil {
		return nil, nil, fmt.Errorf("list busybox's applets: %w", err)
	}
	program, err = os.ReadFile(path)
	return program, slices.DeleteFunc(strings.Fields(string(list)), func(applet string) bool { return applet == "busybox" }), err
}

// dynamic reports whether a program needs libraries, and so would not run in an
// image that holds nothing else.
func dynamic(path string) bool {
	file, err := elf.Open(path)
	if err != nil {
		return false
	}
	defer file.Close()
	return file.Section(".interp") != nil
}
