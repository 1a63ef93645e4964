//go:build linux

package guest_test

import (
	"errors"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/guest/wire"
)

func TestFiles(t *testing.T) {
	b, ctx := newBox(t), t.Context()
	files, content := b.Files(""), strings.Repeat("0123456789", 100_000)
	const name = "a/b/caf\xe9"
	written := get(files.Write(ctx, "~/"+name, strings.NewReader(content), nil))(t)
	equal(t, "written", []any{string(written.Path), written.Size, written.Kind}, []any{filepath.Join(b.dir, name), int64(len(content)), wire.File})
	equal(t, "Client.Stat", get(b.Stat(ctx, name))(t), wire.File)

	entry, reader, err := files.Read(ctx, name, 5)
	must(t, err)
	equal(t, "read", []any{entry.Size, string(get(io.ReadAll(reader))(t)) == content[5:]}, []any{written.Size, true})
	must(t, reader.Close())

	get(files.MakeDir(ctx, "a/c/d"))(t)
	get(files.Move(ctx, name, "a/e/f"))(t)
	must(t, os.Symlink("e", filepath.Join(b.dir, "a/link")))
	link := get(files.Stat(ctx, "a/link"))(t)
	equal(t, "link", []any{link.Kind, link.Target, string(link.Resolved)}, []any{wire.Directory, wire.Text("e"), b.dir + "/a/e"})
	for depth, want := range map[int]string{0: "b c e link", 2: "b c c/d e e/f link"} {
		var names []string
		for _, entry := range get(files.List(ctx, "a", depth))(t) {
			names = append(names, strings.TrimPrefix(string(entry.Path), b.dir+"/a/"))
		}
		equal(t, "list", strings.Join(names, " "), want)
	}

	_, err = files.MakeDir(ctx, "a")
	refused(t, "mkdir twice", err, wire.Exists)
	_, err = files.MakeDir(ctx, "a/e/f")
	refused(t, "mkdir over a file", err, wire.WrongKind)
	_, err = files.Write(ctx, "a", strings.NewReader(content), nil)
	refused(t, "write to a directory", err, wire.WrongKind)
	_, _, err = files.Read(ctx, "/dev/zero", 0)
	refused(t, "read a device", err, wire.WrongKind)
	_, err = files.List(ctx, "a/e/f", 1)
	refused(t, "list a file", err, wire.WrongKind)
	_, err = files.Move(ctx, "missing", "new/name")
	refused(t, "move nothing", err, wire.NoSuchFile)
	_, err = files.Write(ctx, "/proc/sys/kernel/ostype", strings.NewReader(""), nil)
	refused(t, "write without the right", err, wire.Denied)

	must(t, errors.Join(files.Remove(ctx, "a"), files.Remove(ctx, "a")))
	equal(t, "left", len(get(files.List(ctx, ".", 9))(t)), 0)
}

func TestWriteThatIsCutShortLeavesNoFile(t *testing.T) {
	b, ctx := newBox(t), t.Context()
	watcher := get(b.Files("").Watch(ctx, ".", false))(t)
	broken := wire.ErrGone // as when it reads from another sandbox
	if _, err := b.Files("").Write(ctx, "half", io.MultiReader(strings.NewReader("x"), iotest.ErrReader(broken)), nil); !errors.Is(err, broken) {
		t.Errorf("got %v, want the reader's error", err)
	}
	for get(watcher.Next())(t) != (wire.FileEvent{Name: "half", Change: wire.Removed}) {
	}
}

func TestWritingANewFileGivesThreeEvents(t *testing.T) {
	b, ctx := newBox(t), t.Context()
	watcher := get(b.Files("").Watch(ctx, ".", false))(t)
	get(b.Files("").Write(ctx, "new", strings.NewReader("x"), nil))(t)
	for _, want := range []string{"create", "chmod", "write"} {
		equal(t, "the event", string(get(watcher.Next())(t).Change), want)
	}
}

func TestWatch(t *testing.T) {
	b := newBox(t)
	b.print("mkdir -p top/old")
	watcher := get(b.Files("").Watch(t.Context(), "top", true))(t)
	for _, step := range [][2]string{
		{"echo >top/old/f", "create old/f, write old/f"},
		{"mkdir -p new/first && mv new top", "create new, create new/first"}, // the second shows that new has been scanned
		{"mkdir -p other/sub && mv other top/new", "create new/other, create new/other/sub"},
		{"mv top/old top/moved", "rename old, create moved, create moved/f"},
		{"chmod 600 top/moved/f", "chmod moved/f"},
		{"rm top/moved/f", "remove moved/f"},
	} {
		b.print(step[0])
		var got []string
		for range strings.Count(step[1], ",") + 1 {
			event := get(watcher.Next())(t)
			got = append(got, string(event.Change)+" "+string(event.Name))
		}
		equal(t, step[0], strings.Join(got, ", "), step[1])
	}
	b.print("mv top away")
	if event, err := watcher.Next(); !errors.Is(err, io.EOF) {
		t.Errorf("after the directory went: %v, %v", event, err)
	}
	_, err := b.Files("").Watch(t.Context(), "top", false)
	refused(t, "watch nothing", err, wire.NoSuchFile)
}
