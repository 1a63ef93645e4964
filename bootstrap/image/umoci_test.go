//go:build linux

package image_test

import (
	"archive/tar"
	"flag"
	"fmt"
	"os"
	"path"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	"pgregory.net/rapid"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/image"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/image/tree"
	it "github.com/sandfleet/terraform-provider-sandfleet/test/imagetest"
	_ "github.com/sandfleet/terraform-provider-sandfleet/test/seeded"
)

// Each stack costs two mounts and two programs, so fewer are drawn than rapid's default.
func TestMain(m *testing.M) {
	_ = flag.Set("rapid.checks", "25")
	os.Exit(m.Run())
}

// TestAgreesWithUmoci unpacks generated stacks of layers with umoci, and compares the result
// with what the kernel reads from our two filesystems.
func TestAgreesWithUmoci(t *testing.T) {
	t.Parallel()
	it.RequireRoot(t)
	it.Tool(t, "umoci")
	it.Tool(t, "e2fsck")
	rapid.Check(t, func(rt *rapid.T) {
		dir := t.TempDir()
		defer os.RemoveAll(dir)
		layout := it.Layout(filepath.Join(dir, "layout"))
		layout.Index(rt, it.Tagged(layout.Image(rt, "amd64", it.Plain, drawLayers(rt)...), "latest"))

		it.Run(rt, "umoci", "raw", "unpack", "--image", string(layout)+":latest", dir+"/umoci")
		want, err := it.Survey(dir + "/umoci")
		it.Must(rt, err)

		opts := image.Options{Ext4: dir + "/out.ext4", EROFS: dir + "/out.erofs", SizeMiB: rapid.SampledFrom([]int64{0, 48}).Draw(rt, "size")}
		_, err = buildPath(t.Context(), string(layout), opts)
		it.Must(rt, err)
		it.Fsck(rt, opts.Ext4)
		compare(rt, want, it.SurveyImage(rt, opts.Ext4))
		compare(rt, want, it.SurveyImage(rt, opts.EROFS), cmpopts.IgnoreFields(it.Facts{}, "Xattrs"))
	})
}

func compare(t *rapid.T, want, got map[string]it.Facts, options ...cmp.Option) {
	for _, added := range []string{"proc", "sys", "dev", "tmp", "run", "etc", "lost+found", ".sandfleet", ".sandfleet/mnt", ".sandfleet/init", ".sandfleet/image.json"} {
		delete(got, "/"+added)
	}
	for name, facts := range got {
		if !strings.Contains(facts.Mode[:4], "d") {
			continue
		}
		// umoci gives an implied directory and its parent the present time, and the root has our additions.
		if time.Since(want[name].Modified).Abs() < time.Hour {
			facts.Modified = want[name].Modified
		}
		if name == "/" {
			facts.Links = want[name].Links
		}
		got[name] = facts
	}
	if diff := cmp.Diff(want, got, options...); diff != "" {
		t.Fatalf("-umoci +ours:\n%s", diff)
	}
}

// Few names, so that layers collide all the time.
var names = rapid.SampledFrom([]string{"a", "b", "c", "d", "!", "naïve 日本語", "\xff\xfe", strings.Repeat("long", 62)})

var xattrs = [][2]string{
	{"user.note", "short"},
	{"user.é", strings.Repeat("spills into a block ", 30)},
	{"trusted.binary", "\x00\x01\xff"},
	{"security.capability", "\x01\x00\x00\x02\x00\x20\x00\x00" + strings.Repeat("\x00", 12)},
}

// stack draws entries. It follows the layers with a tree only to know which entries
// are possible at all: a hard link needs a target, and a file a parent.
type stack struct {
	t       *rapid.T
	tree    *tree.Tree
	entries []it.Entry
	drawn   []string
}

func drawLayers(t *rapid.T) (layers [][]byte) {
	s := &stack{t: t, tree: tree.New(1 << 20), drawn: []string{"a"}}
	for range rapid.IntRange(2, 5).Draw(t, "layers") {
		for range 10 + rapid.IntRange(0, 30).Draw(t, "entries") {
			s.drawEntry()
		}
		layers = append(layers, it.Tar(t, s.entries...))
		s.entries = nil
		s.tree.NextLayer()
	}
	return layers
}

