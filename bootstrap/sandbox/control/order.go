//go:build linux

package control

import "time"

// Protocol is the version of the orders and tasks that this agent's supervisors
// understand. A sandbox's ledger entry records it. An entry without one is of
// version 1, whose supervisor ignores what it does not know.
const Protocol = 2

// An Order opens a connection to a supervisor, whose socket only root reaches.
type Order struct {
	Kind OrderKind `json:"kind"`
	// Claim comes with the first OrderServe.
	Claim *Claim `json:"claim,omitempty"`
	// Caller comes with every OrderServe.
	Caller Caller `json:"caller,omitzero"`
	// Claimed tells a supervisor with OrderWatch that its claim has been sent.
	// If none arrived, the sender died in between and nobody wants the sandbox.
	Claimed bool `json:"claimed,omitempty"`
	// Result is how OrderStop ends the sandbox, and how it ends at Deadline.
	Result *Result `json:"result,omitempty"`
	// Deadline comes with OrderDeadline.
	Deadline time.Time `json:"deadline,omitzero"`
	Save     *Save     `json:"save,omitempty"`
}

// A Caller is who is at the other end of a connection that changes hands.
type Caller struct {
	UID uint32 `json:"uid"`
	// Via is how a caller of the API proved its right. With AuthTraffic, the
	// supervisor must refuse every task but a connection to a port.
	Via AuthKind `json:"via,omitempty"`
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
	// OrderDeadline replaces the claim's deadline, and closes the connection
	// once the new one is in force. It needs Protocol 2.
	OrderDeadline OrderKind = "deadline"
)

// A Status is a change that a supervisor reports. Each has one field set.
type Status struct {
	Booted bool `json:"booted,omitempty"`
	// Startup is the time from the claim until the sandbox was usable.
	Startup time.Duration `json:"startup,omitempty"`
	// Idle asks for a pause, since nothing has used the sandbox for its profile's time.
	Idle bool `json:"idle,omitempty"`
	// End is why the sandbox ended.
	End *Result `json:"end,omitempty"`
}
