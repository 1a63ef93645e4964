//go:build linux

package image_test

import (
	"archive/tar"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/klauspost/compress/gzip"

	it "github.com/sandfleet/terraform-provider-sandfleet/test/imagetest"
)

// A tenth of the reference image.
const (
	sampleBytes = 65_000_000
	sampleFiles = 1200
)

type file struct {
	path, name string
	size       int64
}

// sample picks real files from the Go toolchain: source from all over it, then programs up to the size.
func sample(b *testing.B) (files []file) {
	root := strings.TrimSpace(it.Run(b, "go", "env", "GOROOT"))
	list := func(dir string) (found []file) {
		it.Must(b, filepath.Walk(filepath.Join(root, dir)+"/", func(path string, info fs.FileInfo, err error) error {
			if err == nil && info.Mode().IsRegular() {
				found = append(found, file{path, path[len(root):], info.Size()})
			}
			return err
		}))
		return found
	}
	room, sources := int64(sampleBytes), list("src")
	for i := range sampleFiles {
		files = append(files, sources[i*len(sources)/sampleFiles])
		room -= files[i].size
	}
	for i, programs := 0, list("pkg/tool"); room > 0; i++ {
		program := programs[i%len(programs)]
		program.name, program.size = fmt.Sprint(program.name, i), min(program.size, room)
		files, room = append(files, program), room-program.size
	}
	return files
}

// layer writes a gzip layer, and returns its path.
func layer(b *testing.B, fill func(*tar.Writer)) string {
	f, err := os.Create(filepath.Join(b.TempDir(), "layer.tar.gz"))
	it.Must(b, err)
	compressed := gzip.NewWriter(f)
	w := tar.NewWriter(compressed)
	fill(w)
	it.Must(b, errors.Join(w.Close(), compressed.Close(), f.Sync(), f.Close()))
	return f.Name()
}

// copies holds the sample several times. gzip's window is too short to gain from that.
func copies(b *testing.B, count int) string {
	files := sample(b)
	return layer(b, func(w *tar.Writer) {
		for i := range count {
			for _, f := range files {
				it.Must(b, w.WriteHeader(&tar.Header{Name: fmt.Sprint("copy", i, f.name), Mode: 0o644, Size: f.size}))
				content, err := os.Open(f.path)
				it.Must(b, err)
				_, err = io.CopyN(w, content, f.size)
				it.Must(b, errors.Join(err, content.Close()))
			}
		}
	})
}

// tinyFiles puts half of the files into one directory, and the rest into small ones.
func tinyFiles(b *testing.B, count int) string {
	return layer(b, func(w *tar.Writer) {
		for i := range count {
			name := fmt.Sprintf("dir%d/file%d", i%2*(i/100), i)
			it.Must(b, w.WriteHeader(&tar.Header{Name: name, Mode: 0o644, Size: int64(len(name))}))
			_, err := io.WriteString(w, name)
			it.Must(b, err)
		}
	})
}
