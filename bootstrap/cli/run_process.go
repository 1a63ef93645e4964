//go:build linux

package cli

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"

	"golang.org/x/sys/unix"
	"golang.org/x/term"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/guest/wire"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/sandbox/control"
)

// run stands in for a process in a sandbox: its stdio, signals and terminal are
// this process's. SIGHUP is left to end this process, and the sandbox's
// supervisor kills a command whose caller has gone.
func (f *processFlags) run(ctx context.Context, request control.Request, task control.Task, args []string) (*control.Result, error) {
	command, err := f.command(args)
	if err != nil {
		return nil, err
	}
	if f.terminal {
		command.Terminal = terminalSize()
	}
	task.Kind, task.Command, task.Timeout = control.TaskRun, command, f.timeout
	call, err := control.Begin(ctx, request, &task)
	if err != nil {
		return nil, err
	}
	forwardSignals(call, f.terminal)
	go awaitHangup()
	if f.terminal && term.IsTerminal(unix.Stdin) {
		saved, err := term.MakeRaw(unix.Stdin)
		if err != nil {
			return nil, fmt.Errorf("take over the terminal: %w", err)
		}
		defer func() { _ = term.Restore(unix.Stdin, saved) }()
	}
	reply, err := call.Finish(os.Stdin, os.Stdout, os.Stderr)
	return reply.Result, err
}

func forwardSignals(call *control.Call, terminal bool) {
	// A closed output is for the command to notice, and a background job that
	// reads its terminal gets the end of input instead of being stopped.
	signal.Ignore(unix.SIGPIPE, unix.SIGTTIN)
	signals := make(chan os.Signal, 16)
	signal.Notify(signals, unix.SIGINT, unix.SIGTERM, unix.SIGQUIT, unix.SIGUSR1, unix.SIGUSR2, unix.SIGALRM)
	if terminal {
		signal.Notify(signals, unix.SIGWINCH)
	}
	go func() {
		for received := range signals {
			if number, _ := received.(unix.Signal); number == unix.SIGWINCH {
				call.Steer(control.Steer{Resize: terminalSize()})
			} else {
				call.Steer(control.Steer{Signal: int(number)})
			}
		}
	}()
}

// awaitHangup raises SIGHUP once the other ends of stdin, stdout and stderr are
// all closed. That is the only sign that sshd gives of a lost connection when
// there is no terminal.
func awaitHangup() {
	for _, fd := range []int32{1, 2, 0} {
		for {
			// With no events asked for, poll reports only a hangup or an error.
			if _, err := unix.Poll([]unix.PollFd{{Fd: fd}}, -1); err == nil {
				break
			} else if !errors.Is(err, unix.EINTR) {
				return
			}
		}
	}
	_ = unix.Kill(os.Getpid(), unix.SIGHUP)
}

func terminalSize() *wire.Size {
	for _, fd := range []int{unix.Stdin, unix.Stdout} {
		if size, err := unix.IoctlGetWinsize(fd, unix.TIOCGWINSZ); err == nil && size.Row > 0 {
			return &wire.Size{Rows: size.Row, Cols: size.Col}
		}
	}
	return &wire.Size{Rows: 24, Cols: 80}
}