func (s *stack) add(e it.Entry) {
	if _, err := s.tree.Add(&e.Header); err == nil {
		s.entries, s.drawn = append(s.entries, e), append(s.drawn, e.Name)
	}
}

func (s *stack) drawEntry() {
	t, dir := s.t, "."
	for range rapid.IntRange(0, 3).Draw(t, "depth") {
		if dir = path.Join(dir, names.Draw(t, "dir")); !s.tree.IsDir(dir, true) {
			s.add(s.attributes(it.Dir(dir)))
		}
	}
	if !s.tree.IsDir(dir, true) {
		return
	}
	name, earlier := path.Join(dir, names.Draw(t, "name")), rapid.SampledFrom(s.drawn).Draw(t, "earlier")
	switch rapid.SampledFrom([]string{"file", "whiteout", "link", "symlink", "dir", "opaque", "special", "implied", "wide"}).Draw(t, "kind") {
	case "file":
		size := rapid.SampledFrom([]int{0, 1, 4095, 4096, 4097, 70_000}).Draw(t, "size")
		s.add(s.attributes(it.File(name, strings.Repeat(fmt.Sprint(len(s.drawn), " "), size)[:size])))
	case "implied":
		s.add(it.File(fmt.Sprintf("/%s/implied%d/deeper/file", dir, len(s.drawn)), "x"))
	case "wide":
		for i := range 18 {
			s.add(it.File(fmt.Sprintf("./%s/%0240d", dir, i), ""))
		}
	case "dir":
		s.add(s.attributes(it.Dir(name + "/")))
	case "symlink":
		target := rapid.SampledFrom([]string{"/" + earlier, "../../../../a", "b", strings.Repeat("x", 59), strings.Repeat("x", 60), strings.Repeat("y/", 2047)})
		s.add(s.attributes(it.Symlink(name, target.Draw(t, "target"))))
	case "link":
		// umoci deletes the name before it looks for the target, so the two must not overlap.
		s.add(it.Link(fmt.Sprint(name[:min(len(name), len(dir)+9)], len(s.drawn)), earlier))
	case "special":
		e := it.File(name, "")
		e.Typeflag = rapid.SampledFrom([]byte{tar.TypeChar, tar.TypeBlock, tar.TypeFifo}).Draw(t, "type")
		e.Devmajor, e.Devminor = rapid.Int64Range(1, 4095).Draw(t, "major"), rapid.Int64Range(0, 1<<20-1).Draw(t, "minor")
		s.add(s.attributes(e))
	case "whiteout":
		if s.tree.IsDir(path.Dir(earlier), false) {
			s.add(it.File(path.Join(path.Dir(earlier), ".wh."+path.Base(earlier)), ""))
		}
	case "opaque":
		if s.tree.IsDir(dir, false) {
			s.add(it.File(dir+"/.wh..wh..opq", ""))
		}
	}
}

func (s *stack) attributes(e it.Entry) it.Entry {
	t, ids := s.t, rapid.SampledFrom([]int{0, 1000, 65536, 4_000_000_000})
	e.Format = tar.FormatPAX
	e.Uid, e.Gid, e.Mode = ids.Draw(t, "uid"), ids.Draw(t, "gid"), rapid.Int64Range(0, 0o7777).Draw(t, "mode")
	e.ModTime = time.Unix(rapid.SampledFrom([]int64{1_700_000_000, -86400, 1 << 32}).Draw(t, "seconds"), rapid.Int64Range(0, 999_999_999).Draw(t, "nanos"))
	if e.Typeflag == tar.TypeDir {
		e.Mode &^= 0o2000 // what an implied directory would inherit from it is the unpacker's accident
	}
	for _, x := range xattrs {
		possible := e.Typeflag == tar.TypeReg || e.Typeflag == tar.TypeDir && x[0] != "security.capability" || x[0] == "trusted.binary"
		if possible && rapid.Bool().Draw(t, x[0]) {
			e = e.Xattr(x[0], x[1])
		}
	}
	return e
}
