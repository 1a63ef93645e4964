//go:build linux

package cli

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"slices"

	"github.com/spf13/cobra"
	"golang.org/x/sys/unix"
	"golang.org/x/term"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/guest/wire"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/sandbox/control"
)

// detachKey is Ctrl-].
const detachKey = 0x1d

var errDetached = errors.New("detached")

type attachFlags struct {
	onlyNew, closeInput bool
}

func attachCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "attach SANDBOX ID",
		Short: "Connect to a detached command's input and output",
		Long: `Print the output that a detached command has kept, follow it, and exit as it
does. Input is passed on if it was started with --keep-input or --tty.

Leaving does not end the command: press Ctrl-C, or Ctrl-] if it has a terminal.`,
		Example: `  sandfleet attach task "$(sandfleet exec task --detach --tty -- bash)"`,
	}
	var flags attachFlags
	var result resultFlags
	cmd.Flags().BoolVar(&flags.onlyNew, "new", false, "skip the output from before now")
	cmd.Flags().BoolVar(&flags.closeInput, "close-input", false, "end the command's input at the end of yours")
	result.register(cmd)
	return detachedCommand(cmd, func(ctx context.Context, guest control.Guest, command wire.Selector, _ []string) error {
		return result.conclude(func() (*control.Result, error) { return flags.attach(ctx, guest, command) })
	})
}

func (f attachFlags) attach(ctx context.Context, guest control.Guest, command wire.Selector) (*control.Result, error) {
	ctx, leave := context.WithCancelCause(ctx)
	defer leave(nil)
	infos, err := guest.Commands(ctx)
	if err != nil {
		return nil, err
	}
	request := wire.Attach{Command: command, Follow: true}
	if f.onlyNew {
		request.Offset = wire.FromNow
	}
	output, err := guest.Attach(ctx, request)
	if err != nil {
		return nil, explainMissing(err)
	}
	noteDropped(output)
	command = wire.Selector{ID: output.ID}
	var started wire.Command
	if i := slices.IndexFunc(infos, func(info wire.CommandInfo) bool { return info.ID == output.ID }); i >= 0 {
		started = infos[i].Command
	}

	var input io.Reader = os.Stdin
	if started.Terminal != nil && term.IsTerminal(unix.Stdin) {
		restore, err := takeTerminal()
		if err != nil {
			return nil, err
		}
		defer restore()
		go followTerminalSize(ctx, guest, command)
		input = untilDetachKey{input, leave}
	}
	if started.Terminal != nil || started.KeepInput {
		signal.Ignore(unix.SIGTTIN)
		go f.sendInput(ctx, guest, command, input)
	}
	exit, err := output.CopyTo(os.Stdout, os.Stderr)
	switch {
	case errors.Is(err, errDetached):
		return control.Done(), nil
	case err != nil:
		return nil, err
	}
	return control.ResultOfExit(*exit), nil
}

func (f attachFlags) sendInput(ctx context.Context, guest control.Guest, command wire.Selector, input io.Reader) {
	err := guest.Input(ctx, command, input)
	if err == nil && f.closeInput {
		err = guest.CloseInput(ctx, command)
	}
	// A command need not read its input, and the output reports a sandbox that is gone.
	if code := wire.CodeOf(err); err != nil && code != wire.Ended && code != wire.InputClosed && ctx.Err() == nil && !errors.Is(err, wire.ErrGone) {
		fmt.Fprintln(os.Stderr, "sandfleet: input is no longer passed on:", err)
	}
}

func followTerminalSize(ctx context.Context, guest control.Guest, command wire.Selector) {
	resized := make(chan os.Signal, 1)
	signal.Notify(resized, unix.SIGWINCH)
	for ; ; <-resized {
		_ = guest.Resize(ctx, command, *terminalSize()) // the output reports a command that is gone
	}
}

type untilDetachKey struct {
	io.Reader
	leave func(error)
}

func (r untilDetachKey) Read(p []byte) (int, error) {
	n, err := r.Reader.Read(p)
	if bytes.IndexByte(p[:n], detachKey) >= 0 {
		r.leave(errDetached)
		return 0, errDetached
	}
	return n, err
}
