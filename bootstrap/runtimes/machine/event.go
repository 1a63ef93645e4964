//go:build linux

package machine

import "time"

// An EventKind says which fields of an Event are set.
type EventKind string

// Drivers report the first four kinds, and the supervisor the rest.
const (
	EventExec      EventKind = "exec"      // Path, Args
	EventOpen      EventKind = "open"      // Path, opened for writing
	EventConnect   EventKind = "connect"   // Address
	EventDropped   EventKind = "dropped"   // Count, since the last such event
	EventLifecycle EventKind = "lifecycle" // Detail
	EventEgress    EventKind = "egress"    // Address, Verdict, Detail
)

// An Event is one piece of evidence, observed from outside the workload. Its
// strings are chosen by the workload all the same.
type Event struct {
	// Time is the host's; the zero value stands for now.
	Time    time.Time `json:"time"`
	Kind    EventKind `json:"kind"`
	PID     int       `json:"pid,omitempty"`
	Path    string    `json:"path,omitempty"`
	Args    []string  `json:"args,omitempty"`
	Address string    `json:"address,omitempty"`
	Verdict string    `json:"verdict,omitempty"`
	Detail  string    `json:"detail,omitempty"`
	Count   uint64    `json:"count,omitempty"`
}

// Truncated ends a path or an argument that a driver has cut short.
const Truncated = "..."
