// Package erofs writes the metadata that turns a file of already placed data into an
// EROFS filesystem, which gVisor maps and reads by itself.
//
//	superblock | file data | inodes, with small directories and links inline | large ones
//
// It keeps to what gVisor reads: no compression, and no extended attributes, because
// gVisor refuses an inode that has any. Field names in comments are those of Linux's
// fs/erofs/erofs_fs.h.
package erofs

import (
	"bufio"
	"encoding/binary"
	"io"
	"os"
	"slices"
	"strings"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/image/tree"
)

const (
	blockSize  = tree.BlockSize
	slotSize   = 32 // an inode's number is its offset among the inodes, in slots
	inodeSize  = 64
	direntSize = 12

	formatExtended = 1
	formatInline   = 2 << 1
)

var (
	le    = binary.LittleEndian
	zeros [blockSize]byte
)

// place says where a node is. Content that is not inline begins at block start.
type place struct {
	offset int64
	size   int64
	start  uint32
	inline bool
}

// Write completes f, which holds the data of nodes' regular files in blocks 1 up to
// dataEnd and nothing after.
func Write(f *os.File, nodes []*tree.Node, dataEnd uint32) error {
	places, blocks := layOut(nodes, dataEnd)
	if err := f.Truncate(int64(blocks) * blockSize); err != nil {
		return err
	}

	w := bufio.NewWriterSize(io.NewOffsetWriter(f, int64(dataEnd)*blockSize), 256<<10)
	var written int64
	var buf []byte
	for i, n := range nodes {
		p := places[i]
		buf = appendInode(append(buf[:0], zeros[:p.offset-written]...), n, p)
		if p.inline {
			buf = append(buf, content(n, places)...)
		} else if data := content(n, places); len(data) > 0 {
			if _, err := f.WriteAt(data, int64(p.start)*blockSize); err != nil {
				return err
			}
		}
		if _, err := w.Write(buf); err != nil {
			return err
		}
		written += int64(len(buf))
	}
	if err := w.Flush(); err != nil {
		return err
	}

	super := make([]byte, 128)
	le.PutUint32(super[0:], 0xe0f5e1e2)                         // magic
	super[12] = 12                                              // blkszbits
	le.PutUint16(super[14:], uint16(places[0].offset/slotSize)) // root_nid
	le.PutUint64(super[16:], uint64(len(nodes)))                // inos
	le.PutUint32(super[36:], blocks)
	le.PutUint32(super[40:], dataEnd) // meta_blkaddr
	_, err := f.WriteAt(super, 1024)
	return err
}

// layOut places every node, and returns the size of the filesystem in blocks.
func layOut(nodes []*tree.Node, dataEnd uint32) ([]place, uint32) {
	places := make([]place, len(nodes))
	offset := int64(inodeSize) // programs skip a directory entry whose inode number is 0
	for i, n := range nodes {
		p := place{size: n.Size, start: n.Start}
		need := int64(inodeSize)
		if n.Type == tree.Dir || n.Type == tree.Symlink {
			p.size = int64(len(content(n, places)))
			if p.inline = need+p.size <= blockSize; p.inline {
				need += p.size
			}
		}
		if offset%blockSize+need > blockSize {
			offset = int64(tree.Blocks(offset)) * blockSize
		}
		p.offset = offset
		places[i] = p
		offset += (need + slotSize - 1) &^ (slotSize - 1)
	}
	next := dataEnd + tree.Blocks(offset)
	for i, n := range nodes {
		if p := &places[i]; n.Type != tree.Regular && !p.inline {
			p.start = next
			next += tree.Blocks(p.size)
		}
	}
	return places, next
}

func appendInode(b []byte, n *tree.Node, p place) []byte {
	format, where := uint16(formatExtended), p.start
	if p.inline {
		format |= formatInline
	}
	if n.Type != tree.Regular && p.size == 0 {
		where = n.Device()
	}
	b = le.AppendUint16(b, format)
	b = le.AppendUint16(b, 0) // i_xattr_icount
	b = le.AppendUint16(b, n.Mode())
	b = le.AppendUint16(b, 0)
	b = le.AppendUint64(b, uint64(p.size))
	b = le.AppendUint32(b, where)
	b = le.AppendUint32(b, uint32(n.Index)+1) // i_ino
	b = le.AppendUint32(b, n.UID)
	b = le.AppendUint32(b, n.GID)
	b = le.AppendUint64(b, uint64(n.Seconds))
	b = le.AppendUint32(b, n.Nanos)
	b = le.AppendUint32(b, n.Links)
	return append(b, zeros[:16]...)
}

// content returns a link's target or a directory's blocks. Its length does not depend on places.
func content(n *tree.Node, places []place) []byte {
	if n.Type != tree.Dir {
		return []byte(n.Target)
	}
	// Lookup is a binary search, so even "." and ".." stand where they sort.
	entries := append([]tree.Entry{{Name: ".", Node: n}, {Name: "..", Node: n.Parent}}, n.Entries...)
	slices.SortFunc(entries, func(a, b tree.Entry) int { return strings.Compare(a.Name, b.Name) })

	var b []byte
	for len(entries) > 0 {
		b = append(b, zeros[:-len(b)&(blockSize-1)]...)
		count := 0
		for used := 0; count < len(entries); count++ {
			if used += direntSize + len(entries[count].Name); used > blockSize {
				break
			}
		}
		nameAt := count * direntSize
		for _, e := range entries[:count] {
			b = le.AppendUint64(b, uint64(places[e.Node.Index].offset/slotSize))
			b = le.AppendUint16(b, uint16(nameAt))
			b = append(b, e.Node.Type.Dirent(), 0)
			nameAt += len(e.Name)
		}
		for _, e := range entries[:count] {
			b = append(b, e.Name...)
		}
		entries = entries[count:]
	}
	return b
}
