//go:build linux

package eventlog

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"
)

// feedLimit bounds the unread part of a feed. It is about a minute of events at
// a sandbox's full log rate.
const feedLimit = 1 << 20

// A Feed is a file that gets a copy of one sandbox's events, for one reader. It
// spares that reader the shared log, and does not depend on how fast that turns over.
type Feed struct{ tail *tail }

// CreateFeed starts a feed in dir, which the user with the given ID may write.
func CreateFeed(dir, sandbox string, writer int) (*Feed, error) {
	if err := os.MkdirAll(dir, 0o711); err != nil {
		return nil, err
	}
	file, err := os.OpenFile(filepath.Join(dir, sandbox), os.O_CREATE|os.O_RDWR|os.O_TRUNC, 0o600)
	if err != nil {
		return nil, err
	}
	feed := &Feed{newTail(file, 4<<10)}
	if err := file.Chown(writer, -1); err != nil {
		return nil, errors.Join(err, feed.Close())
	}
	return feed, nil
}

// Read passes each event that has come since the last call, and frees its space.
func (f *Feed) Read(each func(Event) error) error {
	if err := f.tail.drain(Query{}, each); err != nil || f.tail.offset == 0 {
		return err
	}
	return unix.Fallocate(int(f.tail.file.Fd()), unix.FALLOC_FL_PUNCH_HOLE|unix.FALLOC_FL_KEEP_SIZE, 0, f.tail.offset)
}

// Close ends the feed, and deletes its file.
func (f *Feed) Close() error {
	defer f.tail.close()
	return os.RemoveAll(f.tail.file.Name())
}

// appendToFeed does nothing for a sandbox that has no feed.
func appendToFeed(path string, line []byte) error {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_APPEND, 0)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	defer file.Close()
	var stat unix.Stat_t
	if err := unix.Fstat(int(file.Fd()), &stat); err != nil {
		return err
	} else if stat.Blocks*512 >= feedLimit {
		return unix.ENOSPC
	}
	return appendLine(file, stat.Size, line)
}

// TakeUnfed returns how many events a sandbox's feed has had no room for since the last call.
func (w *Writer) TakeUnfed(sandbox string) uint64 {
	w.mu.Lock()
	defer w.mu.Unlock()
	defer delete(w.unfed, sandbox)
	return w.unfed[sandbox]
}
