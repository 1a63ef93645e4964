//go:build linux

package control

import "fmt"

// An Outcome says how a task ended. Unlike an exit code, it cannot be forged
// or mimicked by the workload's own exit status.
type Outcome string

// The outcomes.
const (
	Exited      Outcome = "exited"        // the command ended by itself
	Signaled    Outcome = "signaled"      // a signal inside the sandbox ended it
	TimedOut    Outcome = "timeout"       // --timeout ran out
	Expired     Outcome = "lifetime"      // the profile's max_lifetime ran out
	OutOfMemory Outcome = "out_of_memory" // the memory limit ended it
	Killed      Outcome = "killed"        // the sandbox was ended from outside
	NotStarted  Outcome = "not_started"   // the command is missing or cannot be run
	Refused     Outcome = "refused"       // the host is full or draining
	Failed      Outcome = "error"         // sandfleet could not do what was asked
)

// The exit codes that sandfleet chooses itself. They follow sysexits.h,
// timeout(1) and the shell.
const (
	ExitRefused       = 75
	ExitTimeout       = 124
	ExitFailed        = 125
	ExitNotExecutable = 126
	ExitNotFound      = 127
	ExitKilled        = 137
)

// The limits that a Result may name.
const (
	LimitMemory   = "memory"
	LimitCPU      = "cpu"
	LimitPids     = "pids"
	LimitDisk     = "disk"
	LimitLifetime = "lifetime"
)

// Result is how a task ended, and the content of --result-file.
type Result struct {
	Format   int     `json:"format"`
	Outcome  Outcome `json:"outcome"`
	ExitCode int     `json:"exit_code"`
	Signal   int     `json:"signal,omitempty"`
	// LimitsHit are those that the sandbox ran into during the task, whether
	// or not that ended it.
	LimitsHit []string `json:"limits_hit,omitempty"`
	// Message explains every outcome but Exited and Signaled.
	Message string `json:"message,omitempty"`

	ID   string `json:"id,omitempty"`
	Name string `json:"name,omitempty"`
	// Start is "warm" or "cold" for the task that started the sandbox.
	Start   string  `json:"start,omitempty"`
	Seconds float64 `json:"seconds,omitempty"`
}

// Error makes a Result usable as the cause of a cancelled context.
func (r *Result) Error() string { return r.Message }

// Done is the result of a task that succeeded.
func Done() *Result { return &Result{Format: Format, Outcome: Exited} }

var exitCodes = map[Outcome]int{
	TimedOut:    ExitTimeout,
	Expired:     ExitTimeout,
	OutOfMemory: ExitKilled,
	Killed:      ExitKilled,
	NotStarted:  ExitNotExecutable,
	Refused:     ExitRefused,
	Failed:      ExitFailed,
}

// Endf is the result of a task that did not reach its own end.
func Endf(outcome Outcome, format string, args ...any) *Result {
	r := &Result{Format: Format, Outcome: outcome, ExitCode: exitCodes[outcome], Message: fmt.Sprintf(format, args...)}
	switch outcome {
	case Expired:
		r.LimitsHit = []string{LimitLifetime}
	case OutOfMemory:
		r.LimitsHit = []string{LimitMemory}
	}
	return r
}
