package spec

import "time"

// Service is a server that starts in each sandbox before a caller gets the sandbox.
type Service struct {
	Command []string `json:"command"`
	// ReadyPort must accept a connection, on the sandbox's loopback interface,
	// within ReadyTimeout.
	ReadyPort    uint16        `json:"ready_port"`
	ReadyTimeout time.Duration `json:"ready_timeout_ns"`
	// FromMemory starts sandboxes from a snapshot in which the service is up.
	FromMemory bool `json:"from_memory,omitempty"`
}

// DefaultReadyTimeout is that of a service that sets none.
const DefaultReadyTimeout = time.Minute
