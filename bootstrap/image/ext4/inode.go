package ext4

import (
	"fmt"
	"math"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/image/tree"
)

const (
	inlineSize = 60 // i_block: a short link's target, a device number or the root of the extents
	extraSize  = 32 // i_extra_isize; extended attributes follow
	maxLinks   = 65000

	flagIndexed = 0x1000
	flagExtents = 0x80000

	maxExtent      = 32768 // blocks
	extentSize     = 12    // of a header, an extent and an index entry alike
	inlineExtents  = inlineSize/extentSize - 1
	extentsPerLeaf = blockSize/extentSize - 1

	// maxSeconds is in the year 2310. e2fsck takes later times for an old kernel's bug.
	maxSeconds = 2<<32 + math.MaxInt32
)

// place says where a node's blocks are.
type place struct {
	size    int64
	start   uint32 // of the content, which is always consecutive
	leaves  uint32 // the first extent block, if the inode cannot hold all extents
	xattrs  uint32 // the attribute block, if the inode cannot hold all attributes
	indexed bool
}

func (p place) extents() uint32 { return ceilDiv(tree.Blocks(p.size), maxExtent) }

func (p place) leafCount() uint32 {
	if p.extents() <= inlineExtents {
		return 0
	}
	return ceilDiv(p.extents(), extentsPerLeaf)
}

// place stores whatever n needs besides its inode and a regular file's data.
func (a *appender) place(n *tree.Node) (place, error) {
	p := place{size: n.Size, start: n.Start}
	switch {
	case n.Type == tree.Dir:
		var data []byte
		data, p.indexed = encodeDir(n)
		p.size, p.start = int64(len(data)), a.add(data)
	case n.Links > maxLinks:
		return p, fmt.Errorf("%w of %d hard links to a file", tree.ErrLimit, maxLinks)
	case len(n.Target) >= inlineSize:
		p.size, p.start = int64(len(n.Target)), a.add([]byte(n.Target))
	}

	if p.leafCount() > inlineExtents {
		return p, fmt.Errorf("%w of %d GiB for a file", tree.ErrLimit, inlineExtents*extentsPerLeaf*maxExtent*blockSize>>30)
	}
	p.leaves = a.next
	for leaf := range p.leafCount() {
		block := make([]byte, blockSize)
		encodeExtents(block, p, leaf*extentsPerLeaf, min(p.extents(), (leaf+1)*extentsPerLeaf))
		a.add(block)
	}

	block, err := xattrBlock(n.Xattrs)
	if block != nil {
		p.xattrs = a.add(block)
	}
	return p, err
}

func encodeInode(b []byte, n *tree.Node, p place) {
	blocks := uint64(tree.Blocks(p.size) + p.leafCount())
	if p.xattrs != 0 {
		blocks++
	}
	sectors := blocks * (blockSize / 512)
	size, links, flags := p.size, n.Links, uint32(0)
	if links > maxLinks {
		links = 1 // dir_nlink: too many subdirectories to count
	}
	if p.indexed {
		flags |= flagIndexed
	}

	switch inline := b[0x28 : 0x28+inlineSize]; {
	case n.Type == tree.FIFO:
	case n.Type == tree.Char || n.Type == tree.Block:
		if n.Major < 256 && n.Minor < 256 {
			le.PutUint32(inline, n.Device())
		} else {
			le.PutUint32(inline[4:], n.Device())
		}
	case n.Type == tree.Symlink && p.size == 0:
		size = int64(copy(inline, n.Target))
	default:
		flags |= flagExtents
		encodeExtentRoot(inline, p)
	}

	le.PutUint16(b[0x00:], n.Mode())
	le.PutUint16(b[0x02:], uint16(n.UID))
	le.PutUint32(b[0x04:], uint32(size))
	le.PutUint16(b[0x18:], uint16(n.GID))
	le.PutUint16(b[0x1a:], uint16(links))
	le.PutUint32(b[0x1c:], uint32(sectors))
	le.PutUint32(b[0x20:], flags)
	le.PutUint32(b[0x68:], p.xattrs) // i_file_acl
	le.PutUint32(b[0x6c:], uint32(size>>32))
	le.PutUint16(b[0x74:], uint16(sectors>>32))
	le.PutUint16(b[0x78:], uint16(n.UID>>16))
	le.PutUint16(b[0x7a:], uint16(n.GID>>16))
	le.PutUint16(b[0x80:], extraSize)

	// Access, change, modification and creation time are all the layer's one time. Each has
	// a second field with the nanoseconds and two more bits of seconds.
	seconds := min(max(n.Seconds, math.MinInt32), maxSeconds)
	extra := n.Nanos<<2 | uint32((seconds-int64(int32(seconds)))>>32)
	for _, at := range [][2]int{{0x08, 0x8c}, {0x0c, 0x84}, {0x10, 0x88}, {0x90, 0x94}} {
		le.PutUint32(b[at[0]:], uint32(seconds))
		le.PutUint32(b[at[1]:], extra)
	}
	encodeInodeXattrs(b[0x80+extraSize:], n.Xattrs)
}

func encodeExtentRoot(b []byte, p place) {
	leaves := p.leafCount()
	if leaves == 0 {
		encodeExtents(b, p, 0, p.extents())
		return
	}
	encodeExtentHeader(b, leaves, 1)
	for leaf := range leaves {
		e := b[(leaf+1)*extentSize:]
		le.PutUint32(e[0:], leaf*extentsPerLeaf*maxExtent) // ei_block
		le.PutUint32(e[4:], p.leaves+leaf)                 // ei_leaf_lo
	}
}

// encodeExtents writes a leaf with p's extents number from up to to.
func encodeExtents(b []byte, p place, from, to uint32) {
	encodeExtentHeader(b, to-from, 0)
	for i := from; i < to; i++ {
		e, offset := b[(i-from+1)*extentSize:], i*maxExtent
		le.PutUint32(e[0:], offset)                                             // ee_block
		le.PutUint16(e[4:], uint16(min(tree.Blocks(p.size)-offset, maxExtent))) // ee_len
		le.PutUint32(e[8:], p.start+offset)                                     // ee_start_lo
	}
}

func encodeExtentHeader(b []byte, entries uint32, depth uint16) {
	le.PutUint16(b[0:], 0xf30a)
	le.PutUint16(b[2:], uint16(entries))
	le.PutUint16(b[4:], uint16(len(b)/extentSize-1)) // eh_max
	le.PutUint16(b[6:], depth)
}
