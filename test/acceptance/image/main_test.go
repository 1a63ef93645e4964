//go:build linux

// Package image_test applies images to lab hosts, and runs `sandfleet image build`.
package image_test

import (
	"crypto/rand"
	"fmt"
	"runtime"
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

func TestMain(m *testing.M) { harness.Main(m) }

const (
	address   = "sandfleet_rootfs_image.test"
	digestKey = "digests." + runtime.GOARCH
	ext4Path  = "/var/lib/sandfleet/rootfs/test.ext4"
	blobsDir  = "/var/lib/sandfleet/blobs"
	baseSize  = 4 << 20
)

func imageBlock(arguments ...string) string {
	return fmt.Sprintf("resource \"sandfleet_rootfs_image\" \"test\" {\npool = sandfleet_host_pool.test.ref\nname = \"test\"\n%s\n}\n", strings.Join(arguments, "\n"))
}

func from(reference string) string { return fmt.Sprintf("image = %q", reference) }

// versions returns images that share a large base, and differ in a top layer that holds /version.
func versions(t *testing.T) func(version string) v1.Image {
	noise := make([]byte, baseSize)
	_, _ = rand.Read(noise)
	base := lab.Busybox(t, map[string]string{"noise": string(noise)})
	return func(version string) v1.Image { return withLayer(t, base, it.Tar(t, it.File("version", version))) }
}

func withLayer(t *testing.T, base v1.Image, layer []byte) v1.Image {
	img, err := mutate.AppendLayers(base, static.NewLayer(layer, types.DockerUncompressedLayer))
	it.Must(t, err)
	return img
}

func digestOf(t *testing.T, of interface{ Digest() (v1.Hash, error) }) string {
	digest, err := of.Digest()
	it.Must(t, err)
	return digest.String()
}

func topLayer(t *testing.T, img v1.Image) string {
	layers, err := img.Layers()
	it.Must(t, err)
	return digestOf(t, layers[len(layers)-1])
}

// onHost returns a copy of the host's image.
func onHost(t *testing.T, host *lab.Host) string {
	t.Helper()
	data, err := host.Command("cat", ext4Path).Output()
	it.Must(t, err)
	return it.Write(t, t.TempDir()+"/copy.ext4", data)
}

// assertHolds checks that each host has the image that the state names, with this /version.
func assertHolds(t *testing.T, tf *harness.Workspace, version string, hosts ...*lab.Host) {
	t.Helper()
	want := tf.Attributes(t, address)[digestKey]
	for _, host := range hosts {
		if got := "sha256:" + host.Run(t, "sha256sum <"+ext4Path+" | cut -d' ' -f1"); got != want {
			t.Errorf("%s has %s, and the state %s", host.Name, got, want)
		}
		if got := it.Cat(t, onHost(t, host), "/version"); got != version {
			t.Errorf("%s has version %q, want %q", host.Name, got, version)
		}
	}
}

// assertSmallApply applies, and checks that the host was not sent the base again.
func assertSmallApply(t *testing.T, tf *harness.Workspace, host *lab.Host) {
	t.Helper()
	before, _ := host.Traffic(t)
	tf.Apply(t)
	if after, _ := host.Traffic(t); after-before > baseSize/8 {
		t.Errorf("%s received %d bytes for a change of one small layer", host.Name, after-before)
	}
}
