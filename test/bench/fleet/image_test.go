//go:build linux

package fleet_test

import (
	"archive/tar"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"path/filepath"
	"testing"

	"github.com/sandfleet/terraform-provider-sandfleet/test/harness"
	"github.com/sandfleet/terraform-provider-sandfleet/test/lab"
)

// BenchmarkImageSize plans for two pools that differ only in their image. The
// pools are small because a host keeps several copies of the gibibyte.
func BenchmarkImageSize(b *testing.B) {
	count := size(b, "SANDFLEET_BENCH_IMAGE_HOSTS", 3)
	planWith := func(imageBytes int64) func() {
		tf := harness.New(b, harness.Provider(b), harness.Pool(lab.NewHosts(b, count)), harness.ImageFrom(randomImage(b, imageBytes)))
		tf.Apply(b)
		return func() { tf.AssertEmptyPlan(b) }
	}
	times := medians(11, planWith(1<<30), planWith(1<<10))
	fmt.Printf("\n%d lab hosts with an image from a local archive\n", count)
	what, ratio := versus("nothing to do", "1 GiB", times[0], "1 KiB", times[1])
	atMost(what, ratio, 1.2)
}

// randomImage writes a root filesystem with one file that nothing can shrink.
func randomImage(b *testing.B, bytes int64) string {
	b.Helper()
	file, err := os.Create(filepath.Join(b.TempDir(), "rootfs.tar"))
	must(b, err)
	archive := tar.NewWriter(file)
	must(b, archive.WriteHeader(&tar.Header{Name: "data", Mode: 0o644, Size: bytes}))
	_, err = io.CopyN(archive, rand.NewChaCha8([32]byte{}), bytes)
	must(b, err)
	must(b, archive.Close())
	must(b, file.Close())
	return file.Name()
}
