//go:build linux

package store

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func fill(staging string) (Known, error) {
	return nil, os.WriteFile(filepath.Join(staging, "program"), []byte("genuine"), 0o755)
}

func TestVerifySeesEveryChangeAndBuildRepairsIt(t *testing.T) {
	for want, damage := range map[string]func(file string) error{
		"program is missing": os.Remove,
		"program has mode":   func(file string) error { return os.Chmod(file, 0o777) },
		"program2 was added": func(file string) error { return os.WriteFile(file+"2", nil, 0o644) },
		"cannot be checked":  func(file string) error { return os.Remove(filepath.Join(filepath.Dir(file), sealName)) },
		"program has changed": func(file string) error { // in place, at the same size and time
			info, _ := os.Stat(file)
			return errors.Join(os.WriteFile(file, []byte("altered"), 0o755), os.Chtimes(file, time.Time{}, info.ModTime()))
		},
	} {
		dir := filepath.Join(t.TempDir(), "bundle")
		must(t, Build(dir, fill))
		time.Sleep(20 * time.Millisecond) // a tick of the filesystem's clock
		must(t, damage(filepath.Join(dir, "program")))
		if got := Verify(dir); len(got) != 1 || !strings.Contains(got[0], want) {
			t.Errorf("got %q, want %q", got, want)
		}
		must(t, Build(dir, fill))
		if got := Verify(dir); got != nil {
			t.Errorf("after repairing %q: %q", want, got)
		}
	}
}

func TestTouchingIsNoDrift(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "bundle")
	must(t, Build(dir, fill))
	must(t, os.Chtimes(filepath.Join(dir, "program"), time.Time{}, time.Unix(1, 0)))
	must(t, Build(dir, func(string) (Known, error) { return nil, errors.New("an intact bundle was built again") }))
}

func TestFailedBuildLeavesNothing(t *testing.T) {
	shelf, broken := t.TempDir(), errors.New("broken")
	err := Build(filepath.Join(shelf, "bundle"), func(staging string) (Known, error) {
		_, _ = fill(staging)
		return nil, broken
	})
	if left, _ := os.ReadDir(shelf); !errors.Is(err, broken) || len(left) > 0 {
		t.Errorf("got %v, and %v is left", err, left)
	}
}

func TestPinKeepsFromCollection(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "bundle")
	must(t, Build(dir, fill))
	pin, err := Pin(dir)
	must(t, err)
	must(t, removeUnlessPinned(dir))
	if got := Verify(dir); got != nil {
		t.Fatalf("a pinned bundle was collected: %q", got)
	}
	must(t, pin.Close())
	must(t, removeUnlessPinned(dir))
	if _, err := os.Stat(dir); err == nil {
		t.Error("an unused bundle was kept")
	}
}
