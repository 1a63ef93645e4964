package wire

import (
	"context"
	"io"
	"time"
)

// Command is a program to run in the guest.
type Command struct {
	// Args is the whole command line. Empty means the image's entrypoint and
	// command.
	Args Strings `json:"args,omitempty"`
	// Env holds NAME=value entries that override the sandbox's.
	Env Strings `json:"env,omitempty"`
	// Dir is the working directory. Empty means the image's, or else home.
	Dir Text `json:"dir,omitempty"`
	// Terminal asks for a terminal of that size, whose output goes to stdout.
	Terminal *Size `json:"terminal,omitempty"`

	// User is user[:group], by name or number. Empty means the sandbox's user,
	// and any other needs Setup.AllowRoot.
	User string `json:"user,omitempty"`
	// Detached makes the command the sandbox's and not the caller's. It runs on
	// when the call ends, and its exit stays for as long as the sandbox.
	Detached bool `json:"detached,omitempty"`
	// KeepInput leaves a detached command's input open for [Calls.Input]. A
	// terminal always is.
	KeepInput bool `json:"keep_input,omitempty"`
	// Tag is a name by which a Selector finds the command.
	Tag string `json:"tag,omitempty"`
	// Timeout has the guest kill the command. Zero means never.
	Timeout time.Duration `json:"timeout,omitempty"`
}

// FitsVersion1 says whether the command asks only for what version 1 has.
func (c Command) FitsVersion1() bool {
	return c.User == "" && !c.Detached && !c.KeepInput && c.Tag == "" && c.Timeout == 0 && c.Dir.IsUTF8()
}

// Size is a terminal's size in characters.
type Size struct {
	Rows uint16 `json:"rows"`
	Cols uint16 `json:"cols"`
}

// A Selector names a detached command by one of its fields. If several have
// the PID or the Tag, it names the newest.
type Selector struct {
	ID  uint64 `json:"id,omitempty"`
	PID int    `json:"pid,omitempty"`
	Tag string `json:"tag,omitempty"`
}

// Control acts on a running command. It travels on a stream of its own, so
// that input which the command does not read cannot hold up a signal.
type Control struct {
	// Process names a command that is not detached, and Command one that is.
	Process uint64   `json:"process"`
	Command Selector `json:"command,omitzero"`

	// Signal is a Linux signal number, sent to the command's process group.
	Signal     int   `json:"signal,omitempty"`
	Resize     *Size `json:"resize,omitempty"`
	CloseInput bool  `json:"close_input,omitempty"`
	// Abandon names an output, FrameStdout or FrameStderr, that nobody reads
	// any more. The command's next write to it raises SIGPIPE.
	Abandon FrameType `json:"abandon,omitempty"`
}

// Exit is how a command ended.
type Exit struct {
	// Code is the exit status as a shell reports it: 128 plus the signal for a
	// command that a signal ended.
	Code   int `json:"code"`
	Signal int `json:"signal,omitempty"`
	// TimedOut means that Command.Timeout killed it.
	TimedOut bool `json:"timed_out,omitempty"`
	// WantedRoot means that it ran as the stand-in for the image's root, and failed
	// after it complained of a missing right.
	WantedRoot bool `json:"wanted_root,omitempty"`
	// Hits are the limits that were run into while the command ran.
	Hits Hits `json:"hits,omitzero"`
}

// CommandInfo describes a detached command.
type CommandInfo struct {
	ID  uint64 `json:"id"`
	PID int    `json:"pid"`
	// Command is as it was asked for. Very long Args and Env are cut short, and
	// one that has ended has no Env.
	Command Command   `json:"command"`
	Started time.Time `json:"started"`
	// Exit is nil while the command runs.
	Exit *Exit `json:"exit,omitempty"`
}

// Launch starts a detached command, and follows its output from the first byte.
// Closing the Output, or the end of ctx, leaves the command running.
func (c Calls) Launch(ctx context.Context, command Command) (*Output, error) {
	command.Detached = true
	return c.openOutput(ctx, Request{Start: &command}, 0)
}

// Commands lists the detached commands, ended ones too, oldest first.
func (c Calls) Commands(ctx context.Context) ([]CommandInfo, error) {
	return list[CommandInfo](ctx, c, Request{List: &struct{}{}})
}

// Wait returns how a detached command ended, once it has.
func (c Calls) Wait(ctx context.Context, command Selector) (Exit, error) {
	output, err := c.Attach(ctx, Attach{Command: command, Follow: true, ExitOnly: true})
	if err != nil {
		return Exit{}, err
	}
	exit, err := output.CopyTo(io.Discard, io.Discard)
	if err != nil {
		return Exit{}, err
	}
	return *exit, nil
}

// Input writes all of input to a detached command, and leaves its input open.
// It returns when the command's pipe or terminal has taken the last byte.
func (c Calls) Input(ctx context.Context, command Selector, input io.Reader) error {
	_, err := c.upload(ctx, Request{Input: &command}, input)
	return err
}

// CloseInput ends a detached command's input. On a terminal it types the
// character that ends input.
func (c Calls) CloseInput(ctx context.Context, command Selector) error {
	return c.control(ctx, Control{Command: command, CloseInput: true})
}

// Signal sends a Linux signal to a detached command's process group.
func (c Calls) Signal(ctx context.Context, command Selector, signal int) error {
	return c.control(ctx, Control{Command: command, Signal: signal})
}

// Resize changes the size of a detached command's terminal, if it has one.
func (c Calls) Resize(ctx context.Context, command Selector, size Size) error {
	return c.control(ctx, Control{Command: command, Resize: &size})
}

func (c Calls) control(ctx context.Context, control Control) error {
	_, err := c.call(ctx, Request{Control: &control})
	return err
}
