//go:build linux

package control

import "time"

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
