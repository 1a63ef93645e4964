//go:build linux

package sandbox_test

import (
	"archive/tar"
	"strings"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/static"
	"github.com/google/go-containerregistry/pkg/v1/types"

	"github.com/sandfleet/terraform-provider-sandfleet/test/harness"
	it "github.com/sandfleet/terraform-provider-sandfleet/test/imagetest"
	"github.com/sandfleet/terraform-provider-sandfleet/test/lab"
)

func TestImagesAsPeopleBuildThem(t *testing.T) {
	t.Parallel()
	dir := func(name string, mode int64) it.Entry {
		return it.Entry{Header: tar.Header{Typeflag: tar.TypeDir, Name: name, Mode: mode}}
	}
	base, err := mutate.AppendLayers(lab.Busybox(t), static.NewLayer(it.Tar(t,
		dir("root", 0o700), dir("root/app", 0o755), dir("shared", 0o770), dir("private", 0o700), it.Symlink("private/id", "/bin/busybox"),
	), types.DockerUncompressedLayer))
	must(t, err)
	host := lab.NewHost(t)
	parts := []string{harness.Provider(t), harness.Pool([]*lab.Host{host}, noReserve), harness.GVisor(t)}
	for name, config := range map[string]v1.Config{
		"root":    {WorkingDir: "/root/app", Env: []string{"PATH=/private:/bin"}},
		"numeric": {WorkingDir: "/shared", User: "1001"},
	} {
		image, err := mutate.Config(base, config)
		must(t, err)
		named := strings.NewReplacer(`"test"`, `"`+name+`"`, "image.test", "image."+name)
		parts = append(parts, named.Replace(harness.ImageFrom(lab.SaveImage(t, image))+harness.Profile()))
	}
	apply(t, parts...)
	for command, want := range map[string]string{
		"root -- sh -c 'touch $PWD/file && pwd'": "/root/app",
		"root -- id -u":                          "65532",
		"numeric -- sh -c 'touch file && id -g'": "0",
	} {
		if got := host.Run(t, "sandfleet run "+command); got != want {
			t.Errorf("%s prints %q, want %q", command, got, want)
		}
	}
}
