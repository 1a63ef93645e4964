package source_test

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/v1/layout"
	"github.com/google/go-containerregistry/pkg/v1/tarball"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/image/source"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/image/stream"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/spec"
	it "github.com/sandfleet/terraform-provider-sandfleet/test/imagetest"
)

// unpack returns an image's environment and plain layers, having checked their digests.
func unpack(t *testing.T, path, arch string) (env string, layers []string) {
	t.Helper()
	img, err := source.Open(path, arch, t.TempDir())
	it.Must(t, err)
	defer img.Close()
	it.Must(t, img.Identify(t.Context(), source.HashLayer))
	for i, layer := range img.Layers {
		r, err := img.Open(t.Context(), i)
		it.Must(t, err)
		stored, err := io.ReadAll(r)
		it.Must(t, errors.Join(err, r.Close()))
		if spec.DigestOfBytes(stored) != layer.Digest || int64(len(stored)) != layer.Size {
			t.Errorf("%s: layer %d is not what %+v says", path, i, layer)
		}
		plain, _, err := stream.Decompress(bytes.NewReader(stored))
		it.Must(t, err)
		data, err := io.ReadAll(plain)
		it.Must(t, err)
		layers = append(layers, string(data))
	}
	return strings.Join(img.Config.Env, " "), layers
}

func file(t *testing.T, data []byte) string {
	return it.Write(t, filepath.Join(t.TempDir(), "in"), data)
}

func TestEveryFormOfAnImage(t *testing.T) {
	one, two := it.Tar(t, it.File("one", "1")), it.Tar(t, it.File("two", "2"))
	folder := it.Layout(t.TempDir())
	folder.Index(t, folder.Image(t, "amd64", it.Gzip, one, two, one))
	archive := []byte(it.Run(t, "tar", "-C", string(folder), "-c", "."))

	a, b := strings.Repeat("a", 64), strings.Repeat("b", 64)
	oldDocker := it.Tar(t,
		it.File(a+"/layer.tar", string(one)), it.File("two.tar", string(two)), it.Symlink(b+"/layer.tar", "../"+a+"/layer.tar"),
		it.File("config.json", string(it.JSON(t, it.Config("amd64", one, two, one)))),
		it.File("manifest.json", `[{"Config":"config.json","Layers":["`+a+`/layer.tar","two.tar","`+b+`/layer.tar"]}]`))

	index, err := layout.ImageIndexFromPath(string(folder))
	it.Must(t, err)
	manifest, err := index.IndexManifest()
	it.Must(t, err)
	img, err := index.Image(manifest.Manifests[0].Digest)
	it.Must(t, err)
	crane := filepath.Join(t.TempDir(), "crane.tar")
	it.Must(t, tarball.WriteToFile(crane, name.MustParseReference("example.com/app:1"), img))

	for form, path := range map[string]string{
		"layout": string(folder), "layout archive": file(t, archive), "zstd layout archive": file(t, it.Zstd.Apply(t, archive)),
		"docker save": file(t, oldDocker), "docker save | gzip": file(t, it.Gzip.Apply(t, oldDocker)),
		"crane": crane, "crane, by name": crane + ":example.com/app:1",
	} {
		if env, layers := unpack(t, path, "amd64"); env != "ARCH=amd64" || !slices.Equal(layers, []string{string(one), string(two), string(one)}) {
			t.Errorf("%s: got %q and %d layers", form, env, len(layers))
		}
	}
}

func TestBareRootFilesystems(t *testing.T) {
	// A web application's manifest.json does not make it an image.
	rootfs := it.Tar(t, it.File("manifest.json", `{"name":"app"}`), it.File("index.json", "[]"), it.File("bin/sh", "sh"))
	for _, data := range [][]byte{rootfs, it.Gzip.Apply(t, rootfs), it.Zstd.Apply(t, rootfs), []byte(it.Run(t, "bzip2", "-c", file(t, rootfs)))} {
		if _, layers := unpack(t, file(t, data), "arm64"); !slices.Equal(layers, []string{string(rootfs)}) {
			t.Errorf("%q...: got %d other layers", data[:4], len(layers))
		}
	}
}

func TestChoice(t *testing.T) {
	l := it.Layout(t.TempDir())
	layer := func(text string) []byte { return it.Tar(t, it.File("which", text)) }
	on := func(arch, variant, text string) it.Object {
		d := l.Image(t, arch, it.Zstd, layer(text))
		d["platform"] = it.Object{"os": "linux", "architecture": arch, "variant": variant}
		return d
	}
	multi := l.Blob(t, "index.v1+json", it.Object{"manifests": []it.Object{
		{"digest": spec.DigestOfBytes(nil), "platform": it.Object{"os": "unknown", "architecture": "unknown"}},
		on("amd64", "v3", "demanding"), on("arm64", "v8", "arm"), on("amd64", "", "plain"),
	}})
	path := l.Index(t, it.Tagged(multi, "multi"), it.Tagged(l.Image(t, "amd64", it.Plain, layer("single")), "single"))

	for _, c := range [][3]string{{":multi", "amd64", "plain"}, {":multi", "arm64", "arm"}, {":single", "amd64", "single"}} {
		if _, layers := unpack(t, path+c[0], c[1]); layers[0] != string(layer(c[2])) {
			t.Errorf("%s for %s is not %q", c[0], c[1], c[2])
		}
	}
	for _, c := range [][3]string{
		{"", "amd64", `several images: ["multi" "single"]`},
		{":other", "amd64", `no image tagged "other"`},
		{":single", "arm64", "nothing for linux/arm64, only for linux/amd64"},
		{":multi", "riscv64", "only for linux/amd64, linux/arm64"},
	} {
		if _, err := source.Open(path+c[0], c[1], ""); err == nil || !strings.Contains(err.Error(), c[2]) {
			t.Errorf("%q for %s: got %v, want %q", c[0], c[1], err, c[2])
		}
	}
}

