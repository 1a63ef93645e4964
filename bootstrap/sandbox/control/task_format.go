//go:build linux

package control

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
	"time"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/guest/wire"
)

// A supervisor outlives upgrades of the agent. One of Protocol 1 knows only
// firstTask, ignores other fields, and answers an empty task with success. So a
// task travels as a firstTask if that holds all of it. For any other the request
// names the Protocol that it needs, and the daemon keeps it from older supervisors.

// ErrOldSupervisor refuses a task that a sandbox's supervisor is too old for.
var ErrOldSupervisor = errors.New("this sandbox was started by an earlier release of sandfleet, which cannot do that: create a new sandbox")

// firstTask is a Task in the format of Protocol 1.
type firstTask struct {
	Secrets []wire.Secret `json:"secrets,omitempty"`
	Keep    bool          `json:"keep,omitempty"`
	Timeout time.Duration `json:"timeout,omitempty"`
	Command *wire.Command `json:"command,omitempty"`
	CopyIn  wire.Text     `json:"copy_in,omitempty"`
	CopyOut wire.Text     `json:"copy_out,omitempty"`
	Stat    wire.Text     `json:"stat,omitempty"`
	Probe   bool          `json:"probe,omitempty"`
}

func (f firstTask) task() Task {
	t := Task{Kind: TaskNone, Secrets: f.Secrets, Keep: f.Keep, Timeout: f.Timeout}
	switch {
	case f.Probe:
		t.Kind = TaskProbe
	case f.Stat != "":
		t.Kind, t.Path = TaskStat, f.Stat
	case f.CopyIn != "":
		t.Kind, t.Path = TaskCopyIn, f.CopyIn
	case f.CopyOut != "":
		t.Kind, t.Path = TaskCopyOut, f.CopyOut
	case f.Command != nil:
		t.Kind, t.Command = TaskRun, f.Command
	}
	return t
}

// inFirstFormat also says whether nothing of the task was lost. It finds that
// out by converting back, so a field that is added to Task needs no change here.
func (t Task) inFirstFormat() (firstTask, bool) {
	f := firstTask{Secrets: t.Secrets, Keep: t.Keep, Timeout: t.Timeout, Command: t.Command, Probe: t.Kind == TaskProbe}
	switch t.Kind {
	case TaskStat:
		f.Stat = t.Path
	case TaskCopyIn:
		f.CopyIn = t.Path
	case TaskCopyOut:
		f.CopyOut = t.Path
	}
	return f, t.Path.IsUTF8() && (t.Command == nil || t.Command.FitsVersion1()) && reflect.DeepEqual(f.task(), t)
}

// taskFields is a Task without its methods.
type taskFields Task

// MarshalJSON implements json.Marshaler.
func (t Task) MarshalJSON() ([]byte, error) {
	if first, whole := t.inFirstFormat(); whole {
		return json.Marshal(first)
	}
	return json.Marshal(taskFields(t))
}

// UnmarshalJSON implements json.Unmarshaler. It refuses a field that it does not know.
func (t *Task) UnmarshalJSON(data []byte) error {
	decode := func(into any) error {
		decoder := json.NewDecoder(bytes.NewReader(data))
		decoder.DisallowUnknownFields()
		return decoder.Decode(into)
	}
	if first := new(firstTask); decode(first) == nil {
		*t = first.task()
		return nil
	}
	if err := decode((*taskFields)(t)); err != nil {
		return fmt.Errorf("%w (%w)", ErrOldSupervisor, err)
	}
	return nil
}
