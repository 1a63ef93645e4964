package tree

import (
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"
)

// Linux's own bounds.
const (
	MaxPath     = 4095
	maxDepth    = MaxPath / 2
	maxName     = 255
	maxSymlinks = 40
)

var errLongName = errors.New("a name in the path is longer than 255 bytes")

// split returns the names in an entry's path. A leading "/" means the image's root.
func split(name string) ([]string, error) {
	if strings.ContainsRune(name, 0) {
		return nil, errors.New("the path holds a NUL byte")
	}
	clean := path.Clean(strings.TrimLeft(name, "/"))
	if clean == "." {
		return nil, nil
	}
	if len(clean) > MaxPath {
		return nil, errors.New("the path is longer than 4095 bytes")
	}
	parts := strings.Split(clean, "/")
	if parts[0] == ".." {
		return nil, errors.New("the path climbs out of the root")
	}
	if slices.ContainsFunc(parts, func(p string) bool { return len(p) > maxName }) {
		return nil, errLongName
	}
	return parts, nil
}

// resolve follows the symbolic links that layers up to newest made, as a process chrooted
// into the tree would. Names that do not exist are kept.
func (t *Tree) resolve(parts []string, newest int) ([]string, error) {
	done := make([]string, 0, len(parts))
	nodes := append(make([]*Node, 0, len(parts)+1), t.root) // nodes[i] is at done[:i], or nil
	for followed := 0; len(parts) > 0; {
		name := parts[0]
		parts = parts[1:]
		var next child
		if dir := nodes[len(done)]; dir != nil {
			next = dir.children[name]
		}
		switch t.stepsLeft--; {
		case t.stepsLeft < 0:
			return nil, fmt.Errorf("%w of %d steps through paths and links for each allowed entry", ErrLimit, stepsPerEntry)
		case len(done) > maxDepth:
			return nil, errors.New("with its links followed, the path is longer than 4095 bytes")
		case name == "" || name == ".":
		case name == "..":
			up := max(len(done)-1, 0)
			done, nodes = done[:up], nodes[:up+1]
		case len(name) > maxName:
			return nil, errLongName
		case next.Node != nil && next.Type == Symlink && next.layer <= newest:
			if followed++; followed > maxSymlinks {
				return nil, errors.New("too many levels of symbolic links")
			}
			if path.IsAbs(next.Target) {
				done, nodes = done[:0], nodes[:1]
			}
			parts = append(strings.Split(next.Target, "/"), parts...)
		default:
			done, nodes = append(done, name), append(nodes, next.Node)
		}
	}
	return done, nil
}

// find returns the node at parts without following links, or nil.
func (t *Tree) find(parts []string) *Node {
	node := t.root
	for _, name := range parts {
		if node = node.children[name].Node; node == nil {
			return nil
		}
	}
	return node
}

func (t *Tree) lstat(name string) (*Node, error) {
	parts, err := split(name)
	if err != nil || len(parts) == 0 {
		return t.root, err
	}
	parents, err := t.resolve(parts[:len(parts)-1], t.layer)
	if err != nil {
		return nil, err
	}
	return t.find(append(parents, parts[len(parts)-1])), nil
}

// Stat returns the node that name leads to, or nil.
func (t *Tree) Stat(name string) *Node {
	parts, err := split(name)
	if err == nil {
		parts, err = t.resolve(parts, t.layer)
	}
	if err != nil {
		return nil
	}
	return t.find(parts)
}

// IsDir reports whether name is a directory or, if follow is set, leads to one.
func (t *Tree) IsDir(name string, follow bool) bool {
	var node *Node
	if follow {
		node = t.Stat(name)
	} else if parts, err := split(name); err == nil {
		node = t.find(parts)
	}
	return node != nil && node.Type == Dir
}
