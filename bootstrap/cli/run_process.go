//go:build linux

package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"
	"golang.org/x/term"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/guest/wire"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/sandbox/control"
)

// run stands in for a process in a sandbox: its stdio, signals and terminal are
// this process's. SIGHUP is left to end this process, and the sandbox's
// supervisor kills a command whose caller has gone.
func (f *processFlags) run(ctx context.Context, request control.Request, task control.Task, args []string) (*control.Result, error) {
	stdin, err := f.fill(request, &task, args)
	if err != nil {
		return nil, err
	}
	call, err := control.Begin(ctx, request, &task)
	if err != nil {
		return nil, err
	}
	stdout, stderr := &timedWriter{Writer: os.Stdout}, &timedWriter{Writer: os.Stderr}
	forwardSignals(call, f.terminal, func() bool { return stdout.stuck() || stderr.stuck() })
	go awaitHangup(unix.Stdout, unix.Stderr, unix.Stdin)
	if f.terminal && term.IsTerminal(unix.Stdin) {
		restore, err := takeTerminal()
		if err != nil {
			return nil, err
		}
		defer restore()
	}
	reply, err := call.Finish(stdin, stdout, stderr)
	return reply.Result, err
}

// takeTerminal has every key reach the command, until restore is called.
func takeTerminal() (restore func(), err error) {
	saved, err := term.MakeRaw(unix.Stdin)
	if err != nil {
		return nil, fmt.Errorf("take over the terminal: %w", err)
	}
	return func() { _ = term.Restore(unix.Stdin, saved) }, nil
}

// stuckOutput is how long a write may block before we assume that nobody reads it.
const stuckOutput = 2 * time.Second

// timedWriter knows how long its current write has taken.
type timedWriter struct {
	io.Writer
	since atomic.Pointer[time.Time]
}

func (w *timedWriter) Write(p []byte) (int, error) {
	w.since.Store(new(time.Now()))
	defer w.since.Store(nil)
	return w.Writer.Write(p)
}

func (w *timedWriter) stuck() bool {
	since := w.since.Load()
	return since != nil && time.Since(*since) > stuckOutput
}

func forwardSignals(call *control.Call, terminal bool, outputStuck func() bool) {
	// A closed output is for the command to notice, and a background job that
	// reads its terminal gets the end of input instead of being stopped.
	signal.Ignore(unix.SIGPIPE, unix.SIGTTIN)
	signals := make(chan os.Signal, 16)
	signal.Notify(signals, unix.SIGINT, unix.SIGTERM, unix.SIGQUIT, unix.SIGUSR1, unix.SIGUSR2, unix.SIGALRM)
	if terminal {
		signal.Notify(signals, unix.SIGWINCH)
	}
	go func() {
		var stopping sync.Once
		for received := range signals {
			number, _ := received.(unix.Signal)
			steer := control.Steer{Signal: int(number)}
			switch number {
			case unix.SIGWINCH:
				steer = control.Steer{Resize: terminalSize()}
			case unix.SIGINT, unix.SIGTERM, unix.SIGQUIT:
				stopping.Do(func() { go exitIfStuck(number, func() bool { return outputStuck() || call.Unheard() }) })
			}
			call.Steer(steer)
		}
	}()
}

// exitIfStuck exits after a signal to stop if the command's exit cannot reach us:
// it waits behind output that nobody reads, or the supervisor has stopped.
// It watches only briefly, since a command may survive the signal and go on.
func exitIfStuck(received unix.Signal, stuck func() bool) {
	for range 3 {
		if time.Sleep(stuckOutput); stuck() {
			os.Exit(128 + int(received))
		}
	}
}

// awaitHangup raises SIGHUP once the other ends of the descriptors are all
// closed. That is the only sign that sshd gives of a lost connection when there
// is no terminal.
func awaitHangup(descriptors ...int) {
	for _, fd := range descriptors {
		for {
			// With no events asked for, poll reports only a hangup or an error.
			if _, err := unix.Poll([]unix.PollFd{{Fd: int32(fd)}}, -1); err == nil {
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
