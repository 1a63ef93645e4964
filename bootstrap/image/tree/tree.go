// Package tree applies the entries of OCI layers to a filesystem tree held in memory.
//
// It keeps names and attributes only, and never touches the machine's own filesystem, so
// no path or link in a layer can lead anywhere but into the tree. The rules are those of
// https://github.com/opencontainers/image-spec/blob/main/layer.md.
package tree

import (
	"archive/tar"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"
)

const (
	whiteoutPrefix = ".wh."
	opaqueMarker   = ".wh..wh..opq"

	// maxText bounds the names, link targets and extended attributes held in memory.
	maxText = 256 << 20
	// stepsPerEntry bounds the time that walking paths takes, which long chains of links
	// could otherwise make hours. It is an average over the entries that are allowed.
	stepsPerEntry = 64
)

// ErrLimit is wrapped by every refusal of input that is well formed but too large.
var ErrLimit = errors.New("over the limit")

// Tree is a root filesystem in the making.
type Tree struct {
	root       *Node
	layer      int
	entries    int
	maxEntries int
	text       int
	stepsLeft  int
}

// child remembers the last layer that wrote a name, or anything beneath it: a whiteout
// hides only what older layers made, wherever in its own layer it stands.
type child struct {
	*Node
	layer int
}

// New returns an empty root directory that accepts maxEntries entries over all layers,
// counting whiteouts and implied directories.
func New(maxEntries int) *Tree {
	return &Tree{root: newDir(0o755), layer: 1, maxEntries: maxEntries, stepsLeft: max(min(maxEntries, math.MaxInt/stepsPerEntry), 1<<14) * stepsPerEntry}
}

func newDir(perm uint16) *Node {
	return &Node{Attributes: Attributes{Type: Dir, Perm: perm}}
}

// NextLayer makes everything added so far subject to whiteouts.
func (t *Tree) NextLayer() { t.layer++ }

// Add applies one entry. For a regular file it returns the node whose data the caller
// must store; otherwise nil.
func (t *Tree) Add(h *tar.Header) (*Node, error) {
	if err := t.spend(len(h.Name) - strings.LastIndexByte(strings.TrimSuffix(h.Name, "/"), '/')); err != nil {
		return nil, err
	}
	if h.Typeflag == tar.TypeXGlobalHeader {
		return nil, nil
	}
	parts, err := split(h.Name)
	if err != nil {
		return nil, err
	}
	if len(parts) == 0 {
		if h.Typeflag != tar.TypeDir {
			return nil, errors.New("the root must be a directory")
		}
		t.root.Attributes, err = attributes(h)
		return nil, err
	}
	parents, name := parts[:len(parts)-1], parts[len(parts)-1]
	switch {
	case slices.ContainsFunc(parents, isWhiteout):
		return nil, nil // the bookkeeping of aufs, such as .wh..wh.plnk/
	case isWhiteout(name):
		return nil, t.whiteout(parents, name)
	}

	node, err := t.nodeFor(h)
	if err != nil {
		return nil, err
	}
	dir, err := t.makeParents(parents)
	if err != nil {
		return nil, err
	}
	if old := dir.children[name]; old.Node != nil && old.Type == Dir && node.Type == Dir {
		old.Attributes = node.Attributes
		node = old.Node
	}
	t.link(dir, name, node)
	if node.Type != Regular || h.Typeflag == tar.TypeLink {
		return nil, nil
	}
	return node, nil
}

// nodeFor returns a new node, or for a hard link the existing one with its attributes as they are.
func (t *Tree) nodeFor(h *tar.Header) (*Node, error) {
	if h.Typeflag == tar.TypeLink {
		node, err := t.lstat(h.Linkname)
		switch {
		case err != nil:
			return nil, fmt.Errorf("hard link to %q: %w", h.Linkname, err)
		case node == nil:
			return nil, fmt.Errorf("hard link to %q, which does not exist", h.Linkname)
		case node.Type == Dir:
			return nil, fmt.Errorf("hard link to %q, which is a directory", h.Linkname)
		}
		return node, nil
	}
	a, err := attributes(h)
	t.text += len(a.Target)
	for _, x := range a.Xattrs {
		t.text += len(x.Name) + len(x.Value) + 32
	}
	return &Node{Attributes: a}, err
}

