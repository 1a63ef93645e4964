package tree

import (
	"archive/tar"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"
)

// BlockSize is the unit in which file data is placed, in every filesystem made from a tree.
const BlockSize = 4096

// Blocks returns how many blocks hold size bytes.
func Blocks(size int64) uint32 { return uint32((size + BlockSize - 1) / BlockSize) }

// Type is the file type part of a Linux mode.
type Type uint16

// The types that a layer can hold.
const (
	FIFO    Type = 0o010000
	Char    Type = 0o020000
	Dir     Type = 0o040000
	Block   Type = 0o060000
	Regular Type = 0o100000
	Symlink Type = 0o120000
)

var types = map[byte]Type{
	tar.TypeReg: Regular, tar.TypeCont: Regular, tar.TypeGNUSparse: Regular, tar.TypeDir: Dir,
	tar.TypeSymlink: Symlink, tar.TypeChar: Char, tar.TypeBlock: Block, tar.TypeFifo: FIFO,
}

// Dirent returns the code that ext4 and EROFS directory entries both use for t.
func (t Type) Dirent() uint8 {
	return [...]uint8{Regular >> 12: 1, Dir >> 12: 2, Char >> 12: 3, Block >> 12: 4, FIFO >> 12: 5, Symlink >> 12: 7}[t>>12]
}

// Xattr is an extended attribute, with its value as getxattr(2) returns it.
type Xattr struct{ Name, Value string }

// Attributes is all that a later layer replaces when it names an existing directory.
type Attributes struct {
	Type         Type
	Perm         uint16
	UID, GID     uint32
	Major, Minor uint32
	Nanos        uint32
	Seconds      int64
	Size         int64   // of a regular file
	Target       string  // of a symbolic link
	Xattrs       []Xattr // sorted by name
}

// Mode returns the Linux mode: type and permissions.
func (a *Attributes) Mode() uint16 { return uint16(a.Type) | a.Perm }

// Device returns the device number as the kernel's new_encode_dev does.
func (a *Attributes) Device() uint32 { return a.Minor&0xff | a.Major<<8 | a.Minor&^0xff<<12 }

// Node is one inode. Hard links are several entries for one Node.
type Node struct {
	Attributes
	// Start is the first of the consecutive blocks that hold a regular file's data.
	// Whoever stores the data sets it.
	Start uint32

	// These are set by [Tree.Flatten].
	Links   uint32
	Index   int     // position in Flatten's result
	Name    string  // the first of its names
	Parent  *Node   // the directory that holds Name; the root is its own
	Entries []Entry // sorted by name, without "." and ".."

	children map[string]child
	prunedBy int // the last layer that hid everything older beneath this directory
}

// Entry is a name in a directory.
type Entry struct {
	Name string
	Node *Node
}

// Path returns one of the absolute paths of a flattened node, for messages.
func (n *Node) Path() string {
	if n.Parent == n {
		return "/"
	}
	return strings.TrimSuffix(n.Parent.Path(), "/") + "/" + n.Name
}

func attributes(h *tar.Header) (Attributes, error) {
	kind, ok := types[h.Typeflag]
	if !ok {
		return Attributes{}, fmt.Errorf("unsupported tar entry type %q", h.Typeflag)
	}
	if uint64(h.Uid) >= math.MaxUint32 || uint64(h.Gid) >= math.MaxUint32 {
		return Attributes{}, fmt.Errorf("owner %d:%d is out of range", h.Uid, h.Gid)
	}
	a := Attributes{
		Type: kind, Perm: uint16(h.Mode & 0o7777), UID: uint32(h.Uid), GID: uint32(h.Gid),
		Xattrs: xattrs(h, kind),
	}
	if !h.ModTime.IsZero() {
		a.Seconds, a.Nanos = h.ModTime.Unix(), uint32(h.ModTime.Nanosecond())
	}
	switch kind {
	case Regular:
		a.Size = h.Size
	case Symlink:
		if h.Linkname == "" || len(h.Linkname) > MaxPath || strings.ContainsRune(h.Linkname, 0) {
			return a, errors.New("the link's target is empty or longer than 4095 bytes")
		}
		a.Perm, a.Target = 0o777, strings.Clone(h.Linkname)
	case Char, Block:
		if uint64(h.Devmajor) >= 1<<12 || uint64(h.Devminor) >= 1<<20 {
			return a, fmt.Errorf("device number %d:%d is out of range", h.Devmajor, h.Devminor)
		}
		a.Major, a.Minor = uint32(h.Devmajor), uint32(h.Devminor)
	}
	return a, nil
}

func xattrs(h *tar.Header, kind Type) []Xattr {
	var list []Xattr
	for key, value := range h.PAXRecords {
		if name, ok := strings.CutPrefix(key, "SCHILY.xattr."); ok && keepXattr(name, kind) {
			// Cloned, or each would keep the whole PAX header alive, outside the budget.
			list = append(list, Xattr{strings.Clone(name), strings.Clone(value)})
		}
	}
	slices.SortFunc(list, func(a, b Xattr) int { return strings.Compare(a.Name, b.Name) })
	return list
}

// keepXattr leaves out what Linux would not store on such a file (com.apple.*, say), and
// the SELinux label, which describes the machine that packed the layer.
func keepXattr(name string, kind Type) bool {
	switch space, rest, _ := strings.Cut(name, "."); space {
	case "user":
		return rest != "" && (kind == Regular || kind == Dir)
	case "trusted", "security":
		return rest != "" && name != "security.selinux"
	case "system":
		return rest == "posix_acl_access" && kind != Symlink || rest == "posix_acl_default" && kind == Dir
	}
	return false
}
