package image_test

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/image"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/image/source"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/spec"
	it "github.com/sandfleet/terraform-provider-sandfleet/test/imagetest"
)

func buildPath(ctx context.Context, path string, opts image.Options) (image.Result, error) {
	img, err := source.Open(path, "amd64", "")
	if err != nil {
		return image.Result{}, err
	}
	defer img.Close()
	opts.Init = []byte("the init")
	return image.Build(ctx, img, opts)
}

func layoutOf(t *testing.T, c it.Compression, layers ...[]byte) it.Layout {
	layout := it.Layout(t.TempDir())
	layout.Index(t, layout.Image(t, "amd64", c, layers...))
	return layout
}

// build returns the paths of both filesystems, of which e2fsck has passed the first.
func build(t *testing.T, opts image.Options, layers ...[]byte) (ext4, erofs string) {
	t.Helper()
	dir := t.TempDir()
	opts.Ext4, opts.EROFS = filepath.Join(dir, "out.ext4"), filepath.Join(dir, "out.erofs")
	_, err := buildPath(t.Context(), string(layoutOf(t, it.Plain, layers...)), opts)
	it.Must(t, err)
	it.Fsck(t, opts.Ext4)
	return opts.Ext4, opts.EROFS
}

func read(t *testing.T, path string) []byte {
	t.Helper()
	data, err := os.ReadFile(path)
	it.Must(t, err)
	return data
}

func sampleLayers(t *testing.T) [][]byte {
	var wide []it.Entry
	for i := range 500 {
		wide = append(wide, it.File(fmt.Sprint("wide/file", i), fmt.Sprint(i)))
	}
	return [][]byte{
		it.Tar(t, it.Dir("usr/bin"), it.Symlink("bin", "usr/bin"), it.File("bin/app", "v1").Xattr("user.a", "1").Xattr("user.b", strings.Repeat("2", 200))),
		it.Tar(t, wide...),
		it.Tar(t, it.Link("old", "bin/app"), it.File("bin/app", "v2"), it.File("wide/.wh.file7", "")),
	}
}

// If this fails because the bytes had to change, raise image.Format with the digests:
// hosts rebuild their images only when it changes.
func TestGoldenDigest(t *testing.T) {
	t.Parallel()
	const format, golden = 1, "sha256:672addf67483020f0fa6fc561df243a5d39f87c70743bb9656c8ee8e45229187"
	const goldenEROFS = "sha256:e707b0ef0c22d6de2ae084ceeb7ec28aca048f4fffe27975aee6e89ca2b6affa"
	for _, c := range []it.Compression{it.Plain, it.Gzip, it.Zstd} {
		opts := image.Options{Ext4: filepath.Join(t.TempDir(), "ext4"), EROFS: filepath.Join(t.TempDir(), "erofs")}
		result, err := buildPath(t.Context(), string(layoutOf(t, c, sampleLayers(t)...)), opts)
		it.Must(t, err)
		if file := spec.DigestOfBytes(read(t, opts.Ext4)); file != result.Digest {
			t.Errorf("the result says %s, but the file is %s", result.Digest, file)
		}
		if erofs := spec.DigestOfBytes(read(t, opts.EROFS)); result.Digest != golden || erofs != goldenEROFS || image.Format != format {
			t.Errorf("tar%s, format %d:\next4  %s\nerofs %s", c, image.Format, result.Digest, erofs)
		}
	}
}

func TestDeletedDataIsGone(t *testing.T) {
	t.Parallel()
	kept := strings.Repeat("kept", 1<<20)
	for name, secret := range map[string]string{"small gap": "hunter2", "large gap": strings.Repeat("hunter2 ", 1<<20)} {
		ext4, erofs := build(t, image.Options{},
			it.Tar(t, it.File("first", "1"), it.File("deleted", secret), it.File("kept", kept), it.File("replaced", secret), it.File("last", "2")),
			it.Tar(t, it.File(".wh.deleted", ""), it.File("replaced", "3")))
		for _, path := range []string{ext4, erofs} {
			if data := read(t, path); bytes.Contains(data, []byte("hunter2")) || len(data) > len(kept)+1<<20 {
				t.Errorf("%s: %s has %d bytes, and may hold deleted data", name, filepath.Base(path), len(data))
			}
		}
		if it.Cat(t, ext4, "kept") != kept || it.Cat(t, ext4, "first")+it.Cat(t, ext4, "last")+it.Cat(t, ext4, "replaced") != "123" {
			t.Errorf("%s: a file that stayed was damaged", name)
		}
	}
}

func TestOwnFiles(t *testing.T) {
	t.Parallel()
	ext4, _ := build(t, image.Options{Files: []spec.ImageFile{
		{Path: "/bin/tool", Content: []byte("mine"), Mode: 0o4750, UID: 7, GID: 8},
		{Path: "/etc/motd", Content: []byte("hello"), Mode: 0o644},
	}}, it.Tar(t, it.Dir("usr/bin"), it.Symlink("bin", "usr/bin"), it.File("etc/motd", "theirs"),
		it.Symlink(".sandfleet", "usr"), it.File("proc", "in the way"), it.Dir("var/run"), it.Symlink("run", "var/run")))

	for path, want := range map[string]string{
		"/usr/bin/tool": "mine", "/etc/motd": "hello", "/.sandfleet/init": "the init", "/usr/init": "",
		"/.sandfleet/image.json": `{"format":1,"entrypoint":["/app"],"cmd":["serve"],"env":["ARCH=amd64"],"working_dir":"/"}` + "\n",
	} {
		if got := it.Cat(t, ext4, path); got != want {
			t.Errorf("%s holds %q, want %q", path, got, want)
		}
	}
	for path, want := range map[string]string{
		"/usr/bin/tool": "Mode: 04750", "/bin/tool": "User: 7 Group: 8", "/.sandfleet/init": "Mode: 0755",
		"/tmp": "Type: directory Mode: 01777", "/proc": "Type: directory", "/run": "Type: symlink",
	} {
		if got := strings.Join(strings.Fields(it.Run(t, "debugfs", "-R", "stat "+path, ext4)), " "); !strings.Contains(got, want) {
			t.Errorf("%s lacks %q: %s", path, want, got)
		}
	}
}

func TestProgressEndsAtTheTotal(t *testing.T) {
	t.Parallel()
	var last image.Progress
	layers := sampleLayers(t)
	build(t, image.Options{Progress: func(p image.Progress) { last = p }}, layers...)
	total := int64(len(bytes.Join(layers, nil)))
	if want := (image.Progress{Layer: 3, Layers: 3, Done: total, Total: total}); last != want {
		t.Errorf("got %+v, want %+v", last, want)
	}
}
