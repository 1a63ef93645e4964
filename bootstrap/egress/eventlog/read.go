//go:build linux

package eventlog

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/host/store"
)

const (
	currentFile  = "current.jsonl"
	previousFile = "previous.jsonl"
	countersFile = "counters.json"

	followInterval = 100 * time.Millisecond
)

// Query selects events. Its zero value selects all that are on disk.
type Query struct {
	Sandbox, Policy string
	Since           time.Time
	// Follow waits for more events until the context ends.
	Follow bool
}

// Read passes the selected events in dir to each, oldest first.
func Read(ctx context.Context, dir string, q Query, each func(Event) error) error {
	current, err := openTail(filepath.Join(dir, currentFile))
	if err != nil {
		return err
	}
	defer func() { current.close() }()
	previous, err := openTail(filepath.Join(dir, previousFile))
	if err != nil {
		return err
	}
	defer previous.close()
	// They are the same file if the log turned over between the two opens.
	if !current.is(filepath.Join(dir, previousFile)) {
		if err := previous.drain(q, each); err != nil {
			return err
		}
	}
	for {
		replaced := !current.is(filepath.Join(dir, currentFile))
		if err := current.drain(q, each); err != nil || !q.Follow {
			return err
		}
		if replaced {
			current.close()
			if current, err = openTail(filepath.Join(dir, currentFile)); err != nil {
				return err
			}
		}
		select {
		case <-ctx.Done():
			return nil
		case <-time.After(followInterval):
		}
	}
}

// tail reads whole lines from a growing file. A nil tail is a missing file.
type tail struct {
	file    *os.File
	reader  *bufio.Reader
	partial []byte
	// offset is how many bytes have been read.
	offset int64
}

func newTail(file *os.File, bufferSize int) *tail {
	return &tail{file: file, reader: bufio.NewReaderSize(file, bufferSize)}
}

func openTail(path string) (*tail, error) {
	f, err := os.Open(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	} else if err != nil {
		return nil, fmt.Errorf("read the egress log: %w", err)
	}
	return newTail(f, 64<<10), nil
}

func (t *tail) close() {
	if t != nil {
		_ = t.file.Close()
	}
}

func (t *tail) is(path string) bool {
	if t == nil {
		return false
	}
	mine, err := t.file.Stat()
	if err != nil {
		return false
	}
	other, err := os.Stat(path)
	return err == nil && os.SameFile(mine, other)
}

func (t *tail) drain(q Query, each func(Event) error) error {
	if t == nil {
		return nil
	}
	sandbox := []byte(q.Sandbox)
	for {
		chunk, err := t.reader.ReadSlice('\n')
		t.partial, t.offset = append(t.partial, chunk...), t.offset+int64(len(chunk))
		switch {
		case errors.Is(err, io.EOF):
			return nil
		case errors.Is(err, bufio.ErrBufferFull):
			continue
		case err != nil:
			return fmt.Errorf("read the egress log: %w", err)
		}
		line := t.partial
		t.partial = t.partial[:0]
		// Searching first spares decoding other sandboxes' lines. A line that
		// does not decode was torn by a crash or a full disk.
		var e Event
		if !bytes.Contains(line, sandbox) || json.Unmarshal(line, &e) != nil || !q.selects(e) {
			continue
		}
		if err := each(e); err != nil {
			return err
		}
	}
}

func (q Query) selects(e Event) bool {
	return (q.Sandbox == "" || q.Sandbox == e.Sandbox) && (q.Policy == "" || q.Policy == e.Policy) && !e.Time.Before(q.Since)
}

// ReadCounters returns the totals in dir, which lag the log by a second or two.
func ReadCounters(dir string) (Counters, error) {
	counters := Counters{Format: Format, Policies: map[string]Totals{}}
	if err := store.ReadJSON(filepath.Join(dir, countersFile), &counters); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return counters, fmt.Errorf("read the egress counters: %w", err)
	}
	return counters, nil
}
