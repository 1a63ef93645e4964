package wire

import (
	"errors"
	"strings"
	"unicode"
)

// Error is a refusal by the guest. Any other error from a call means that the
// guest could not be reached, is gone, or broke the protocol.
type Error struct {
	Code    ErrorCode `json:"code,omitempty"`
	Message string    `json:"message"`
}

func (e *Error) Error() string { return e.Message }

// ErrorCode marks the refusals that callers tell apart.
type ErrorCode string

// The codes.
const (
	NotFound      ErrorCode = "not_found"      // the program: a shell's 127
	NotExecutable ErrorCode = "not_executable" // the program: a shell's 126

	NoSuchUser    ErrorCode = "no_such_user"
	OtherUser     ErrorCode = "other_user" // the profile lacks allow_root
	NoSuchCommand ErrorCode = "no_such_command"
	Ended         ErrorCode = "ended" // the command no longer runs
	InputClosed   ErrorCode = "input_closed"
	PortClosed    ErrorCode = "port_closed"

	NoSuchFile ErrorCode = "no_such_file"
	Exists     ErrorCode = "exists"
	Denied     ErrorCode = "denied" // by a file's permissions, or a read-only mount
	DiskFull   ErrorCode = "disk_full"
	WrongKind  ErrorCode = "wrong_kind" // a directory where a file is needed, or the reverse
)

// CodeOf returns the code of the guest's refusal in err, if there is one.
func CodeOf(err error) ErrorCode {
	if refusal, ok := errors.AsType[*Error](err); ok {
		return refusal.Code
	}
	return ""
}

// refusal is how a guest reports err. It is nil for nil.
func refusal(err error) *Error {
	if err == nil {
		return nil
	}
	message := err.Error()
	return &Error{Code: CodeOf(err), Message: message[:min(len(message), maxMessage)]}
}

// err returns the reply's refusal, made safe to print.
func (r Reply) err() error {
	if r.Error == nil {
		return nil
	}
	return &Error{Code: r.Error.Code, Message: printable(r.Error.Message)}
}

// ErrGone means that the connection to the guest ended.
var ErrGone = errors.New("the sandbox stopped answering")

// goneError is ErrGone with its cause, which may quote the guest.
type goneError struct{ cause error }

func gone(cause error) error { return goneError{cause} }

func (e goneError) Error() string { return ErrGone.Error() + ": " + printable(e.cause.Error()) }

// Is does not match io.EOF, which readers would take for a proper end.
func (e goneError) Is(target error) bool { return target == ErrGone }

func (e goneError) As(target any) bool { return errors.As(e.cause, target) }

const maxMessage = 1024

// printable makes a guest's text safe to show on one line of a terminal.
func printable(text string) string {
	return strings.Map(func(r rune) rune {
		if unicode.IsPrint(r) {
			return r
		}
		return ' '
	}, strings.TrimSpace(text[:min(len(text), maxMessage)]))
}
