//go:build linux

// Package snapshot keeps paused sandboxes and saved ones on a host's disk, a
// directory each. A directory is written and synced elsewhere, and appears and
// disappears by a rename, so after any crash a snapshot is whole or absent.
package snapshot

import (
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/guest/wire"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/host/layout"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/host/store"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/sandbox/control"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/sandbox/ledger"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/spec"
)

// Format is the version of a Record.
const Format = 1

const (
	recordFile = "snapshot.json"
	machineDir = "machine"
	stagingDir = "staging"
)

// A Kind is one of the two directories of snapshots.
type Kind string

// The kinds.
const (
	// Paused has the sandboxes that are paused, by their IDs. A sandbox that has no
	// supervisor is paused if it is there, and has ended otherwise.
	Paused Kind = "paused"
	// Saved has the snapshots that sandboxes start from.
	Saved Kind = "saved"
)

// A Record describes one snapshot.
type Record struct {
	Format int `json:"format"`
	control.Snapshot
	ForFork bool `json:"for_fork,omitempty"`
	// Network says that the machine has an interface.
	Network bool `json:"network,omitempty"`
	// Entry is the sandbox as it was, with the runtime and image that it needs.
	Entry ledger.Entry `json:"entry"`
	// Secrets are those in the saved memory, for the evidence to go on blanking.
	Secrets [][]byte `json:"secrets,omitempty"`
	// Credentials names those that the sandbox had brought. Their values are never saved.
	Credentials spec.OwnCredentials `json:"credentials,omitzero"`
	// Env holds the variables that its caller set. A files-only snapshot has none,
	// unless it is a paused sandbox, which needs them to wake.
	Env   wire.Strings        `json:"env,omitempty"`
	Files map[string]checksum `json:"files"`
}

func (k Kind) dir(id string) string { return filepath.Join(layout.Snapshots, string(k), id) }

// Has says whether there is a snapshot with an ID.
func (k Kind) Has(id string) bool {
	_, err := os.Lstat(k.dir(id))
	return err == nil
}

// IDs lists the snapshots of a kind.
func (k Kind) IDs() []string {
	entries, _ := os.ReadDir(k.dir("")) // absent until the first snapshot
	var ids []string
	for _, entry := range entries {
		if ledger.IsID(entry.Name()) {
			ids = append(ids, entry.Name())
		}
	}
	return ids
}

// Read returns a snapshot's record. One that cannot be read has Damage, and
// belongs to root, who can remove it.
func (k Kind) Read(id string) Record {
	var r Record
	err := store.ReadJSON(filepath.Join(k.dir(id), recordFile), &r)
	switch {
	case r.Format > Format:
		err = fmt.Errorf("it has format %d, which a later release wrote", r.Format)
	case err == nil && (r.ID != id || r.Entry.Claim == nil || len(r.Files) == 0):
		err = fmt.Errorf("%s does not describe it", recordFile)
	case err == nil:
		return r
	}
	return Record{
		Snapshot: control.Snapshot{ID: id, Damage: spec.Printable(err.Error())},
		Entry:    ledger.Entry{ID: ledger.ID(id), Claim: &control.Claim{}},
	}
}

// All reads the records of a kind, oldest first.
func (k Kind) All() []Record {
	var records []Record
	for _, id := range k.IDs() {
		if r := k.Read(id); r.Damage == "" || k.Has(id) { // it may just have been removed
			records = append(records, r)
		}
	}
	slices.SortFunc(records, func(a, b Record) int { return a.Created.Compare(b.Created) })
	return records
}

// Open checks a snapshot, and returns its record and the directory of its
// machine. Until release is called, Remove leaves the files alone.
func (k Kind) Open(id string) (r Record, machine string, release func(), err error) {
	pin, err := store.Pin(k.dir(id))
	if err != nil {
		return r, "", nil, control.Endf(control.Failed, "snapshot %s has been removed", id).Because(control.ReasonNotFound)
	}
	r, machine = k.Read(id), filepath.Join(k.dir(id), machineDir)
	if err := verify(machine, r.Files); err != nil {
		r.Damage = err.Error()
	}
	if r.Damage != "" {
		_ = pin.Close()
		return r, "", nil, k.Damaged(r)
	}
	return r, machine, func() { _ = pin.Close() }, nil
}

// Damaged is the refusal of a record with Damage.
func (k Kind) Damaged(r Record) *control.Result {
	what, remove := "snapshot", "snapshot rm"
	if k == Paused {
		what, remove = "the snapshot of paused sandbox", "kill"
	}
	if what += " " + r.ID; r.Name != "" {
		what += fmt.Sprintf(" (%q)", r.Name)
	}
	return control.Endf(control.Failed, "%s is damaged: %s: restore its files from a backup, or remove it with `sandfleet %s %s`",
		what, r.Damage, remove, r.ID).Because(control.ReasonDamaged)
}

// InUse says whether someone has a snapshot open.
func (k Kind) InUse(id string) bool { return store.IsPinned(k.dir(id)) }

// Remove takes a snapshot away for good, once nobody is starting from it. Its files
// are deleted in the background, or else by Sweep.
func (k Kind) Remove(id string) error {
	lock, err := store.LockAlone(k.dir(id))
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	defer lock.Close()
	// The new name is in the same directory, so a full disk does not stop it.
	trash := k.dir("." + rand.Text()[:8])
	if err := store.Rename(k.dir(id), trash); err != nil {
		return err
	}
	go os.RemoveAll(trash) //nolint:errcheck // Sweep tries again
	return nil
}

// RemoveProfile removes what was made from a profile that is being destroyed.
func RemoveProfile(name, token string) error {
	tokens, err := ledger.ProfileTokens()
	if err != nil {
		return err
	}
	var problems []error
	for _, kind := range []Kind{Paused, Saved} {
		for _, r := range kind.All() {
			switch {
			case !r.Entry.Recipe.OfProfile(name, token, tokens):
			case kind == Saved && kind.InUse(r.ID): // an export may take any time, so the daemon's sweep removes it
				r.Expires = time.Now()
				problems = append(problems, kind.Rewrite(r))
			default:
				problems = append(problems, kind.Remove(r.ID))
			}
		}
	}
	return errors.Join(append(problems, Sweep())...)
}

// Sweep deletes what a crash left half written or half deleted.
func Sweep() error {
	var problems []error
	trash, _ := filepath.Glob(filepath.Join(layout.Snapshots, "*", ".*"))
	for _, dir := range trash {
		problems = append(problems, os.RemoveAll(dir))
	}
	for _, id := range Kind(stagingDir).IDs() {
		if !ledger.ID(id).Exists() {
			problems = append(problems, Discard(ledger.ID(id)))
		}
	}
	return errors.Join(problems...)
}
