package ext4

import (
	"errors"
	"fmt"
	"math/bits"
	"os"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/image/tree"
)

// ErrTooSmall is wrapped when the content does not fit the size that was asked for.
var ErrTooSmall = errors.New("the content does not fit")

// Density is how many free blocks come with one free inode.
type Density uint32

// The densities.
const (
	// Usual is one inode per 16 KiB, as mke2fs gives.
	Usual Density = 4
	// Dense lets even the smallest files use up the space before the inodes.
	Dense Density = 1
)

type geometry struct {
	blocks, groups                 uint32
	blocksPerGroup, inodesPerGroup uint32
	usedInodes                     uint32
	tables                         uint32 // the first block after the content
	journalBlocks                  uint32
}

func (g geometry) blockBitmap(group uint32) uint32 { return g.tables + 2*group }
func (g geometry) inodeBitmap(group uint32) uint32 { return g.tables + 2*group + 1 }
func (g geometry) inodeTable(group uint32) uint32 {
	return g.tables + 2*g.groups + group*(g.inodesPerGroup/inodesPerBlock)
}
func (g geometry) journal() uint32 { return g.inodeTable(g.groups) }

// plan finds the fewest groups that hold the blocks and the inodes.
func plan(usedBlocks, usedInodes uint32, size int64, density Density) (geometry, error) {
	g := geometry{tables: usedBlocks, usedInodes: usedInodes, blocks: uint32(size / blockSize)}
	inodes := usedInodes
	if g.blocks > usedBlocks {
		inodes += (g.blocks - usedBlocks) / uint32(density)
	}
	for g.groups = ceilDiv(inodes, maxPerGroup); ; g.groups++ {
		g.inodesPerGroup = ceilDiv(ceilDiv(inodes, g.groups), inodesPerBlock) * inodesPerBlock
		if max(g.journal(), g.blocks) <= g.groups*maxPerGroup {
			break
		}
	}
	switch {
	case size > MaxSize || g.journal() > MaxSize/blockSize:
		return g, fmt.Errorf("%w of %d GiB for a filesystem", tree.ErrLimit, MaxSize>>30)
	case size == 0:
		g.blocks = g.journal()
	case g.journal() > g.blocks:
		// One more MiB, and a thirty-second, pays for the free inodes that come with a size.
		need := (g.journal()+(g.journal()-usedBlocks)/32)/(1<<20/blockSize) + 2
		return g, fmt.Errorf("%w in %d MiB: it needs %d MiB", ErrTooSmall, size>>20, need)
	default:
		if journal := min(max(g.blocks/64, minJournalBlocks), maxExtent); g.blocks-g.journal() >= 8*journal {
			g.journalBlocks = journal
		}
	}
	// Many small files need more groups than their blocks fill. Shorter groups avoid padding the image.
	g.blocksPerGroup = maxPerGroup
	if ceilDiv(g.blocks, maxPerGroup) < g.groups {
		g.blocksPerGroup = ceilDiv(ceilDiv(g.blocks, g.groups), 8) * 8
	}
	return g, nil
}

type bitmap []byte

func (b bitmap) set(from, to uint32) {
	for i := from; i < to; i++ {
		b[i/8] |= 1 << (i % 8)
	}
}

// block returns one group's bitmap, padded with set bits, and how many bits are clear.
func (b bitmap) block(group, perGroup uint32) (block []byte, free uint32) {
	block = make([]byte, blockSize)
	n := copy(block, b[group*perGroup/8:(group+1)*perGroup/8])
	for i := range block {
		if i >= n {
			block[i] = 0xff
		}
		free += uint32(bits.OnesCount8(^block[i]))
	}
	return block, free
}

// writeGroups writes the bitmaps and the descriptors, and returns the number of free blocks.
func writeGroups(f *os.File, g geometry, nodes []*tree.Node, dataEnd uint32) (uint32, error) {
	blocks := make(bitmap, g.groups*g.blocksPerGroup/8)
	blocks.set(0, 1+ceilDiv(g.groups*descriptorSize, blockSize))
	blocks.set(dataEnd, g.journal()+g.journalBlocks)
	blocks.set(g.blocks, g.groups*g.blocksPerGroup)
	inodes := make(bitmap, g.groups*g.inodesPerGroup/8)
	inodes.set(0, g.usedInodes)
	dirs := make([]uint16, g.groups)
	for _, n := range nodes {
		blocks.set(n.Start, n.Start+tree.Blocks(n.Size))
		if n.Type == tree.Dir {
			dirs[(inodeNumber(n)-1)/g.inodesPerGroup]++
		}
	}

	var free uint32
	w := &appender{Writer: at(f, g.tables)}
	descriptors := make([]byte, g.groups*descriptorSize)
	for group := range g.groups {
		blockMap, freeBlocks := blocks.block(group, g.blocksPerGroup)
		inodeMap, freeInodes := inodes.block(group, g.inodesPerGroup)
		w.add(blockMap)
		w.add(inodeMap)
		free += freeBlocks

		d := descriptors[group*descriptorSize:]
		le.PutUint32(d[0x00:], g.blockBitmap(group))
		le.PutUint32(d[0x04:], g.inodeBitmap(group))
		le.PutUint32(d[0x08:], g.inodeTable(group))
		le.PutUint16(d[0x0c:], uint16(freeBlocks))
		le.PutUint16(d[0x0e:], uint16(freeInodes))
		le.PutUint16(d[0x10:], dirs[group])
	}
	_, err := f.WriteAt(descriptors, blockSize)
	return free, errors.Join(err, w.Flush())
}
