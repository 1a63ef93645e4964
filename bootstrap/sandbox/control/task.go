//go:build linux

package control

import (
	"time"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/guest/wire"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/spec"
)

// A TaskKind says what a Task does, and so which of its fields count.
type TaskKind string

// The kinds of task.
const (
	TaskNone        TaskKind = "none"        // only start the sandbox
	TaskRun         TaskKind = "run"         // run Command, which ends with the caller
	TaskCopyIn      TaskKind = "copy_in"     // unpack standard input into the directory Path
	TaskCopyOut     TaskKind = "copy_out"    // write Path to standard output as an archive
	TaskStat        TaskKind = "stat"        // say what Path leads to
	TaskProbe       TaskKind = "probe"       // run the init's self-test, which needs no program in the image
	TaskCall        TaskKind = "call"        // connect the caller to the init for Call: see [Guest]
	TaskUsage       TaskKind = "usage"       // report Usage, which does not count as a use
	TaskCredentials TaskKind = "credentials" // change the sandbox's own credentials
	TaskExport      TaskKind = "export"      // write the files of the snapshot that the sandbox is from to standard output, as a layer
)

// A Task is what a caller asks of a supervisor. A supervisor refuses one with a
// kind or a field that it does not know.
type Task struct {
	Kind TaskKind `json:"kind"`

	// Secrets, Env and Keep count only with OpStart. Env holds NAME=value entries
	// for all of the sandbox's commands. Without Keep the sandbox ends with the task.
	Secrets []wire.Secret `json:"secrets,omitempty"`
	Env     wire.Strings  `json:"env,omitempty"`
	Keep    bool          `json:"keep,omitempty"`

	// Credentials count with OpStart and with TaskCredentials.
	Credentials *spec.OwnCredentials `json:"credentials,omitempty"`

	Timeout time.Duration `json:"timeout,omitempty"`

	Command *wire.Command `json:"command,omitempty"`
	Path    wire.Text     `json:"path,omitempty"`
	Call    *wire.Request `json:"call,omitempty"`
}

// A Steer is what a caller may send while its command runs.
type Steer struct {
	Signal int        `json:"signal,omitempty"`
	Resize *wire.Size `json:"resize,omitempty"`
}

// A Reply goes to a caller. One without a Result bears the three pipes of a
// task's stdio, or the socket of a TaskCall, and is followed by one with. The
// answer to OpEvidence bears the evidence file.
type Reply struct {
	Result    *Result       `json:"result,omitempty"`
	Kind      wire.FileKind `json:"kind,omitempty"`
	Usage     *Usage        `json:"usage,omitempty"`
	Sandboxes []Sandbox     `json:"sandboxes,omitempty"`
	Snapshots []Snapshot    `json:"snapshots,omitempty"`
	// Image answers TaskExport.
	Image  *spec.ImageConfig `json:"image,omitempty"`
	Tenant *Tenant           `json:"tenant,omitempty"`
}

// Usage is how busy a sandbox is. OpInfo gives the host's count of its CPU and memory.
type Usage struct {
	// Tasks counts the callers that are connected, and LastUsed is when the last one left.
	Tasks    int       `json:"tasks"`
	LastUsed time.Time `json:"last_used"`
	// Guest is zero for an init of version 1.
	Guest wire.Usage `json:"guest"`
}
