//go:build linux

package evidence

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/runtimes/machine"
)

const (
	// kindBudget is the room for each kind of event in one file. With a budget
	// each, a flood of opened files cannot hide the programs that follow it.
	kindBudget = 2 << 20

	maxText = 1024
	maxArgs = 64
	// maxLine allows for JSON's longest escape of every byte.
	maxLine = 6*maxText*(maxArgs+4) + 1024
)

// A Recorder writes one sandbox's evidence. It is safe for concurrent use.
type Recorder struct {
	secrets Blanker

	mu      sync.Mutex
	file    *os.File
	spent   map[machine.EventKind]int
	dropped map[machine.EventKind]uint64
	// torn is set after a failed write, which may have left half a line.
	torn bool
}

// Create starts a file. The secrets are blanked wherever the workload puts
// them as they are, such as in a program's arguments.
func (s Store) Create(header Header, secrets [][]byte) (*Recorder, error) {
	if err := os.MkdirAll(s.Dir, 0o700); err != nil {
		return nil, err
	}
	file, err := os.OpenFile(filepath.Join(s.Dir, header.ID+suffix), os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return nil, err
	}
	header.Format = Format
	if err := json.NewEncoder(file).Encode(header); err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return newRecorder(file, secrets), nil
}

func newRecorder(file *os.File, secrets [][]byte) *Recorder {
	return &Recorder{
		secrets: NewBlanker(secrets),
		file:    file,
		spent:   map[machine.EventKind]int{},
		dropped: map[machine.EventKind]uint64{},
	}
}

// Record stores an event, or counts it as dropped.
func (r *Recorder) Record(event machine.Event) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.spent[event.Kind] >= kindBudget || !r.write(event) {
		r.dropped[event.Kind] += max(event.Count, 1)
	}
}

// Flush stores the counts of dropped events.
func (r *Recorder) Flush() {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.spent[machine.EventDropped] < kindBudget {
		r.writeDropped()
	}
}

// Close stores the counts of dropped events and how the sandbox ended, even if
// their budgets are used up.
func (r *Recorder) Close(ending string) error { return r.close(EndedPrefix + ending) }

func (r *Recorder) close(last string) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.writeDropped()
	r.write(machine.Event{Kind: machine.EventLifecycle, Detail: last})
	return errors.Join(r.file.Sync(), r.file.Close())
}

func (r *Recorder) writeDropped() {
	for _, kind := range slices.Sorted(maps.Keys(r.dropped)) {
		if r.write(machine.Event{Kind: machine.EventDropped, Count: r.dropped[kind], Detail: "no room for more " + string(kind) + " events"}) {
			delete(r.dropped, kind)
		}
	}
}

func (r *Recorder) write(event machine.Event) bool {
	if event.Time.IsZero() {
		event.Time = time.Now()
	}
	event.Time = event.Time.UTC()
	// Detail is our own text, which a caller must not be able to blank.
	event.Path, event.Address, event.Detail = r.clean(event.Path), r.clean(event.Address), cut(event.Detail)
	args := event.Args
	event.Args = nil
	for _, arg := range args[:min(len(args), maxArgs)] {
		event.Args = append(event.Args, r.clean(arg))
	}
	if len(args) > maxArgs {
		event.Args = append(event.Args, fmt.Sprintf("[%d more]", len(args)-maxArgs))
	}
	line, err := json.Marshal(event)
	if err != nil {
		return false
	}
	if r.torn {
		line = append([]byte{'\n'}, line...)
	}
	n, err := r.file.Write(append(line, '\n'))
	r.spent[event.Kind] += n
	r.torn = err != nil
	return err == nil
}

func (r *Recorder) clean(text string) string { return cut(r.secrets.Blank(text)) }

func cut(text string) string {
	if len(text) > maxText {
		return text[:maxText] + "[cut]"
	}
	return text
}
