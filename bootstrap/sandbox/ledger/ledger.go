//go:build linux

// Package ledger lists the sandboxes that exist on a host, a directory each
// under /run. An entry is made before anything else of its sandbox and removed
// after everything else, so whatever a crash leaves can be found from here.
package ledger

import (
	"crypto/rand"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"strings"
	"time"
	"unicode"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/host/layout"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/host/store"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/sandbox/control"
)

const (
	entryFile  = "entry.json"
	socketFile = "socket"
	endingFile = "ending"

	idBytes = 6
)

// An ID names one sandbox.
type ID string

// NewID returns a random ID. It has a letter, because it becomes a hostname, and
// the C library takes a name of digits alone for a malformed address.
func NewID() ID {
	for {
		var raw [idBytes]byte
		_, _ = rand.Read(raw[:]) // never fails
		if id := hex.EncodeToString(raw[:]); strings.ContainsFunc(id, unicode.IsLetter) {
			return ID(id)
		}
	}
}

// IsID says whether text has the form of an ID.
func IsID(text string) bool {
	return len(text) == 2*idBytes && strings.Trim(text, "0123456789abcdef") == ""
}

// Unit is the systemd unit that holds all of the sandbox's processes.
func (id ID) Unit() string { return "sandfleet-sandbox-" + string(id) + ".service" }

// Socket is where the sandbox's supervisor listens.
func (id ID) Socket() string { return id.path(socketFile) }

// Dir is the sandbox's directory on disk.
func (id ID) Dir() string { return filepath.Join(layout.Sandboxes, string(id)) }

// ImageDir is where a sandbox with no image of its own has one made.
func (id ID) ImageDir() string { return id.Dir() + ".image" }

func (id ID) path(name string) string { return filepath.Join(layout.Ledger, string(id), name) }

// Exists says whether anything may be left of the sandbox.
func (id ID) Exists() bool { return exists(id.path("")) }

// MarkEnding gives up the sandbox's claim on the host's capacity. It is a file
// and not a message, so that it is in force before the caller hears of the end
// and starts the next sandbox.
func (id ID) MarkEnding() error { return os.WriteFile(id.path(endingFile), nil, 0o600) }

// Ending says whether MarkEnding has been called, or the sandbox is gone.
func (id ID) Ending() bool { return exists(id.path(endingFile)) || !exists(id.path(entryFile)) }

// Remove deletes the entry.
func (id ID) Remove() error {
	// This goes first, or Ending would be false for a moment. RemoveAll reports a failure.
	_ = os.Remove(id.path(entryFile))
	return os.RemoveAll(id.path(""))
}

func exists(path string) bool {
	_, err := os.Lstat(path)
	return !errors.Is(err, fs.ErrNotExist)
}

// An Entry describes one sandbox.
type Entry struct {
	Format  int       `json:"format"`
	ID      ID        `json:"id"`
	Created time.Time `json:"created"`
	Recipe  Recipe    `json:"recipe"`
	// Protocol is the control.Protocol of the agent that started the sandbox.
	Protocol int `json:"protocol,omitempty"`
	// Warm marks a sandbox that was started before anyone asked for it.
	Warm bool `json:"warm,omitempty"`
	// Proof marks a sandbox that an apply runs, outside admission.
	Proof bool           `json:"proof,omitempty"`
	Claim *control.Claim `json:"claim,omitempty"`
	// Tokens are those of a sandbox of the API. Only root can read an entry.
	Tokens control.Tokens `json:"tokens,omitzero"`

	// From is the ID of the snapshot that the sandbox starts from. It is the
	// sandbox's own if that wakes from a pause.
	From string `json:"from,omitempty"`
	// Export marks a sandbox that only writes out the files of From.
	Export bool `json:"export,omitempty"`
	// DeadEnd gives a sandbox with no policy an interface that leads nowhere,
	// because the machine that it is restored from had one.
	DeadEnd bool `json:"dead_end,omitempty"`
}

