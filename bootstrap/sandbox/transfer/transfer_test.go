//go:build linux

package transfer

import (
	"archive/tar"
	"context"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/guest/wire"
)

// liar is a sandbox whose init has been taken over, which no real one can be
// made to play. It sends its entries whatever is asked.
type liar struct {
	Sandbox
	kind    wire.FileKind
	entries []tar.Header
}

func (l liar) Stat(context.Context, string) (wire.FileKind, error) { return l.kind, nil }

func (l liar) CopyOut(_ context.Context, _ string, w io.Writer) error {
	out := tar.NewWriter(w)
	for _, entry := range l.entries {
		if err := out.WriteHeader(&entry); err != nil {
			return err
		}
	}
	return out.Close()
}

func TestOutWritesOnlyWhatWasAskedFor(t *testing.T) {
	file := func(name string) tar.Header { return tar.Header{Typeflag: tar.TypeReg, Name: name, Mode: 0o644} }
	link := func(name, to string) tar.Header {
		return tar.Header{Typeflag: tar.TypeSymlink, Name: name, Linkname: to}
	}
	for name, entries := range map[string][]tar.Header{
		"another name":     {file(".profile")},
		"a second entry":   {file("out"), file(".profile")},
		"a parent":         {file("../.profile")},
		"through a link":   {link("up", ".."), file("up/.profile")},
		"the top, as link": {link(".", ".."), link("out", "."), file("out/.profile")},
	} {
		for _, kind := range []wire.FileKind{wire.File, wire.Directory} {
			t.Run(name+"/"+string(kind), func(t *testing.T) {
				home := t.TempDir()
				_ = Out(t.Context(), liar{kind: kind, entries: entries}, "/src/out", home) // it may refuse, or write inside
				err := fs.WalkDir(os.DirFS(home), ".", func(path string, entry fs.DirEntry, err error) error {
					if path != "." && path != "out" && !strings.HasPrefix(path, "out/") || path == "out" && entry.Type() == fs.ModeSymlink {
						t.Errorf("the copy made %s", filepath.Join(home, path))
					}
					return err
				})
				if err != nil {
					t.Fatal(err)
				}
			})
		}
	}
}

func TestPipeLeavesAStuckReaderOnceTheWriterHasFailed(t *testing.T) {
	failure := errors.New("timed out")
	err := pipeWithin(time.Millisecond, func(io.Writer) error { return failure }, func(io.Reader) error {
		<-t.Context().Done()
		return nil
	})
	if !errors.Is(err, failure) {
		t.Errorf("got %v, want the writer's failure", err)
	}
}
