package ext4

import (
	"cmp"
	"slices"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/image/tree"
)

const (
	direntHeader = 8

	// An index is a table of (lowest hash, block) pairs. In the first block it follows "."
	// and "..", and elsewhere an empty entry, so that it reads as unused space.
	indexEntrySize = 8
	rootIndexAt    = 32
	nodeIndexAt    = direntHeader
	rootFanOut     = (blockSize - rootIndexAt) / indexEntrySize
	nodeFanOut     = (blockSize - nodeIndexAt) / indexEntrySize
)

// encodeDir returns a directory's blocks. One that needs more than a block is indexed by
// hash, so that a lookup in the guest reads three blocks at most.
func encodeDir(dir *tree.Node) (data []byte, indexed bool) {
	var w dirWriter
	w.add(".", dir)
	w.add("..", dir.Parent)
	size := w.used
	for _, e := range dir.Entries {
		size += direntSize(e.Name)
	}
	if size <= blockSize {
		for _, e := range dir.Entries {
			w.add(e.Name, e.Node)
		}
		return w.data, false
	}

	type hashed struct {
		tree.Entry
		hash uint32
	}
	entries := make([]hashed, len(dir.Entries))
	for i, e := range dir.Entries {
		entries[i] = hashed{e, nameHash(e.Name)}
	}
	slices.SortFunc(entries, func(a, b hashed) int {
		return cmp.Or(cmp.Compare(a.hash, b.hash), cmp.Compare(a.Name, b.Name))
	})

	var index []indexEntry
	w.used = blockSize // the rest of the first block is the index's
	for i, e := range entries {
		if !w.add(e.Name, e.Node) {
			continue
		}
		if i > 0 && entries[i-1].hash == e.hash {
			e.hash |= 1 // this hash began in the block before
		}
		index = append(index, indexEntry{e.hash, w.lastBlock()})
	}

	// The tree's bound on names keeps a directory within two levels.
	if len(index) > rootFanOut {
		var upper []indexEntry
		for part := range slices.Chunk(index, nodeFanOut) {
			block := w.grow()
			le.PutUint16(block[4:], blockSize) // rec_len
			encodeIndex(block[nodeIndexAt:], part)
			upper = append(upper, indexEntry{part[0].hash, w.lastBlock()})
		}
		index = upper
		w.data[0x1e] = 1 // indirect_levels
	}
	w.data[0x1c] = 1 // hash_version: half MD4
	w.data[0x1d] = 8 // info_length
	encodeIndex(w.data[rootIndexAt:blockSize], index)
	return w.data, true
}

type indexEntry struct{ hash, block uint32 }

func encodeIndex(b []byte, index []indexEntry) {
	for i, e := range index {
		le.PutUint32(b[i*indexEntrySize:], e.hash)
		le.PutUint32(b[i*indexEntrySize+4:], e.block)
	}
	// The first hash is implied, and its place holds the table's limit and count.
	le.PutUint16(b[0:], uint16(len(b)/indexEntrySize))
	le.PutUint16(b[2:], uint16(len(index)))
}

func direntSize(name string) int { return (direntHeader + len(name) + 3) &^ 3 }

// dirWriter packs entries into blocks. The last entry of a block always reaches its end.
type dirWriter struct {
	data       []byte
	last, used int // offsets in the last block
}

func (w *dirWriter) lastBlock() uint32 { return uint32(len(w.data)/blockSize - 1) }

func (w *dirWriter) grow() []byte {
	w.data = append(w.data, zeros[:]...)
	w.last, w.used = 0, 0
	return w.data[len(w.data)-blockSize:]
}

// add reports whether the entry began a new block.
func (w *dirWriter) add(name string, n *tree.Node) bool {
	fresh := w.data == nil || w.used+direntSize(name) > blockSize
	if fresh {
		w.grow()
	}
	block := w.data[len(w.data)-blockSize:]
	le.PutUint16(block[w.last+4:], uint16(w.used-w.last))
	e := block[w.used:]
	le.PutUint32(e[0:], inodeNumber(n))
	le.PutUint16(e[4:], uint16(len(e))) // rec_len
	e[6], e[7] = uint8(len(name)), n.Type.Dirent()
	copy(e[direntHeader:], name)
	w.last, w.used = w.used, w.used+direntSize(name)
	return fresh
}
