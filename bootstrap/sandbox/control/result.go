//go:build linux

package control

import (
	"errors"
	"fmt"
	"slices"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/guest/wire"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/spec"
)

// An Outcome says how a task ended. Unlike an exit code, it cannot be mimicked
// by the command's own exit status.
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
	Denied      Outcome = "denied"        // the caller may not use this host
	Failed      Outcome = "error"         // sandfleet could not do what was asked
)

// The exit codes that sandfleet chooses itself. They follow sysexits.h,
// timeout(1) and the shell.
const (
	ExitPortClosed    = 69
	ExitRefused       = 75
	ExitDenied        = 77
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
type Result struct { //nolint:errname // most results are no error
	Format   int     `json:"format"`
	Outcome  Outcome `json:"outcome"`
	ExitCode int     `json:"exit_code"`
	Signal   int     `json:"signal,omitempty"`
	// LimitsHit are those that the sandbox ran into during the task, whether
	// or not that ended it.
	LimitsHit []string `json:"limits_hit,omitempty"`
	// Message explains every outcome but Exited and Signaled.
	Message string `json:"message,omitempty"`
	// Hint is a likely remedy for a command that failed by itself.
	Hint string `json:"hint,omitempty"`
	// Reason is set if the daemon turned the request down.
	Reason Reason `json:"reason,omitempty"`

	ID   string `json:"id,omitempty"`
	Name string `json:"name,omitempty"`
	// Start is "warm" or "cold" for the task that started the sandbox.
	Start   string  `json:"start,omitempty"`
	Seconds float64 `json:"seconds,omitempty"`
	// State is "running" if that task left the sandbox running. Outcome is the
	// task's own, so it is "exited" even then.
	State State `json:"state,omitempty"`
}

// Error makes a Result usable as an error, and as the cause of a context's end.
func (r *Result) Error() string {
	if r.Message == "" {
		return fmt.Sprintf("exit code %d", r.ExitCode)
	}
	return r.Message
}

// Done is the result of a task that succeeded.
func Done() *Result { return &Result{Format: Format, Outcome: Exited} }

var exitCodes = map[Outcome]int{
	TimedOut:    ExitTimeout,
	Expired:     ExitTimeout,
	OutOfMemory: ExitKilled,
	Killed:      ExitKilled,
	Interrupted: ExitKilled,
	NotStarted:  ExitNotExecutable,
	Refused:     ExitRefused,
	Denied:      ExitDenied,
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

// ResultOf returns a copy of the Result in err, or else describes err as one.
func ResultOf(err error) *Result {
	switch r, ok := errors.AsType[*Result](err); {
	case err == nil:
		return Done()
	case ok:
		clone := *r
		return &clone
	case spec.CodeOf(err) == spec.Denied, wire.CodeOf(err) == wire.OtherUser:
		return Endf(Denied, "%v", err)
	case wire.CodeOf(err) == wire.PortClosed:
		r = Endf(Failed, "%v", err)
		r.ExitCode = ExitPortClosed
		return r
	default:
		return Endf(Failed, "%v", err)
	}
}

// ResultOfStart is ResultOf for the error of a command that was to start.
func ResultOfStart(err error) *Result {
	refusal, ok := errors.AsType[*wire.Error](err)
	if !ok || refusal.Code == wire.OtherUser {
		return ResultOf(err)
	}
	r := Endf(NotStarted, "%s", refusal.Message)
	if refusal.Code == wire.NotFound {
		r.ExitCode = ExitNotFound
	}
	return r
}

// ResultOfExit describes a command's end as its guest reported it.
func ResultOfExit(exit wire.Exit) *Result {
	r := &Result{Format: Format, Outcome: Exited, ExitCode: exit.Code, Signal: exit.Signal}
	switch {
	case exit.TimedOut:
		r = Endf(TimedOut, "the command's timeout ran out")
	case exit.Hits.Memory && exit.Code == ExitKilled:
		r = Endf(OutOfMemory, "the sandbox ran out of memory, and the command was killed")
	case exit.Signal != 0:
		r.Outcome = Signaled
	case exit.WantedRoot:
		r.Hint = `the image's user is root, and the command ran as an unprivileged user instead: ` +
			`if it needs root, set user = "root" on the profile, or allow_root = true for --user root`
	}
	r.AddHits(map[string]bool{LimitMemory: exit.Hits.Memory, LimitDisk: exit.Hits.Disk, LimitPids: exit.Hits.Pids})
	return r
}

// AddHits adds to LimitsHit the limits that are true.
func (r *Result) AddHits(hits map[string]bool) {
	limits := slices.Clone(r.LimitsHit) // a copy of a Result shares the original's
	for limit, hit := range hits {
		if hit {
			limits = append(limits, limit)
		}
	}
	slices.Sort(limits)
	r.LimitsHit = slices.Compact(limits)
}

// CutShort says whether the task was ended from outside the sandbox.
func (r *Result) CutShort() bool {
	return r.Outcome == TimedOut || r.Outcome == Expired || r.Outcome == Killed
}

// Err is nil for a task that succeeded, and otherwise r.
func (r *Result) Err() error {
	if r.ExitCode == 0 {
		return nil
	}
	return r
}

// Expiry is the end of a sandbox at its deadline.
func Expiry(limits spec.Limits) *Result {
	return Endf(Expired, "the sandbox reached its max_lifetime of %s", limits.MaxLifetime)
}
