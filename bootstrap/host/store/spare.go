//go:build linux

package store

import (
	"bytes"
	"encoding/json"
	"errors"
	"io/fs"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"
)

// spareHeadroom is how much a file with a spare can grow on a full filesystem.
const spareHeadroom = 32 << 10

func sparePath(path string) string {
	return filepath.Join(filepath.Dir(path), "."+filepath.Base(path)+".spare")
}

// IsFull reports whether an error comes from a full filesystem or quota.
func IsFull(err error) bool { return errors.Is(err, unix.ENOSPC) || errors.Is(err, unix.EDQUOT) }

// WriteJSONWithSpare is WriteJSON for a file that must be replaceable on a full
// filesystem, such as an egress policy. It keeps a hidden spare file with space
// reserved. When there is no other room it fills the spare and swaps the two.
func WriteJSONWithSpare(path string, value any, mode fs.FileMode) error {
	data, err := json.Marshal(value)
	if err != nil {
		return err
	}
	return writeWithSpare(path, data, mode)
}

func writeWithSpare(path string, data []byte, mode fs.FileMode) error {
	err := WriteFile(path, data, mode)
	if IsFull(err) && swapWithSpare(path, data) == nil {
		return nil
	} else if err != nil {
		return err
	}
	// After a swap the file itself is the spare, so both need the space. Where it
	// cannot be had, a later write fails as any other would.
	for _, name := range []string{path, sparePath(path)} {
		if file, err := os.OpenFile(name, os.O_CREATE|os.O_WRONLY, mode); err == nil {
			_ = file.Chmod(mode)
			_ = unix.Fallocate(int(file.Fd()), unix.FALLOC_FL_KEEP_SIZE, 0, int64(len(data)+spareHeadroom))
			_ = file.Close()
		}
	}
	return nil
}

func swapWithSpare(path string, data []byte) error {
	spare, err := os.OpenFile(sparePath(path), os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	defer spare.Close()
	info, err := spare.Stat()
	if err != nil {
		return err
	}
	// Truncating would give the reserved space up, and JSON may end in spaces.
	if _, err := spare.Write(append(data, bytes.Repeat([]byte{' '}, max(0, int(info.Size())-len(data)))...)); err != nil {
		return err
	}
	if err := spare.Sync(); err != nil {
		return err
	}
	if err := unix.Renameat2(unix.AT_FDCWD, spare.Name(), unix.AT_FDCWD, path, unix.RENAME_EXCHANGE); err != nil {
		return err
	}
	return Sync(filepath.Dir(path))
}

// RemoveWithSpare is Remove for a file that may have a spare.
func RemoveWithSpare(path string) error { return errors.Join(Remove(path), Remove(sparePath(path))) }
