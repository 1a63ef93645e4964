package image

import (
	"cmp"
	"io"
	"os"
	"slices"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/image/ext4"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/image/tree"
)

const (
	bufferSize = 1 << 20
	// Deleted files' blocks are left as free space up to 1/toleratedWaste of the live data.
	toleratedWaste = 32
)

// dataArea is the part of the output that holds the data of regular files, each in
// consecutive blocks, in the order of their arrival.
type dataArea struct {
	file   *os.File
	buffer []byte // whole blocks that belong at start
	start  uint32
	stored int64 // bytes of content so far
}

func newDataArea(f *os.File) *dataArea {
	return &dataArea{file: f, buffer: make([]byte, 0, bufferSize), start: ext4.DataStart}
}

func offset(block uint32) int64 { return int64(block) * tree.BlockSize }

func (d *dataArea) store(node *tree.Node, content io.Reader) error {
	if node.Size > 0 {
		node.Start = d.start + tree.Blocks(int64(len(d.buffer)))
	}
	d.stored += node.Size
	for left := node.Size; left > 0; {
		room := d.buffer[len(d.buffer):bufferSize]
		n := min(left, int64(len(room)))
		if _, err := io.ReadFull(content, room[:n]); err != nil {
			return err
		}
		padded := offset(tree.Blocks(n))
		clear(room[n:padded])
		d.buffer, left = d.buffer[:len(d.buffer)+int(padded)], left-n
		if len(d.buffer) == bufferSize {
			if err := d.flush(); err != nil {
				return err
			}
		}
	}
	return nil
}

func (d *dataArea) flush() error {
	_, err := d.file.WriteAt(d.buffer, offset(d.start))
	d.start += tree.Blocks(int64(len(d.buffer)))
	d.buffer = d.buffer[:0]
	return err
}

// finish erases the data of every file that is not among nodes, so that a secret that a
// later layer deleted is really gone, and returns the block after the last that is used.
//
// Nearly every image overwrites a few small files of its first layer. Closing those gaps
// would move all that follows, so they are zeroed instead, as far as toleratedWaste
// allows.
func (d *dataArea) finish(nodes []*tree.Node) (uint32, error) {
	if err := d.flush(); err != nil {
		return 0, err
	}
	var live uint32
	files := make([]*tree.Node, 0, len(nodes))
	for _, n := range nodes {
		if n.Size > 0 {
			files, live = append(files, n), live+tree.Blocks(n.Size)
		}
	}
	slices.SortFunc(files, func(a, b *tree.Node) int { return cmp.Compare(a.Start, b.Start) })

	end, spare := uint32(ext4.DataStart), live/toleratedWaste
	for i := 0; i < len(files); {
		from, count, first := files[i].Start, uint32(0), i
		for ; i < len(files) && files[i].Start == from+count; i++ {
			count += tree.Blocks(files[i].Size)
		}
		var err error
		if gap := from - end; gap <= spare {
			err = d.zero(end, gap)
			end, spare = from, spare-gap
		} else {
			err = d.move(from, end, count)
			for _, n := range files[first:i] {
				n.Start -= gap
			}
		}
		if err != nil {
			return 0, err
		}
		end += count
	}
	return end, d.file.Truncate(offset(end))
}

func (d *dataArea) zero(from, count uint32) error {
	zeros := d.buffer[:min(offset(count), bufferSize)]
	clear(zeros)
	for at, end := offset(from), offset(from+count); at < end; at += bufferSize {
		if _, err := d.file.WriteAt(zeros[:min(end-at, bufferSize)], at); err != nil {
			return err
		}
	}
	return nil
}

// move copies downwards, so the two ranges may overlap.
func (d *dataArea) move(from, to, count uint32) error {
	_, err := io.CopyBuffer(io.NewOffsetWriter(d.file, offset(to)),
		io.NewSectionReader(d.file, offset(from), offset(count)), d.buffer[:bufferSize])
	return err
}
