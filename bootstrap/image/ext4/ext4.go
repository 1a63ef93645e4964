// Package ext4 writes the metadata that turns a file of already placed data into an ext4
// filesystem. Nothing in it depends on the clock, the machine or chance.
//
// The layout keeps all metadata out of the data's way, so that data can be written as it
// streams by, before anyone knows how much there will be:
//
//	superblock | group descriptors | file data | directories, long links, attribute
//	and extent blocks | bitmaps | inode tables | journal | free space
//
// Two features allow that: flex_bg lets a group's bitmaps and inodes lie anywhere, and
// sparse_super2 does without the backup superblocks that would cut through the data.
// Field names in comments are those of https://docs.kernel.org/filesystems/ext4/.
package ext4

import (
	"bufio"
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"io"
	"os"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/image/tree"
)

const (
	// MaxSize is the size of the largest filesystem.
	MaxSize = 1 << 40
	// DataStart is the first block for file data. It leaves room for MaxSize's group descriptors.
	DataStart = 1 + MaxSize/blockSize/maxPerGroup*descriptorSize/blockSize

	blockSize      = tree.BlockSize
	maxPerGroup    = 8 * blockSize // blocks or inodes: what one bitmap block covers
	descriptorSize = 32
	inodeSize      = 256
	inodesPerBlock = blockSize / inodeSize

	rootInode    = 2
	journalInode = 8
	firstInode   = 11 // lower numbers are reserved
)

var le = binary.LittleEndian

// Write completes f, which holds the data of nodes' regular files in blocks DataStart up
// to dataEnd and nothing after. A size of 0 makes the filesystem as small as it can be;
// any other is its exact size in bytes, and adds free inodes and, given room, a journal.
func Write(f *os.File, nodes []*tree.Node, dataEnd uint32, size int64, density Density) error {
	blocks := &appender{Writer: at(f, dataEnd), next: dataEnd}
	places := make([]place, len(nodes))
	for i, n := range nodes {
		var err error
		if places[i], err = blocks.place(n); err != nil {
			return fmt.Errorf("%q: %w", n.Path(), err)
		}
	}
	if err := blocks.Flush(); err != nil {
		return err
	}

	g, err := plan(blocks.next, uint32(len(nodes))+firstInode-2, size, density)
	if err != nil {
		return err
	}
	if err := f.Truncate(int64(g.blocks) * blockSize); err != nil {
		return err
	}
	id, err := writeInodes(f, g, nodes, places)
	if err != nil {
		return err
	}
	free, err := writeGroups(f, g, nodes, dataEnd)
	if err != nil {
		return err
	}
	if g.journalBlocks > 0 {
		if _, err := f.WriteAt(journalSuperblock(g, id), int64(g.journal())*blockSize); err != nil {
			return err
		}
	}
	_, err = f.WriteAt(superblock(g, free, id), 1024)
	return err
}

// writeInodes fills the inode tables, which adjoin and so form one array. It returns a
// UUID derived from them.
func writeInodes(f *os.File, g geometry, nodes []*tree.Node, places []place) ([]byte, error) {
	w, sum := at(f, g.inodeTable(0)), sha256.New()
	var buf [inodeSize]byte
	for ino := uint32(1); ino <= g.usedInodes; ino++ {
		clear(buf[:])
		switch {
		case ino == rootInode:
			encodeInode(buf[:], nodes[0], places[0])
		case ino == journalInode && g.journalBlocks > 0:
			encodeJournalInode(buf[:], g)
		case ino >= firstInode:
			encodeInode(buf[:], nodes[ino-firstInode+1], places[ino-firstInode+1])
		}
		sum.Write(buf[:])
		_, _ = w.Write(buf[:]) // Flush reports the error
	}
	id := sum.Sum(nil)[:16]
	id[6], id[8] = id[6]&0x0f|0x80, id[8]&0x3f|0x80 // version 8: custom
	return id, w.Flush()
}

func inodeNumber(n *tree.Node) uint32 {
	if n.Index == 0 {
		return rootInode
	}
	return uint32(n.Index) + firstInode - 1
}

func at(f *os.File, block uint32) *bufio.Writer {
	return bufio.NewWriterSize(io.NewOffsetWriter(f, int64(block)*blockSize), 256<<10)
}

// appender hands out consecutive blocks. Flush reports any write error.
type appender struct {
	*bufio.Writer
	next uint32
}

var zeros [blockSize]byte

// add stores data, padded to whole blocks, and returns the first of them.
func (a *appender) add(data []byte) uint32 {
	first := a.next
	_, _ = a.Write(data)
	_, _ = a.Write(zeros[:-len(data)&(blockSize-1)])
	a.next += tree.Blocks(int64(len(data)))
	return first
}

func ceilDiv(a, b uint32) uint32 { return (a + b - 1) / b }
