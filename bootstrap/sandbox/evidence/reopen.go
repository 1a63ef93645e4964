//go:build linux

package evidence

import (
	"bufio"
	"encoding/json"
	"errors"
	"os"
	"path/filepath"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/runtimes/machine"
)

// Reopen continues the file of a sandbox that was paused. What the file holds
// still counts against its bounds.
func (s Store) Reopen(id string, secrets [][]byte) (*Recorder, error) {
	file, err := os.OpenFile(filepath.Join(s.Dir, id+suffix), os.O_RDWR|os.O_APPEND, 0)
	if err != nil {
		return nil, err
	}
	r := newRecorder(file, secrets)
	r.torn = true // a power cut may have left half a line
	lines := bufio.NewScanner(file)
	for lines.Buffer(nil, maxLine); lines.Scan(); {
		var event struct{ Kind machine.EventKind }
		_ = json.Unmarshal(lines.Bytes(), &event) // the header, and a torn line, are of no kind
		r.spent[event.Kind] += len(lines.Bytes()) + 1
	}
	if err := lines.Err(); err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return r, nil
}

// Pause is Close for a sandbox that has not ended.
func (r *Recorder) Pause() error { return r.close("paused") }
