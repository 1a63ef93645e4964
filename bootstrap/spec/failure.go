package spec

import (
	"errors"
	"fmt"
	"strings"
)

// Code sorts failures by what the caller should do about them.
type Code string

// The codes. A failure with no code is an ordinary failed step.
const (
	Unreachable Code = "unreachable" // no answer, or the connection was lost
	Untrusted   Code = "untrusted"   // the host key is unknown or has changed
	Denied      Code = "denied"      // authentication or sudo was refused
	NoAgent     Code = "no_agent"    // the agent is absent, or does not run
	Busy        Code = "busy"        // another apply holds the host
	Waiting     Code = "waiting"     // the host lacks a resource that this one needs
	HasPods     Code = "has_pods"    // the host cannot leave its pool without killing pods
	Foreign     Code = "foreign"     // the host belongs to another pool
	TooNew      Code = "too_new"     // the host's state has a newer format
)

// Failure is an error that says where it happened, why, and what to do.
type Failure struct {
	Code   Code   `json:"code,omitempty"`
	Step   string `json:"step,omitempty"`
	Cause  string `json:"cause"`
	Remedy string `json:"remedy,omitempty"`

	err error
}

// Fail describes a failed step, such as "verify the download". The remedy is
// one or more whole sentences, or empty. If cause already holds a Failure,
// its code and its remedy, which are the more specific, are kept.
func Fail(step string, cause error, remedy string) *Failure {
	f := &Failure{Step: step, Cause: cause.Error(), Remedy: remedy, err: cause}
	if inner, ok := errors.AsType[*Failure](cause); ok {
		f.Code = inner.Code
		f.Cause = strings.Replace(f.Cause, inner.Error(), inner.Reason(), 1)
		if inner.Remedy != "" {
			f.Remedy = inner.Remedy
		}
	}
	return f
}

// AsFailure describes any error as a Failure.
func AsFailure(err error) *Failure { return Fail("", err, "") }

// CodeOf returns the code of the Failure in err, or "".
func CodeOf(err error) Code {
	if f, ok := errors.AsType[*Failure](err); ok {
		return f.Code
	}
	return ""
}

// With sets the code and returns f.
func (f *Failure) With(code Code) *Failure {
	f.Code = code
	return f
}

// Reason is the step and the cause, without the remedy.
func (f *Failure) Reason() string {
	if f.Step == "" {
		return f.Cause
	}
	return f.Step + ": " + f.Cause
}

func (f *Failure) Error() string {
	if f.Remedy == "" {
		return f.Reason()
	}
	return strings.TrimSuffix(f.Reason(), ".") + ". " + f.Remedy
}

func (f *Failure) Unwrap() error { return f.err }

// NewerFormat is the refusal to touch state that a later release wrote.
func NewerFormat(format int) *Failure {
	cause := fmt.Errorf("it has format %d, and this release knows formats up to %d", format, Format)
	return Fail("read the host's state", cause, "Upgrade the provider.").With(TooNew)
}
