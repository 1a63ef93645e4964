//go:build linux

package cli

import (
	"errors"
	"fmt"
	"io"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/spec"
)

// Exit codes that every command shares. The larger ones follow sysexits.h.
const (
	exitFailure = 1
	exitUsage   = 64
	exitDenied  = 77
)

// exitError ends the command with a code. With no err it prints nothing.
type exitError struct {
	code int
	err  error
}

func (e *exitError) Error() string {
	if e.err == nil {
		return fmt.Sprintf("exit code %d", e.code)
	}
	return e.err.Error()
}

func (e *exitError) Unwrap() error { return e.err }

// report prints an error and returns its exit code.
func report(err error, stderr io.Writer) int {
	code := exitFailure
	switch exit, ok := errors.AsType[*exitError](err); {
	case err == nil:
		return 0
	case ok && exit.err == nil:
		return exit.code
	case ok:
		code = exit.code
	case spec.CodeOf(err) == spec.Denied:
		code = exitDenied
	}
	_, _ = fmt.Fprintln(stderr, "sandfleet:", err)
	return code
}