func TestIndexesAsToolsWriteThem(t *testing.T) {
	l := it.Layout(t.TempDir())
	wanted, other := it.Tar(t, it.File("wanted", "")), it.Tar(t, it.File("other", ""))
	on := func(arch, variant string, d it.Object) it.Object {
		d["platform"] = it.Object{"os": "linux", "architecture": arch, "variant": variant}
		return d
	}
	image := func(layer []byte) it.Object { return l.Image(t, "amd64", it.Plain, layer) }
	withConfig := func(mediaType string, config it.Object) it.Object {
		d := l.Blob(t, "", config)
		d["mediaType"] = mediaType
		return l.Blob(t, "manifest.v1+json", it.Object{"config": d, "layers": []it.Object{l.Blob(t, "layer.v1.tar", wanted)}})
	}
	signature := withConfig("application/vnd.oci.empty.v1+json", it.Object{})
	notPulled := on("amd64", "", it.Object{"digest": spec.DigestOfBytes(nil)})

	for name, manifests := range map[string][]it.Object{
		"a signature first":    {signature, image(wanted)},
		"one variant pulled":   {notPulled, on("amd64", "v2", image(wanted))},
		"no plain variant":     {on("amd64", "v4", image(other)), on("amd64", "v2", image(wanted))},
		"the kernel's name":    {on("x86_64", "", l.Image(t, "x86_64", it.Plain, wanted))},
		"an unspecific config": {withConfig("application/octet-stream", it.Config("amd64", wanted))},
	} {
		t.Run(name, func(t *testing.T) {
			if _, layers := unpack(t, l.Index(t, manifests...), "amd64"); layers[0] != string(wanted) {
				t.Error("the other image was taken")
			}
		})
	}
	for want, manifests := range map[string][]it.Object{
		"not a container image":          {signature},
		"only for linux/arm64":           {signature, l.Image(t, "arm64", it.Plain)},
		"Pull the image for linux/amd64": {notPulled, l.Image(t, "arm64", it.Plain)},
	} {
		if _, err := source.Open(l.Index(t, manifests...), "amd64", ""); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}

	path := l.Index(t, it.Tagged(image(other), "team/app:1"), it.Tagged(image(wanted), "app:1"))
	if _, layers := unpack(t, path+":app:1", "amd64"); layers[0] != string(wanted) {
		t.Error("app:1 gave team/app:1")
	}

	// A tag has moved, and its old image is still listed.
	old := image(other)
	path = l.Index(t, old, it.Tagged(image(wanted), "latest"))
	if _, err := source.Open(path, "amd64", ""); err == nil || !strings.Contains(err.Error(), fmt.Sprintf(`several images: [%q "latest"]`, old["digest"])) {
		t.Errorf("got %v, want a choice of both", err)
	}
	if _, layers := unpack(t, fmt.Sprint(path, ":", old["digest"]), "amd64"); layers[0] != string(other) {
		t.Error("the digest gave the tagged image")
	}
}

func TestDamagedSources(t *testing.T) {
	changed, climbing := it.Layout(t.TempDir()), it.Layout(t.TempDir())
	changed.Index(t, changed.Image(t, "amd64", it.Plain))
	it.Write(t, changed.Path(spec.DigestOfBytes(it.JSON(t, it.Config("amd64")))), []byte("{}"))
	whole := []byte(it.Run(t, "tar", "-C", string(changed), "-c", "."))

	for want, path := range map[string]string{
		"digest mismatch":       string(changed),
		"is not a digest":       climbing.Index(t, it.Object{"digest": "sha256:../../../etc/passwd"}),
		"truncated":             file(t, whole[:2100]),
		"neither an OCI":        t.TempDir(),
		"no such file":          "missing.tar",
		"xz is not supported":   file(t, []byte("\xfd7zXZ\x00 and so on")),
		"is not a regular file": "/dev/null",
	} {
		if _, err := source.Open(path, "amd64", ""); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

// FuzzSelect checks that no document gets a digest through that is unsafe as a path.
func FuzzSelect(f *testing.F) {
	f.Add(`{"config":{"digest":"CONFIG"},"layers":[{"digest":"CONFIG","size":1}]}`, string(it.JSON(f, it.Config("amd64", nil))))
	f.Add(`{"manifests":[{"digest":"CONFIG"}]}`, `{"manifests":[{"digest":"x"}]}`)
	f.Fuzz(func(t *testing.T, manifest, config string) {
		configDigest := spec.DigestOfBytes([]byte(config))
		manifest = strings.ReplaceAll(manifest, "CONFIG", string(configDigest))
		safe := func(digest spec.Digest) {
			if parsed, _ := spec.ParseDigest(string(digest)); parsed != digest || digest == "" {
				t.Fatalf("%q got through", digest)
			}
		}
		fetch := func(digest spec.Digest) ([]byte, error) {
			if safe(digest); digest == configDigest {
				return []byte(config), nil
			}
			return []byte(manifest), nil
		}
		if m, err := source.Select(spec.DigestOfBytes([]byte(manifest)), "amd64", fetch, fetch); err == nil {
			for _, layer := range m.Layers {
				safe(layer.Digest)
				safe(layer.DiffID)
			}
		}
	})
}
