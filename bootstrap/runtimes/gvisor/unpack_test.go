//go:build linux

package gvisor

import (
	"archive/tar"
	"bytes"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/zstd"
)

// program returns the start of a program for this machine.
func program(t *testing.T) string {
	t.Helper()
	self, err := os.Open("/proc/self/exe")
	if err != nil {
		t.Fatal(err)
	}
	defer self.Close()
	start, err := io.ReadAll(io.LimitReader(self, 64))
	if err != nil {
		t.Fatal(err)
	}
	return string(start)
}

type file struct {
	name, content, link string
}

func archive(t *testing.T, files ...file) string {
	t.Helper()
	var out bytes.Buffer
	w := tar.NewWriter(&out)
	for _, f := range files {
		header := &tar.Header{Name: f.name, Size: int64(len(f.content)), Mode: 0o4700, Linkname: f.link}
		if f.link != "" {
			header.Typeflag = tar.TypeSymlink
		}
		if err := w.WriteHeader(header); err != nil {
			t.Fatal(err)
		}
		_, _ = io.WriteString(w, f.content)
	}
	if err := w.Close(); err != nil {
		t.Fatal(err)
	}
	return out.String()
}

func compress(text string, open func(io.Writer) io.WriteCloser) string {
	var out bytes.Buffer
	w := open(&out)
	_, _ = io.WriteString(w, text)
	_ = w.Close()
	return out.String()
}

func unpackText(t *testing.T, download string) (string, error) {
	t.Helper()
	path := t.TempDir()
	dir, err := os.OpenRoot(path)
	if err != nil {
		t.Fatal(err)
	}
	defer dir.Close()
	if err := unpack(strings.NewReader(download), dir, runsc); err != nil {
		return path, err
	}
	return path, checkProgram(dir, runsc)
}

func TestUnpackKeepsSidecarsRunnable(t *testing.T) {
	release := archive(t, file{name: "./runsc", content: program(t)}, file{name: "gvisor-bin/any-name", content: "x"})
	for name, download := range map[string]string{
		"plain": release,
		"gzip":  compress(release, func(w io.Writer) io.WriteCloser { return gzip.NewWriter(w) }),
		"zstd":  compress(release, func(w io.Writer) io.WriteCloser { z, _ := zstd.NewWriter(w); return z }),
	} {
		dir, err := unpackText(t, download)
		if err != nil {
			t.Fatalf("%s: %v", name, err)
		}
		if info, err := os.Stat(filepath.Join(dir, "gvisor-bin/any-name")); err != nil || info.Mode() != 0o755 {
			t.Errorf("%s: sidecar is %v, %v", name, info, err)
		}
	}
}

func TestUnpackTakesLooseProgram(t *testing.T) {
	if _, err := unpackText(t, program(t)); err != nil {
		t.Fatal(err)
	}
}

func TestUnpackRefuses(t *testing.T) {
	outside := t.TempDir()
	foreign := program(t)[:18] + "\xf3\x00"
	for _, c := range []struct{ download, want string }{
		{"<html>Sign in</html>", "neither a Linux program nor a tar archive"},
		{"", "has no runsc"},
		{foreign, "is not built for"},
		{archive(t, file{name: "bin/runsc", content: program(t)}), "has no runsc at its top level"},
		{archive(t, file{name: "runsc", content: "#!/bin/sh"}), "not a Linux program"},
		{archive(t, file{name: "runsc", content: program(t)})[:520], "unexpected EOF"},
		{archive(t, file{name: "../escape", content: "x"}), "escapes"},
		{archive(t, file{name: "link", link: outside}, file{name: "link/escape", content: "x"}), "link/escape"},
		{archive(t, file{name: "runsc", link: "/proc/self/exe"}), "escapes"},
	} {
		if _, err := unpackText(t, c.download); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("got %v, want %q", err, c.want)
		}
	}
	if escaped, _ := os.ReadDir(outside); len(escaped) > 0 {
		t.Errorf("written outside the bundle: %v", escaped)
	}
}
