//go:build linux

package scratch

import (
	"bytes"
	"os"
	"path/filepath"
	"syscall"
	"testing"
)

func TestACopyOfADiskKeepsItsHoles(t *testing.T) {
	from, to := filepath.Join(t.TempDir(), File), filepath.Join(t.TempDir(), File)
	want := make([]byte, 16<<20)
	source, err := os.Create(from)
	must(t, err)
	defer source.Close()
	for _, offset := range []int{0, 4095, 5 << 20} {
		_, err := source.WriteAt(want[offset:][:copy(want[offset:], "data")], int64(offset))
		must(t, err)
	}
	must(t, source.Truncate(int64(len(want))))

	must(t, Copy(t.Context(), filepath.Dir(from), filepath.Dir(to)))
	got, err := os.ReadFile(to)
	must(t, err)
	var stat syscall.Stat_t
	must(t, syscall.Stat(to, &stat))
	if !bytes.Equal(got, want) || stat.Blocks*512 > 1<<20 {
		t.Errorf("the copy has %d bytes in %d sectors; is it equal? %v", len(got), stat.Blocks, bytes.Equal(got, want))
	}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
