//go:build linux

package files

import (
	"bytes"
	"encoding/binary"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/guest/wire"
)

// changes lists inotify's events. One of them has at most one of these bits.
var changes = map[uint32]wire.Change{
	unix.IN_CREATE: wire.Created, unix.IN_MOVED_TO: wire.Created, unix.IN_MODIFY: wire.Written,
	unix.IN_DELETE: wire.Removed, unix.IN_MOVED_FROM: wire.Renamed, unix.IN_ATTRIB: wire.Chmod,
}

const (
	watched = unix.IN_CREATE | unix.IN_MOVED_TO | unix.IN_MODIFY | unix.IN_DELETE | unix.IN_MOVED_FROM | unix.IN_ATTRIB
	// topGone ends the watch of the top directory.
	topGone = unix.IN_DELETE_SELF | unix.IN_MOVE_SELF
)

type watcher struct {
	server
	inotify   int
	top       string
	recursive bool
	// dirs maps inotify's watches to their paths from top.
	dirs map[int32]string
}

// watch returns when the directory is gone, or the host has hung up.
func (s server) watch(top string, recursive bool) error {
	fd, err := unix.InotifyInit1(unix.IN_CLOEXEC | unix.IN_NONBLOCK)
	if err != nil {
		return err
	}
	events := os.NewFile(uintptr(fd), "inotify")
	w := watcher{server: s, inotify: fd, top: top, recursive: recursive, dirs: map[int32]string{}}
	if err := w.add(".", false); err != nil {
		return err
	}
	if err := s.Answer(wire.Reply{}, nil); err != nil {
		return err
	}
	go func() {
		_, _ = io.Copy(io.Discard, s.input)
		_ = events.SetReadDeadline(time.Unix(0, 1))
	}()
	for buffer := make([]byte, wire.MaxChunk); ; {
		n, err := events.Read(buffer)
		for rest := buffer[:max(n, 0)]; len(rest) > 0 && err == nil; {
			var event unix.InotifyEvent
			size, _ := binary.Decode(rest, binary.NativeEndian, &event) // the kernel writes whole events
			name := bytes.TrimRight(rest[size:size+int(event.Len)], "\x00")
			rest, err = rest[size+int(event.Len):], w.handle(event, string(name))
		}
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
	}
}

// add watches dir, and for a recursive watch all beneath it. With announce it
// reports what is there, which may have been created before the watch began.
func (w watcher) add(dir string, announce bool) error {
	path := filepath.Join(w.top, dir)
	watch, err := unix.InotifyAddWatch(w.inotify, path, watched|topGone|unix.IN_ONLYDIR)
	switch {
	case errors.Is(err, unix.ENOSPC):
		return errors.New("the tree has more directories than the sandbox's kernel can watch")
	case err != nil && dir == ".":
		return &fs.PathError{Op: "watch", Path: path, Err: err}
	case err != nil:
		return nil //nolint:nilerr // it has vanished, or the user may not read it
	}
	w.dirs[int32(watch)] = dir
	if !w.recursive {
		return nil
	}
	children, _ := os.ReadDir(path)
	for _, child := range children {
		name := filepath.Join(dir, child.Name())
		if announce {
			err = w.WriteJSON(wire.FrameItem, wire.FileEvent{Name: wire.Text(name), Change: wire.Created})
		}
		if err == nil && child.IsDir() {
			err = w.add(name, announce)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// handle returns io.EOF when the top directory is gone.
func (w watcher) handle(event unix.InotifyEvent, name string) error {
	dir, known := w.dirs[event.Wd]
	change := changes[event.Mask&watched]
	if event.Mask&unix.IN_MODIFY != 0 { // a truncation may change attributes too
		change = wire.Written
	}
	switch {
	case event.Mask&unix.IN_Q_OVERFLOW != 0:
		return errors.New("changes were lost, because they came faster than they were read")
	case dir == "." && event.Mask&(topGone|unix.IN_IGNORED) != 0:
		return io.EOF
	case event.Mask&unix.IN_IGNORED != 0:
		delete(w.dirs, event.Wd)
	}
	if !known || name == "" || change == "" {
		return nil
	}
	name = filepath.Join(dir, name)
	if err := w.WriteJSON(wire.FrameItem, wire.FileEvent{Name: wire.Text(name), Change: change}); err != nil {
		return err
	}
	switch {
	case !w.recursive || event.Mask&unix.IN_ISDIR == 0:
	case change == wire.Created:
		return w.add(name, true)
	case change == wire.Renamed:
		for watch, other := range w.dirs {
			if other == name || strings.HasPrefix(other, name+"/") {
				delete(w.dirs, watch) // add finds it again, if it has stayed within the tree
			}
		}
	}
	return nil
}
