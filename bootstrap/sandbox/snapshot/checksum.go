//go:build linux

package snapshot

import (
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"syscall"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/host/capacity"
)

// A checksum finds damage to one file. Only root can write a snapshot, so it need
// not resist forgery, and a CRC keeps a pause as fast as the disk.
type checksum struct {
	Size int64  `json:"size"`
	CRC  uint32 `json:"crc32c"`
	// Stamp changes with every write and at every boot. While it matches, the
	// file is not read again.
	Stamp string `json:"stamp"`
}

func stamp(info fs.FileInfo) string {
	stat, _ := info.Sys().(*syscall.Stat_t)
	return fmt.Sprintf("%s:%d:%d", capacity.Boot(), stat.Ino, stat.Ctim.Nano())
}

// syncAndSum writes everything beneath dir to the disk. It returns each file's
// checksum, and the bytes that they all take there.
func syncAndSum(dir string) (sums map[string]checksum, bytes int64, err error) {
	sums = map[string]checksum{}
	err = fs.WalkDir(os.DirFS(dir), ".", func(name string, entry fs.DirEntry, err error) error {
		if err != nil || !entry.IsDir() && !entry.Type().IsRegular() {
			return err
		}
		file, err := os.Open(filepath.Join(dir, name))
		if err != nil {
			return err
		}
		defer file.Close()
		if entry.IsDir() {
			return file.Sync()
		}
		var syncing errgroup.Group
		syncing.Go(file.Sync)
		crc, crcErr := crcOf(file)
		syncErr := syncing.Wait()
		info, err := file.Stat()
		if err := errors.Join(err, crcErr, syncErr); err != nil {
			return err
		}
		stat, _ := info.Sys().(*syscall.Stat_t)
		sums[name], bytes = checksum{Size: info.Size(), CRC: crc, Stamp: stamp(info)}, bytes+stat.Blocks*512
		return nil
	})
	return sums, bytes, err
}

// verify names the first file beneath dir that is not as it was summed.
func verify(dir string, sums map[string]checksum) error {
	for _, name := range slices.Sorted(maps.Keys(sums)) {
		if err := sums[name].verify(filepath.Join(dir, name)); err != nil {
			return err
		}
	}
	return nil
}

func (want checksum) verify(path string) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil || info.Size() == want.Size && stamp(info) == want.Stamp {
		return err
	}
	if crc, err := crcOf(file); err != nil || info.Size() == want.Size && crc == want.CRC {
		return err
	}
	return fmt.Errorf("%s has changed", path)
}

const blockSize = 4096

// crcOf sums the blocks of a file that are not all zero, each with its offset. So
// holes cost nothing, and a copy of the file with other holes has the same sum.
func crcOf(file *os.File) (crc uint32, err error) {
	table, buffer := crc32.MakeTable(crc32.Castagnoli), make([]byte, 64*blockSize)
	var zeros [blockSize]byte
	var position [8]byte
	for offset := int64(0); ; {
		if offset, err = file.Seek(offset, unix.SEEK_DATA); errors.Is(err, unix.ENXIO) {
			return crc, nil
		} else if err != nil {
			return 0, err
		}
		offset -= offset % blockSize
		n, err := file.ReadAt(buffer, offset)
		if err != nil && !errors.Is(err, io.EOF) {
			return 0, err
		}
		for block := range slices.Chunk(buffer[:n], blockSize) {
			if string(block) != string(zeros[:len(block)]) {
				binary.BigEndian.PutUint64(position[:], uint64(offset))
				crc = crc32.Update(crc32.Update(crc, table, position[:]), table, block)
			}
			offset += int64(len(block))
		}
	}
}
