//go:build linux

package archive_test

import (
	"archive/tar"
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/guest/archive"
)

func TestRoundTrip(t *testing.T) {
	source := filepath.Join(t.TempDir(), "repo")
	script := filepath.Join(source, "sub", strings.Repeat("é", 100))
	must(t, os.MkdirAll(filepath.Dir(script), 0o750))
	must(t, os.WriteFile(script, []byte("\x00\xff"), 0o755))
	must(t, os.Chtimes(script, time.Time{}, time.Unix(1e9, 5e8)))
	must(t, os.Symlink("/nowhere", filepath.Join(source, "link")))

	for suffix, top := range map[string]string{"": "repo", "/": "repo", "/.": "."} {
		var packed bytes.Buffer
		must(t, archive.Pack(&packed, source+suffix))
		destination := t.TempDir()
		for range 2 { // the second replaces the first
			must(t, archive.Unpack(bytes.NewReader(packed.Bytes()), destination))
		}
		if got, want := describe(t, filepath.Join(destination, top)), describe(t, source); !slices.Equal(got, want) {
			t.Errorf("repo%s became %q, want %q", suffix, got, want)
		}
	}
}

func TestNothingIsWrittenOutside(t *testing.T) {
	outside := t.TempDir()
	victim := filepath.Join(outside, "file")
	must(t, os.WriteFile(victim, []byte("mine"), 0o600))
	before := describe(t, outside)
	link := func(target string) tar.Header {
		return tar.Header{Typeflag: tar.TypeSymlink, Name: "link", Linkname: target}
	}
	for name, c := range map[string]struct {
		entries []tar.Header
		refused bool
	}{
		"climbing name":    {[]tar.Header{{Name: "../" + filepath.Base(outside) + "/file"}}, true},
		"absolute name":    {[]tar.Header{{Name: victim}}, true},
		"through a link":   {[]tar.Header{link(outside), {Name: "link/file"}}, true},
		"hard link":        {[]tar.Header{{Typeflag: tar.TypeLink, Name: "link", Linkname: "../" + filepath.Base(outside) + "/file"}}, true},
		"endless name":     {[]tar.Header{{Name: strings.Repeat("d/", 3000) + "file"}}, true},
		"file over a link": {[]tar.Header{link(victim), {Name: "link", Mode: 0o777}}, false},
	} {
		if err := archive.Unpack(pack(t, c.entries...), t.TempDir()); (err != nil) != c.refused {
			t.Errorf("%s: got the error %v, want refused = %t", name, err, c.refused)
		}
		if after := describe(t, outside); !slices.Equal(after, before) {
			t.Fatalf("%s: the outside became %q", name, after)
		}
	}
}

func TestSparseFileIsRefused(t *testing.T) {
	err := archive.Unpack(pack(t, tar.Header{Typeflag: tar.TypeGNUSparse, Name: "holes", Format: tar.FormatGNU}), t.TempDir())
	if err == nil || !strings.Contains(err.Error(), "is sparse") {
		t.Errorf("got %v", err)
	}
}

func TestPrivilegeDoesNotCross(t *testing.T) {
	destination := t.TempDir()
	must(t, os.Chmod(destination, 0o700))
	must(t, archive.Unpack(pack(t,
		tar.Header{Typeflag: tar.TypeDir, Name: "./", Mode: 0o777},
		tar.Header{Name: "setuid", Mode: 0o6755},
		tar.Header{Typeflag: tar.TypeChar, Name: "null", Devmajor: 1, Devminor: 3},
	), destination))
	if got := describe(t, destination); len(got) != 1 || !strings.HasPrefix(got[0], "setuid -rwxr-xr-x") {
		t.Errorf("got %q, want only a plain executable", got)
	}
	if info, err := os.Stat(destination); err != nil || info.Mode().Perm() != 0o700 {
		t.Errorf("the destination's mode changed: %v, %v", info, err)
	}
}

func pack(t *testing.T, entries ...tar.Header) *bytes.Buffer {
	t.Helper()
	var packed bytes.Buffer
	w := tar.NewWriter(&packed)
	for _, header := range entries {
		must(t, w.WriteHeader(&header))
	}
	must(t, w.Close())
	return &packed
}

func describe(t *testing.T, dir string) (lines []string) {
	t.Helper()
	must(t, fs.WalkDir(os.DirFS(dir), ".", func(name string, entry fs.DirEntry, err error) error {
		if err != nil || name == "." {
			return err
		}
		info, err := entry.Info()
		must(t, err)
		detail, _ := os.Readlink(filepath.Join(dir, name))
		if info.Mode().IsRegular() {
			content, _ := os.ReadFile(filepath.Join(dir, name))
			detail = fmt.Sprintf("%d %q", info.ModTime().UnixNano(), content)
		}
		lines = append(lines, fmt.Sprint(name, " ", info.Mode(), " ", detail))
		return nil
	}))
	return lines
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func FuzzUnpack(f *testing.F) {
	f.Add("link", "../outside", "link/file", byte(tar.TypeReg))
	f.Add("a", ".", "a/../../outside/file", byte(tar.TypeDir))
	f.Fuzz(func(t *testing.T, link, target, name string, kind byte) {
		var packed bytes.Buffer
		w := tar.NewWriter(&packed)
		if w.WriteHeader(&tar.Header{Typeflag: tar.TypeSymlink, Name: link, Linkname: target}) != nil ||
			w.WriteHeader(&tar.Header{Typeflag: kind, Name: name, Linkname: link, Mode: 0o777}) != nil || w.Close() != nil {
			return
		}
		top := t.TempDir()
		inside, outside := filepath.Join(top, "inside"), filepath.Join(top, "outside")
		must(t, errors.Join(os.Mkdir(inside, 0o700), os.Mkdir(outside, 0o700), os.WriteFile(filepath.Join(outside, "file"), []byte("mine"), 0o600)))
		before := describe(t, outside)
		_ = archive.Unpack(&packed, inside)
		if entries, _ := os.ReadDir(top); len(entries) != 2 || !slices.Equal(describe(t, outside), before) {
			t.Errorf("the outside became %v, %q", entries, describe(t, outside))
		}
	})
}

func TestOnlyAWholeArchiveSucceeds(t *testing.T) {
	whole := pack(t, tar.Header{Name: "first"}, tar.Header{Name: "second"}).String()
	for input, want := range map[string]string{
		"":                         "is empty",
		"some text\n":              "not a tar archive",
		strings.Repeat("PK", 1000): "not a tar archive",
		whole[:512]:                "cut short",
		whole[:600]:                "cut short",
		whole[:1024]:               "cut short",
	} {
		if err := archive.Unpack(strings.NewReader(input), t.TempDir()); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%d bytes: got %v, want %q", len(input), err, want)
		}
	}
	must(t, archive.Unpack(pack(t), t.TempDir()))
}

func TestKernelFilesystemsArePackedEmpty(t *testing.T) {
	var packed bytes.Buffer
	must(t, archive.Pack(&packed, "/proc"))
	destination := t.TempDir()
	must(t, archive.Unpack(&packed, destination))
	if got := describe(t, destination); len(got) != 1 {
		t.Errorf("got %q, want an empty directory", got)
	}
}
