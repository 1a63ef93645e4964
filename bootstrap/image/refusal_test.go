package image_test

import (
	"archive/tar"
	"bytes"
	"context"
	"errors"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/image"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/image/source"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/spec"
	it "github.com/sandfleet/terraform-provider-sandfleet/test/imagetest"
)

func TestRefusals(t *testing.T) {
	t.Parallel()
	bare := func(data []byte) string { return it.Write(t, filepath.Join(t.TempDir(), "rootfs"), data) }
	good := it.Tar(t, it.File("a", strings.Repeat("a", 1024)), it.File("b", "b"))
	zipped := it.Gzip.Apply(t, good)
	// stored gives a layout of the good layer, in whose place lie other bytes.
	stored := func(c it.Compression, data []byte) string {
		layout := layoutOf(t, c, good)
		it.Write(t, layout.Path(spec.DigestOfBytes(c.Apply(t, good))), data)
		return string(layout)
	}
	wrongDiffID := it.Layout(t.TempDir())
	wrongDiffID.Index(t, wrongDiffID.Blob(t, "manifest.v1+json", it.Object{
		"config": wrongDiffID.Blob(t, "config.v1+json", it.Config("amd64", []byte("other"))),
		"layers": []it.Object{wrongDiffID.Blob(t, "layer.v1.tar+gzip", zipped)},
	}))
	var huge bytes.Buffer
	it.Must(t, tar.NewWriter(&huge).WriteHeader(&tar.Header{Name: "huge", Size: 1 << 50}))

	for name, c := range map[string]struct {
		path, want string
		opts       image.Options
	}{
		"cut in a file":        {path: bare(good[:1000]), want: `"a": unexpected EOF`},
		"cut between files":    {path: bare(good[:1536]), want: "truncated"},
		"cut in padding":       {path: bare(good[:2100]), want: "truncated"},
		"empty file":           {path: bare(nil), want: "truncated"},
		"cut gzip":             {path: bare(zipped[:len(zipped)-4]), want: "truncated"},
		"cut zstd":             {path: bare(it.Zstd.Apply(t, good)[:40]), want: "truncated"},
		"cut layer":            {path: stored(it.Plain, good[:1536]), want: "digest mismatch"},
		"changed layer":        {path: stored(it.Plain, bytes.Replace(good, []byte("aaaa"), []byte("evil"), 1)), want: "digest mismatch"},
		"longer layer":         {path: stored(it.Gzip, slices.Concat(zipped, zipped)), want: "longer than its manifest says"},
		"wrong diff id":        {path: string(wrongDiffID), want: "digest mismatch"},
		"not a tar":            {path: bare(bytes.Repeat([]byte("text "), 200)), want: "not a tar archive"},
		"climbs out":           {path: bare(it.Tar(t, it.File("a/../../x", ""))), want: `layer 1 of 1: "a/../../x": the path climbs out`},
		"a size that it lacks": {path: bare(huge.Bytes()), want: "over the limit of 32768 MiB"},
		"too many bytes": {
			path: bare(it.Gzip.Apply(t, it.Tar(t, it.File("big", strings.Repeat("0", 2<<20))))),
			opts: image.Options{MaxMiB: 1}, want: "over the limit of 1 MiB",
		},
		"bytes after the end": {
			path: bare(it.Gzip.Apply(t, slices.Concat(good, make([]byte, 2<<20)))),
			opts: image.Options{MaxMiB: 1}, want: "over the limit of 1 MiB",
		},
		"too many entries": {path: bare(good), opts: image.Options{MaxEntries: 1}, want: "over the limit of 1 entries"},
		"large attributes": {
			path: bare(it.Tar(t, it.File("d/f", "").Xattr("user.big", strings.Repeat("x", 5000)))),
			want: `"/d/f": over the limit of 4 KiB`,
		},
		"file beneath a file": {
			path: bare(good), opts: image.Options{Files: []spec.ImageFile{{Path: "/a/b/c"}}}, want: `"/a" is not a directory`,
		},
		"file over a directory": {
			path: bare(good), opts: image.Options{Files: []spec.ImageFile{{Path: "/etc"}}}, want: "has a directory there",
		},
	} {
		out := t.TempDir()
		c.opts.Ext4, c.opts.EROFS = filepath.Join(out, "ext4"), filepath.Join(out, "erofs")
		if _, err := buildPath(t.Context(), c.path, c.opts); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%s: got %v, want %q", name, err, c.want)
		}
		if left, _ := os.ReadDir(out); len(left) > 0 {
			t.Errorf("%s: left %v behind", name, left)
		}
	}
}

// stalled delivers its bytes and then waits, like a download, until its context ends.
type stalled struct {
	io.Reader
	done <-chan struct{}
}

func (s stalled) Read(p []byte) (int, error) {
	if n, _ := s.Reader.Read(p); n > 0 {
		return n, nil
	}
	<-s.done
	return 0, context.Canceled
}

func TestRefusalDoesNotWaitForTheDownload(t *testing.T) {
	t.Parallel()
	layer := it.Tar(t, it.File("../x", strings.Repeat("x", 1<<20)))
	img := &source.Image{Open: func(ctx context.Context, _ int) (io.ReadCloser, error) {
		return io.NopCloser(stalled{bytes.NewReader(layer), ctx.Done()}), nil
	}}
	img.Layers = []spec.Layer{{Size: 1 << 30}}
	_, err := image.Build(t.Context(), img, image.Options{Ext4: filepath.Join(t.TempDir(), "out")})
	if err == nil || errors.Is(err, context.Canceled) {
		t.Fatalf("got %v", err)
	}
}

// FuzzBuild takes any bytes as a root filesystem. Whatever is accepted must pass e2fsck.
func FuzzBuild(f *testing.F) {
	f.Add(it.Tar(f, it.Dir("d").Xattr("user.a", "b"), it.Symlink("l", "d"), it.File("l/f", "data"), it.Link("h", "d/f"), it.File("d/.wh.f", "")))
	f.Add(it.Gzip.Apply(f, it.Tar(f, it.File("manifest.json", `[{"Config":"c","Layers":[]}]`), it.File("c", "{}"))))
	f.Fuzz(func(t *testing.T, data []byte) {
		opts := image.Options{Ext4: filepath.Join(t.TempDir(), "out"), MaxMiB: 4}
		if _, err := buildPath(t.Context(), it.Write(t, opts.Ext4+".tar", data), opts); err == nil {
			it.Fsck(t, opts.Ext4)
		}
	})
}
