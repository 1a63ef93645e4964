package tree_test

import (
	"archive/tar"
	"cmp"
	"slices"
	"strings"
	"testing"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/image/tree"
)

// apply reads layers split by "|", with entries "dir/", "file", "symlink->target" and "hardlink=target".
func apply(script string) ([]*tree.Node, error) {
	t := tree.New(1000)
	for word := range strings.FieldsSeq(script) {
		h := tar.Header{Typeflag: tar.TypeReg, Name: word}
		if name, target, ok := strings.Cut(word, "->"); ok {
			h = tar.Header{Typeflag: tar.TypeSymlink, Name: name, Linkname: target}
		} else if name, target, ok := strings.Cut(word, "="); ok {
			h = tar.Header{Typeflag: tar.TypeLink, Name: name, Linkname: target}
		} else if strings.HasSuffix(word, "/") {
			h.Typeflag = tar.TypeDir
		}
		if word == "|" {
			t.NextLayer()
		} else if _, err := t.Add(&h); err != nil {
			return nil, err
		}
	}
	return t.Flatten(), nil
}

// list writes a tree in apply's notation, leaving out directories that hold something.
func list(nodes []*tree.Node) string {
	var words []string
	for _, dir := range nodes {
		for _, e := range dir.Entries {
			switch path := strings.TrimLeft(dir.Path()+"/"+e.Name, "/"); {
			case path != e.Node.Path()[1:]:
				words = append(words, path+"="+e.Node.Path()[1:])
			case e.Node.Type == tree.Symlink:
				words = append(words, path+"->"+e.Node.Target)
			case e.Node.Type != tree.Dir:
				words = append(words, path)
			case len(e.Node.Entries) == 0:
				words = append(words, path+"/")
			}
		}
	}
	slices.Sort(words)
	return strings.Join(words, " ")
}

var corners = []struct{ name, layers, want string }{
	{"a whiteout deletes a tree", "d/e/f g | .wh.d", "g"},
	{"a whiteout spares its own layer", "| f .wh.f", "f"},
	{"a late whiteout hides only what is older", "d/old d/e/old | d/e/new .wh.d", "d/e/new"},
	{"a directory made again starts empty", "d/old | .wh.d d/", "d/"},
	{"opaque first", "d/old | d/.wh..wh..opq d/new", "d/new"},
	{"opaque last", "d/old d/e/old | d/e/ d/new d/.wh..wh..opq", "d/e/ d/new"},
	{"an opaque root", "old | .wh..wh..opq new", "new"},
	{"a whiteout of nothing", "f | .wh.x y/.wh.z f/.wh.z", "f"},
	{"a whiteout deletes a link, not its target", "d/f l->d | .wh.l", "d/f"},
	{"a whiteout follows an older link", "d/f l->d | l/.wh.f", "d/ l->d"},
	{"a whiteout does not follow its own layer's link", "d/f l/f | l->d l/.wh.f", "d/f l->d"},
	{"directories merge", "d/a | d/ d/b", "d/a d/b"},
	{"a file replaces a tree", "d/a | d | d/", "d/"},
	{"a directory replaces a link", "d/a l->d | l/ l/b", "d/a l/b"},
	{"a file replaces a link, not its target", "f l->f | l", "f l"},
	{"an implied directory replaces an older file", "f | f/g", "f/g"},
	{"a parent may be a link", "usr/bin/ bin->usr/bin | bin/sh", "bin->usr/bin usr/bin/sh"},
	{"a link cannot lead out of the root", "l->../../../etc m->/etc l/a m/b", "etc/a etc/b l->../../../etc m->/etc"},
	{"a hard link into a lower layer", "a | b=a", "a b=a"},
	{"a hard link outlives its target", "a b=a | .wh.a", "b"},
	{"overwriting one name leaves the other", "a b=a | a", "a b"},
	{"a hard link to a symbolic link", "a->x b=a", "a->x b=a"},
	{"a hard link to itself", "a | a=a", "a"},
	{"spellings of a path", "/a ./b c//d e/../f", "a b c/d f"},
	{"the bookkeeping of aufs", ".wh..wh.plnk/ .wh..wh.plnk/1 .wh..wh.aufs a", "a"},

	{"climbing", "../x", "climbs out"},
	{"climbing from the root", "/../x", "climbs out"},
	{"a climbing hard link", "a=../../etc/passwd", "climbs out"},
	{"a hard link to nothing", "a | .wh.a | b=a", "does not exist"},
	{"a hard link to a directory", "d/ d/up=d", "is a directory"},
	{"a whiteout of the parent", "d/.wh...", "names no file"},
	{"a loop", "a->b b->a a/x", "too many levels"},
	{"a file beneath a file", "f f/g", "not a directory"},
	{"a file as the root", ".", "must be a directory"},
	{"a long name", strings.Repeat("n", 256), "longer than 255"},
	{"links that waste time", "l->" + strings.Repeat("./", 2000) + strings.Repeat(" l/f", 600), "steps through paths"},
	{"implied directories count", strings.Repeat("d/", 1500) + "f", "over the limit of 1000 entries"},
}

func TestCorners(t *testing.T) {
	for _, c := range corners {
		nodes, err := apply(c.layers)
		if got := list(nodes); got != c.want && (err == nil || !strings.Contains(err.Error(), c.want) || !strings.Contains(c.want, " ")) {
			t.Errorf("%s: got %q (%v), want %q", c.name, got, err, c.want)
		}
	}
}

// FuzzLayers checks what the filesystem writers rely on.
func FuzzLayers(f *testing.F) {
	for _, c := range corners {
		f.Add(c.layers)
	}
	f.Fuzz(func(t *testing.T, script string) {
		nodes, _ := apply(script)
		for i, n := range nodes {
			if n.Index != i || !slices.IsSortedFunc(n.Entries, func(a, b tree.Entry) int { return cmp.Compare(a.Name, b.Name) }) {
				t.Fatalf("%s is out of order", n.Path())
			}
			for _, e := range n.Entries {
				if e.Name == "" || e.Name == "." || e.Name == ".." || len(e.Name) > 255 || strings.ContainsAny(e.Name, "/\x00") {
					t.Fatalf("%s holds the name %q", n.Path(), e.Name)
				}
				if e.Node.Type == tree.Dir && (e.Node.Parent != n || e.Node.Name != e.Name) {
					t.Fatalf("the directory %s has two names", e.Node.Path())
				}
			}
		}
	})
}
