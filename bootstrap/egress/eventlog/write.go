//go:build linux

package eventlog

import (
	"bytes"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"sync"
	"time"
)

// Writer appends to the log. It never fails its caller: what cannot be written
// is counted. One process at a time may write to a directory.
type Writer struct {
	dir, feedDir string
	limit        int64

	mu       sync.Mutex
	file     *os.File
	size     int64
	counters Counters
	changed  bool
	// unfed counts, by sandbox, the events that its feed had no room for.
	unfed map[string]uint64
}

// NewWriter opens the log in dir, which will hold at most limit bytes of
// events. The sandboxes' feeds are in feedDir.
func NewWriter(dir, feedDir string, limit int64) (*Writer, error) {
	// Damaged counters start again from zero; they must not keep the gateway down.
	counters, _ := ReadCounters(dir)
	w := &Writer{dir: dir, feedDir: feedDir, limit: limit, counters: counters, unfed: map[string]uint64{}}
	if err := w.open(); err != nil {
		return nil, fmt.Errorf("open the egress log: %w", err)
	}
	return w, nil
}

func (w *Writer) open() error {
	f, err := os.OpenFile(filepath.Join(w.dir, currentFile), os.O_CREATE|os.O_WRONLY|os.O_APPEND, 0o600)
	if err != nil {
		return err
	}
	info, err := f.Stat()
	if err != nil {
		_ = f.Close()
		return err
	}
	w.file, w.size = f, info.Size()
	return nil
}

// Write stamps, counts and appends an event.
func (w *Writer) Write(e Event) {
	e.Format, e.Time = Format, time.Now().UTC()
	line, err := json.Marshal(e)
	w.mu.Lock()
	defer w.mu.Unlock()
	totals, n := w.counters.Policies[e.Policy], uint64(1)
	if e.Kind == Dropped {
		n = e.Count
		totals.Dropped += n
	}
	if e.Verdict == Refused {
		totals.Refused += n
	} else {
		totals.Allowed += n
	}
	w.counters.Policies[e.Policy], w.changed = totals, true
	line = append(line, '\n')
	if err != nil || w.append(line) != nil {
		w.counters.Lost++
	}
	if err != nil || appendToFeed(filepath.Join(w.feedDir, e.Sandbox), line) != nil {
		w.unfed[e.Sandbox] += n
	}
}

func (w *Writer) append(line []byte) error {
	if w.size+int64(len(line)) > w.limit/2 {
		if err := w.turnOver(); err != nil {
			return err
		}
	}
	err := appendLine(w.file, w.size, line)
	if err == nil {
		w.size += int64(len(line))
	}
	return err
}

// appendLine leaves a file at its old size if it fails, because half a line
// would spoil the next one too.
func appendLine(file *os.File, size int64, line []byte) error {
	_, err := file.Write(line)
	if err != nil {
		_ = file.Truncate(size)
	}
	return err
}

func (w *Writer) turnOver() error {
	previous := filepath.Join(w.dir, previousFile)
	expired := countLines(previous)
	if err := os.Rename(filepath.Join(w.dir, currentFile), previous); err == nil {
		w.counters.Expired += expired
	} else if !os.IsNotExist(err) {
		return err
	}
	_ = w.file.Close()
	return w.open()
}

func countLines(path string) (lines uint64) {
	f, err := os.Open(path)
	if err != nil {
		return 0
	}
	defer f.Close()
	for buf := make([]byte, 64<<10); err == nil; {
		var n int
		n, err = f.Read(buf)
		lines += uint64(bytes.Count(buf[:n], []byte{'\n'}))
	}
	return lines
}

// Lose counts a gap whose contents are unknown.
func (w *Writer) Lose() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.counters.Lost++
	w.changed = true
}

// Flush saves the counters, if they have changed.
func (w *Writer) Flush() error {
	w.mu.Lock()
	defer w.mu.Unlock()
	if !w.changed {
		return nil
	}
	data, err := json.Marshal(w.counters)
	if err != nil {
		return err
	}
	path := filepath.Join(w.dir, countersFile)
	if err := os.WriteFile(path+".new", data, 0o644); err != nil {
		return err
	}
	w.changed = false
	return os.Rename(path+".new", path)
}

// Close saves the counters and closes the log.
func (w *Writer) Close() error {
	if err := w.Flush(); err != nil {
		return err
	}
	return w.file.Close()
}