func (t *Tree) spend(text int) error {
	t.entries++
	t.text += text
	if t.entries > t.maxEntries {
		return fmt.Errorf("%w of %d entries", ErrLimit, t.maxEntries)
	}
	if t.text > maxText {
		return fmt.Errorf("%w of %d MiB for names, link targets and extended attributes", ErrLimit, maxText>>20)
	}
	return nil
}

func (t *Tree) link(dir *Node, name string, node *Node) {
	if dir.children == nil {
		dir.children = map[string]child{}
	}
	dir.children[strings.Clone(name)] = child{node, t.layer}
}

// makeParents returns the directory at parts, creating what the layer only implies.
func (t *Tree) makeParents(parts []string) (*Node, error) {
	parts, err := t.resolve(parts, t.layer)
	if err != nil {
		return nil, err
	}
	dir := t.root
	for _, name := range parts {
		next := dir.children[name]
		switch {
		case next.layer == t.layer && next.Type != Dir:
			return nil, fmt.Errorf("its parent %q is not a directory", name)
		case next.Node == nil || next.Type != Dir:
			if err := t.spend(len(name)); err != nil {
				return nil, err
			}
			next.Node = newDir(0o755)
		}
		if next.layer != t.layer {
			t.link(dir, name, next.Node)
		}
		dir = next.Node
	}
	return dir, nil
}

func isWhiteout(name string) bool { return strings.HasPrefix(name, whiteoutPrefix) }

func (t *Tree) whiteout(parents []string, marker string) error {
	name := strings.TrimPrefix(marker, whiteoutPrefix)
	if name == "" || name == "." || name == ".." {
		return errors.New("the whiteout names no file")
	}
	// A link made by this layer is not followed: the whiteout speaks of the directory that
	// the link replaced, not of the link's target.
	parents, err := t.resolve(parents, t.layer-1)
	if err != nil {
		return err
	}
	switch dir := t.find(parents); {
	case dir == nil:
	case marker == opaqueMarker:
		t.prune(dir)
	default:
		t.hide(dir, name)
	}
	return nil
}

func (t *Tree) hide(dir *Node, name string) {
	if c := dir.children[name]; c.layer == t.layer {
		t.prune(c.Node)
	} else {
		delete(dir.children, name)
	}
}

func (t *Tree) prune(dir *Node) {
	if dir.prunedBy == t.layer {
		return
	}
	dir.prunedBy = t.layer
	for name := range dir.children {
		t.hide(dir, name)
	}
}

// Remove deletes a name in the root directory, with all beneath it.
func (t *Tree) Remove(name string) { delete(t.root.children, name) }

// Flatten ends the tree's life. It returns every node once, the root first, in an order
// that depends on names alone, and with the children of a directory next to each other.
func (t *Tree) Flatten() []*Node {
	t.root.Parent, t.root.Links = t.root, 1
	nodes := []*Node{t.root}
	for i := 0; i < len(nodes); i++ {
		dir := nodes[i]
		if dir.Type != Dir {
			continue
		}
		dir.Links++ // its own "."
		dir.Entries = make([]Entry, 0, len(dir.children))
		for name, c := range dir.children {
			dir.Entries = append(dir.Entries, Entry{name, c.Node})
		}
		dir.children = nil
		slices.SortFunc(dir.Entries, func(a, b Entry) int { return strings.Compare(a.Name, b.Name) })
		for _, e := range dir.Entries {
			if e.Node.Links++; e.Node.Links == 1 {
				e.Node.Index, e.Node.Name, e.Node.Parent = len(nodes), e.Name, dir
				nodes = append(nodes, e.Node)
			}
			if e.Node.Type == Dir {
				dir.Links++ // the child's ".."
			}
		}
	}
	return nodes
}
