//go:build linux

package events

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"io"
	"os"
	"time"
)

const followInterval = 200 * time.Millisecond

// Read passes the events to each, oldest first. With follow it then waits for
// more, until the context ends.
func Read(ctx context.Context, follow bool, each func(Event) error) error {
	// The current file is opened first, so that a rename in between loses nothing.
	current := &cursor{path: currentFile()}
	defer current.close()
	if err := current.open(); err != nil {
		return err
	}
	previous := &cursor{path: previousFile()}
	defer previous.close()
	if err := previous.open(); err != nil {
		return err
	}
	if !isAt(previous.file, current.path) && !isAt(current.file, previous.path) {
		if err := previous.read(each); err != nil {
			return err
		}
	}
	for {
		replaced := !isAt(current.file, current.path)
		if err := current.read(each); err != nil {
			return err
		}
		if replaced {
			if err := current.open(); err != nil {
				return err
			}
			if current.file != nil {
				continue
			}
		}
		if !follow {
			return nil
		}
		select {
		case <-ctx.Done():
			return nil
		case <-time.After(followInterval):
		}
	}
}

// A cursor reads whole lines from a growing file. A missing file is empty.
type cursor struct {
	path    string
	file    *os.File
	lines   *bufio.Reader
	partial []byte
}

func (c *cursor) open() (err error) {
	c.close()
	if c.file, err = os.Open(c.path); errors.Is(err, os.ErrNotExist) {
		return nil
	}
	c.lines, c.partial = bufio.NewReader(c.file), nil
	return err
}

func (c *cursor) close() { _ = c.file.Close() } // harmless for nil

// read skips the lines that a crash has torn, and those of a later format.
func (c *cursor) read(each func(Event) error) error {
	for c.file != nil {
		chunk, err := c.lines.ReadBytes('\n')
		if c.partial = append(c.partial, chunk...); errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		var e Event
		whole := json.Unmarshal(c.partial, &e) == nil && e.Format <= Format
		if c.partial = c.partial[:0]; whole {
			if err := each(e); err != nil {
				return err
			}
		}
	}
	return nil
}
