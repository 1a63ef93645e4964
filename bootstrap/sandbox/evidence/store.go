//go:build linux

// Package evidence keeps what sandboxes did, a file each, out of the workload's
// reach. A file is a Header and then one event per line, in order of arrival.
// Each file is bounded, and so are all of them together.
package evidence

import (
	"bufio"
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/host/layout"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/runtimes/machine"
)

// Format is the version of the files.
const Format = 1

const suffix = ".jsonl"

// Header says whose evidence a file holds.
type Header struct {
	Format  int    `json:"format"`
	ID      string `json:"id"`
	Name    string `json:"name,omitempty"`
	Owner   uint32 `json:"owner_uid"`
	Tenant  string `json:"tenant,omitempty"`
	Profile string `json:"profile"`
	Runtime string `json:"runtime"`
	// Recorded lists the kinds of event that this runtime lets the host see.
	Recorded []machine.EventKind `json:"recorded"`
}

// A Store is a directory of evidence.
type Store struct {
	Dir string
	// MaxBytes and MaxFiles are what Prune leaves.
	MaxBytes int64
	MaxFiles int
}

// Host is the store of this host.
func Host() Store {
	return Store{Dir: layout.Data + "/evidence", MaxBytes: 512 << 20, MaxFiles: 10_000}
}

// Open returns the evidence of the sandbox with the given ID.
func (s Store) Open(id string) (Header, *os.File, error) {
	file, err := os.OpenInRoot(s.Dir, id+suffix)
	if err != nil {
		return Header{}, nil, err
	}
	var header Header
	if err := json.NewDecoder(io.NewSectionReader(file, 0, maxLine)).Decode(&header); err != nil {
		return Header{}, nil, errors.Join(fmt.Errorf("read %s: %w", file.Name(), err), file.Close())
	}
	return header, file, nil
}

// Latest returns the most recent evidence whose header matches.
func (s Store) Latest(matches func(Header) bool) (*os.File, error) {
	for _, info := range s.newestFirst() {
		header, file, err := s.Open(strings.TrimSuffix(info.Name(), suffix))
		if err != nil {
			continue
		}
		if matches(header) {
			return file, nil
		}
		_ = file.Close()
	}
	return nil, fs.ErrNotExist
}

// Prune deletes the oldest files beyond the store's bounds, except those of
// sandboxes that still run.
func (s Store) Prune(running func(id string) bool) error {
	var size int64
	var problems []error
	for i, info := range s.newestFirst() {
		size += info.Size()
		if (size > s.MaxBytes || i >= s.MaxFiles) && !running(strings.TrimSuffix(info.Name(), suffix)) {
			problems = append(problems, os.Remove(filepath.Join(s.Dir, info.Name())))
		}
	}
	return errors.Join(problems...)
}

func (s Store) newestFirst() []fs.FileInfo {
	entries, _ := os.ReadDir(s.Dir) // absent until the first file
	var files []fs.FileInfo
	for _, entry := range entries {
		if info, err := entry.Info(); err == nil {
			files = append(files, info)
		}
	}
	slices.SortFunc(files, func(a, b fs.FileInfo) int { return b.ModTime().Compare(a.ModTime()) })
	return files
}

// A Report is one sandbox's evidence, in order of time.
type Report struct {
	Header
	// Ended is false while the sandbox runs or is paused, and for good if its
	// supervisor was killed.
	Ended bool `json:"ended"`
	// Dropped is how many events are missing.
	Dropped uint64          `json:"dropped"`
	Events  []machine.Event `json:"events"`
}

// EndedPrefix starts the detail of a sandbox's last lifecycle event.
const EndedPrefix = "ended: "

// Read parses a file of evidence. A line torn by a crash counts as dropped.
func Read(r io.Reader) (Report, error) {
	lines := bufio.NewScanner(r)
	lines.Buffer(nil, maxLine)
	report := Report{Events: []machine.Event{}}
	if !lines.Scan() || json.Unmarshal(lines.Bytes(), &report.Header) != nil {
		return report, errors.Join(errors.New("the evidence has no header"), lines.Err())
	}
	if report.Format > Format {
		return report, fmt.Errorf("the evidence has format %d, which a later release wrote", report.Format)
	}
	for lines.Scan() {
		var event machine.Event
		if len(bytes.TrimSpace(lines.Bytes())) == 0 {
			continue
		}
		if json.Unmarshal(lines.Bytes(), &event) != nil {
			report.Dropped++
			continue
		}
		if event.Kind == machine.EventDropped {
			report.Dropped += event.Count
		}
		report.Ended = report.Ended || event.Kind == machine.EventLifecycle && strings.HasPrefix(event.Detail, EndedPrefix)
		report.Events = append(report.Events, event)
	}
	slices.SortStableFunc(report.Events, func(a, b machine.Event) int { return a.Time.Compare(b.Time) })
	return report, lines.Err()
}
