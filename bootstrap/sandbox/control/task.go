//go:build linux

package control

import (
	"time"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/guest/wire"
)

// A Task is what a caller asks of a supervisor. At most one of Command,
// CopyIn, CopyOut, Stat and Probe is set.
type Task struct {
	// Secrets and Keep count only with OpStart. Without Keep the sandbox ends
	// with the task.
	Secrets []wire.Secret `json:"secrets,omitempty"`
	Keep    bool          `json:"keep,omitempty"`

	Timeout time.Duration `json:"timeout,omitempty"`

	Command *wire.Command `json:"command,omitempty"`
	// CopyIn is the directory into which to unpack standard input.
	CopyIn string `json:"copy_in,omitempty"`
	// CopyOut is the path to write to standard output as an archive.
	CopyOut string `json:"copy_out,omitempty"`
	Stat    string `json:"stat,omitempty"`
	// Probe runs the init's self-test, which needs no program in the image.
	Probe bool `json:"probe,omitempty"`
}

// A Steer is what a caller may send while its command runs.
type Steer struct {
	Signal int        `json:"signal,omitempty"`
	Resize *wire.Size `json:"resize,omitempty"`
}

// A Reply goes to a caller. One without a Result bears the three pipes of a
// task's stdio, and is followed by one with. The answer to OpEvidence bears the
// evidence file.
type Reply struct {
	Result    *Result       `json:"result,omitempty"`
	Kind      wire.FileKind `json:"kind,omitempty"`
	Sandboxes []Sandbox     `json:"sandboxes,omitempty"`
	Tenant    *Tenant       `json:"tenant,omitempty"`
}
