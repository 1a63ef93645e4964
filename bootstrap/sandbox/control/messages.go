//go:build linux

package control

import (
	"time"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/guest/wire"
)

// Format is the version of the messages, and of the reports made from them. A
// supervisor outlives upgrades of the agent, so fields may only be added.
const Format = 1

// An Op is what a caller asks of the daemon.
type Op string

// The operations. A Task follows the first two.
const (
	OpStart    Op = "start"    // Target is a profile
	OpUse      Op = "use"      // Target is a sandbox
	OpKill     Op = "kill"     // Target is a sandbox
	OpEvidence Op = "evidence" // Target is a sandbox, running or not
	OpList     Op = "list"
)

// A Request opens a connection to the daemon.
type Request struct {
	Format int    `json:"format"`
	Op     Op     `json:"op"`
	Target string `json:"target,omitempty"`
	// Name is what to call the sandbox that OpStart makes.
	Name string `json:"name,omitempty"`
}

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
}

// A State is a stage in a sandbox's life.
type State string

// The states. A sandbox of a warm pool is warming, then warm, then running.
const (
	Warming  State = "warming"
	Warm     State = "warm"
	Starting State = "starting"
	Running  State = "running"
	Ending   State = "ending"
)

// Sandbox describes one sandbox to a caller.
type Sandbox struct {
	ID      string `json:"id"`
	Profile string `json:"profile"`
	State   State  `json:"state"`
	*Claim
}

// A Claim gives a sandbox to a caller.
type Claim struct {
	Name    string    `json:"name,omitempty"`
	Owner   uint32    `json:"owner_uid"`
	Started time.Time `json:"started"`
	// Deadline is zero for an unlimited lifetime.
	Deadline time.Time `json:"deadline,omitzero"`
}

// An Order opens a connection to a supervisor, whose socket only root reaches.
type Order struct {
	Kind OrderKind `json:"kind"`
	// Claim comes with the first OrderServe.
	Claim *Claim `json:"claim,omitempty"`
	// Claimed tells a supervisor with OrderWatch that its claim has been sent.
	// If none arrived, the sender died in between and nobody wants the sandbox.
	Claimed bool `json:"claimed,omitempty"`
	// Result is how OrderStop ends the sandbox.
	Result *Result `json:"result,omitempty"`
}

// An OrderKind is what an Order asks for.
type OrderKind string

// The kinds of order.
const (
	// OrderServe bears a caller's connection, with its Task unread.
	OrderServe OrderKind = "serve"
	// OrderWatch is answered with a Status at each change. The connection
	// closes when the supervisor exits.
	OrderWatch OrderKind = "watch"
	// OrderFlush closes the connection once the evidence file is up to date.
	OrderFlush OrderKind = "flush"
	OrderStop  OrderKind = "stop"
)

// A Status is a supervisor's news. Each has one field set.
type Status struct {
	Booted bool `json:"booted,omitempty"`
	// Startup is the time from the claim until the sandbox was usable.
	Startup time.Duration `json:"startup,omitempty"`
	// End is why the sandbox ended.
	End *Result `json:"end,omitempty"`
}
