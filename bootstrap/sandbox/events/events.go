//go:build linux

// Package events records who started, ran and ended what on a host: a JSON
// object a line, bounded on disk, with a copy in systemd's journal. The daemon
// and the supervisors all append to it, and none ever waits for another.
package events

import (
	"encoding/json"
	"errors"
	"log/slog"
	"os"
	"path/filepath"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/host/layout"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/sandbox/control"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/spec"
)

// Format is the version of an Event.
const Format = 1

const (
	// maxFileBytes bounds each of the log's two files.
	maxFileBytes = 8 << 20
	// maxCommandBytes bounds the words of a command that are kept.
	maxCommandBytes = 2048
)

// A Kind says what happened.
type Kind string

// The kinds. The last two are about the host, and name no sandbox.
const (
	Start    Kind = "start"
	Run      Kind = "run"
	Extend   Kind = "extend"
	Pause    Kind = "pause" // Message is the cause
	Resume   Kind = "resume"
	Snapshot Kind = "snapshot" // Message is the snapshot's ID
	End      Kind = "end"
	Drain    Kind = "drain"
	Undrain  Kind = "undrain"
)

// An Event is one line of the log. It holds no key, token or variable.
type Event struct {
	Format int       `json:"format"`
	Time   time.Time `json:"time"`
	Kind   Kind      `json:"kind"`

	Sandbox string `json:"sandbox,omitempty"`
	Name    string `json:"name,omitempty"`
	Profile string `json:"profile,omitempty"`
	control.Owner
	// By is who asked for it, and nil for what the host did by itself.
	By *control.Caller `json:"by,omitempty"`

	// Labels come with Start, and Deadline also with Extend.
	Labels   map[string]string `json:"labels,omitempty"`
	Deadline time.Time         `json:"deadline,omitzero"`
	// Command comes with Run, and so does User unless it is the profile's.
	Command []string `json:"command,omitempty"`
	User    string   `json:"user,omitempty"`
	// The rest come with End, and Message also with Pause and Snapshot.
	Outcome    control.Outcome `json:"outcome,omitempty"`
	ExitCode   *int            `json:"exit_code,omitempty"`
	Message    string          `json:"message,omitempty"`
	CPUSeconds float64         `json:"cpu_seconds,omitempty"`
}

// About starts an event about a sandbox.
func About(kind Kind, id, profile string, claim *control.Claim) Event {
	return Event{Kind: kind, Sandbox: id, Profile: profile, Name: claim.Name, Owner: claim.Owner}
}

func currentFile() string  { return filepath.Join(layout.Data, "events", "current.jsonl") }
func previousFile() string { return filepath.Join(layout.Data, "events", "previous.jsonl") }

// Record adds an event. A log that cannot be written must not stop a sandbox,
// so a failure is only logged; the journal still gets its copy.
func Record(e Event) {
	e.Format, e.Time, e.Command = Format, time.Now().UTC(), shorten(e.Command)
	e.Message = spec.Printable(e.Message)
	line, err := json.Marshal(e)
	if err == nil {
		copyToJournal(e, line)
		err = appendLine(append(line, '\n'))
	}
	if err != nil {
		slog.Warn("could not record an event", "error", err)
	}
}

func shorten(words []string) []string {
	room := maxCommandBytes
	for i, word := range words {
		if len(word) >= room {
			return append(words[:i:i], word[:room]+"...")
		}
		room -= len(word) + 1
	}
	return words
}

// appendLine relies on O_APPEND to keep the lines of several processes apart.
func appendLine(line []byte) error {
	open := func() (*os.File, error) { return os.OpenFile(currentFile(), os.O_RDWR|os.O_APPEND|os.O_CREATE, 0o600) }
	file, err := open()
	if errors.Is(err, os.ErrNotExist) {
		_ = os.Mkdir(filepath.Dir(currentFile()), 0o700) // a failure shows in the next open
		file, err = open()
	}
	if err != nil {
		return err
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return err
	}
	// A full disk or a power cut may have left half a line.
	last := []byte{'\n'}
	if _, _ = file.ReadAt(last, max(info.Size()-1, 0)); last[0] != '\n' {
		line = append([]byte{'\n'}, line...)
	}
	if _, err := file.Write(line); err != nil {
		return err
	}
	// Of the writers that find the file full, the one that gets the lock renames it.
	if info.Size() >= maxFileBytes && unix.Flock(int(file.Fd()), unix.LOCK_EX|unix.LOCK_NB) == nil && isAt(file, currentFile()) {
		return os.Rename(currentFile(), previousFile())
	}
	return nil
}

// isAt says whether path still names the open file.
func isAt(file *os.File, path string) bool {
	open, openErr := file.Stat()
	named, namedErr := os.Stat(path)
	return openErr == nil && namedErr == nil && os.SameFile(open, named)
}