// LatestDeadline is where a claim's max_lifetime ends, and zero if there is no such limit.
func (e Entry) LatestDeadline(claim *control.Claim) time.Time {
	if longest := e.Recipe.Profile.Limits.MaxLifetime; longest > 0 {
		return claim.Started.Add(longest + claim.TimePaused)
	}
	return time.Time{}
}

// FinalDeadline is when the supervisor ends the sandbox. A sandbox that pauses at
// its deadline is paused by the daemon, so its supervisor enforces only max_lifetime.
func (e Entry) FinalDeadline(claim *control.Claim) time.Time {
	if claim.Renewal > 0 {
		return e.LatestDeadline(claim)
	}
	return claim.Deadline
}

// Wakes says whether the sandbox starts from its own pause.
func (e Entry) Wakes() bool { return e.From == string(e.ID) }

// NewEntry describes a sandbox that does not exist yet.
func NewEntry(recipe Recipe) Entry {
	return Entry{Format: control.Format, Protocol: control.Protocol, ID: NewID(), Created: time.Now(), Recipe: recipe}
}

// Create adds the entry, and returns the supervisor's listening socket. Both
// appear at once, so an entry whose socket refuses connections is a dead one.
func (e Entry) Create() (*os.File, error) {
	staging := filepath.Join(layout.Ledger, "."+string(e.ID))
	if err := errors.Join(os.MkdirAll(layout.Run, 0o755), os.MkdirAll(staging, 0o700)); err != nil {
		return nil, err
	}
	defer os.RemoveAll(staging)
	listener, err := net.ListenUnix("unix", &net.UnixAddr{Net: "unix", Name: filepath.Join(staging, socketFile)})
	if err != nil {
		return nil, err
	}
	defer listener.Close()
	if err := e.write(filepath.Join(staging, entryFile)); err != nil {
		return nil, err
	}
	if err := os.Rename(staging, e.ID.path("")); err != nil {
		return nil, err
	}
	return listener.File()
}

// Update replaces the entry. Nothing is synced: a reboot ends every sandbox.
func (e Entry) Update() error {
	staged := e.ID.path("." + entryFile)
	if err := e.write(staged); err != nil {
		return err
	}
	return os.Rename(staged, e.ID.path(entryFile))
}

func (e Entry) write(path string) error {
	data, err := json.Marshal(e)
	if err != nil {
		return err
	}
	return os.WriteFile(path, data, 0o600)
}

// Read returns a sandbox's entry. Its ID is set even with an error.
func Read(id ID) (Entry, error) {
	entry := Entry{ID: id}
	if err := store.ReadJSON(id.path(entryFile), &entry); err != nil {
		return entry, fmt.Errorf("read the entry of sandbox %s: %w", id, err)
	}
	return entry, nil
}

// List returns the IDs of all entries.
func List() ([]ID, error) {
	files, err := os.ReadDir(layout.Ledger)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	var ids []ID
	for _, file := range files {
		if IsID(file.Name()) {
			ids = append(ids, ID(file.Name()))
		}
	}
	return ids, nil
}

// RemoveStrays deletes the directories that belong to no entry: those on disk
// after a power cut, and entries whose maker died while it wrote them.
func RemoveStrays() error {
	var problems []error
	dirs, _ := filepath.Glob(filepath.Join(layout.Sandboxes, "*"))
	for _, dir := range dirs {
		if id, _, _ := strings.Cut(filepath.Base(dir), "."); IsID(id) && !ID(id).Exists() {
			problems = append(problems, os.RemoveAll(dir))
		}
	}
	staged, _ := filepath.Glob(filepath.Join(layout.Ledger, ".*"))
	for _, dir := range staged {
		if info, err := os.Lstat(dir); err == nil && time.Since(info.ModTime()) > time.Minute {
			problems = append(problems, os.RemoveAll(dir))
		}
	}
	return errors.Join(problems...)
}
