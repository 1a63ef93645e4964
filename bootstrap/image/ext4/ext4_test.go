package ext4_test

import (
	"archive/tar"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/image/ext4"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/image/tree"
	it "github.com/sandfleet/terraform-provider-sandfleet/test/imagetest"
)

// write makes a filesystem around one file whose data is a hole, so that its size costs nothing.
func write(t *testing.T, fileSize, size int64, density ext4.Density) string {
	files := tree.New(10)
	_, err := files.Add(&tar.Header{Typeflag: tar.TypeDir, Name: "lost+found"})
	it.Must(t, err)
	node, err := files.Add(&tar.Header{Typeflag: tar.TypeReg, Name: "file", Size: fileSize})
	it.Must(t, err)
	node.Start = ext4.DataStart
	f, err := os.Create(filepath.Join(t.TempDir(), "out"))
	it.Must(t, err)
	defer f.Close()
	it.Must(t, ext4.Write(f, files.Flatten(), node.Start+tree.Blocks(fileSize), size, density))
	it.Fsck(t, f.Name())
	return f.Name()
}

func TestLargeFiles(t *testing.T) {
	// One extent, all that an inode holds, one leaf, past 32 bits, two leaves.
	for _, size := range []int64{128 << 20, 512 << 20, 512<<20 + 1, 5 << 30, 43 << 30} {
		last := tree.Blocks(size) - 1
		got := it.Run(t, "debugfs", "-R", fmt.Sprint("bmap file ", last), write(t, size, 0, ext4.Usual))
		if want := fmt.Sprint(ext4.DataStart + last); strings.TrimSpace(got) != want {
			t.Errorf("%d bytes: the last block is %s, want %s", size, got, want)
		}
	}
}

func TestAroundAGroupBoundary(t *testing.T) {
	for blocks := int64(32768 - 75); blocks < 32768-60; blocks++ {
		write(t, blocks*tree.BlockSize, 0, ext4.Usual)
	}
	for _, mib := range []int64{1, 127, 128, 129, 2049} {
		write(t, 1, mib<<20, ext4.Usual)
		var inodes, blocks int
		for line := range strings.Lines(it.Run(t, "dumpe2fs", "-h", write(t, 1, mib<<20, ext4.Dense))) {
			_, _ = fmt.Sscanf(line, "Free inodes: %d", &inodes)
			_, _ = fmt.Sscanf(line, "Free blocks: %d", &blocks)
		}
		if blocks == 0 || inodes < blocks-ext4.DataStart {
			t.Errorf("%d MiB, dense: %d free inodes for %d free blocks", mib, inodes, blocks)
		}
	}
}
