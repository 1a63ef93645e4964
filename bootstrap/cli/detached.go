//go:build linux

package cli

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/sys/unix"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/guest/wire"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/sandbox/control"
)

func reach(sandbox string) control.Guest { return control.Reach(control.Request{Target: sandbox}) }

// detachedCommand completes a command whose arguments are a sandbox, the ID of
// a detached command, and as many more as its Use names.
func detachedCommand(cmd *cobra.Command, run func(ctx context.Context, guest control.Guest, command wire.Selector, rest []string) error) *cobra.Command {
	cmd.Args, cmd.ValidArgsFunction = cobra.ExactArgs(len(strings.Fields(cmd.Use))-1), completeFirst(sandboxNames)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		command := wire.Selector{Tag: args[1]}
		if id, err := strconv.ParseUint(args[1], 10, 64); err == nil {
			command = wire.Selector{ID: id}
		}
		if command == (wire.Selector{}) {
			return misuse(fmt.Errorf("%q is not a command's ID: give the one that `exec --detach` printed", args[1]))
		}
		go awaitHangup(unix.Stdout, unix.Stderr, unix.Stdin)
		return exitFor(run(cmd.Context(), reach(args[0]), command, args[2:]))
	}
	return cmd
}

// explainMissing adds the remedy to an unknown command's error.
func explainMissing(err error) error {
	if wire.CodeOf(err) == wire.NoSuchCommand {
		return fmt.Errorf("%w: `sandfleet commands SANDBOX` lists them", err)
	}
	return err
}

func logsCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "logs SANDBOX ID",
		Short: "Print the output of a detached command",
		Long: `Print what a detached command has written, stdout and stderr apart. A command
keeps its last MiB, and a note on stderr says how much came before that. With
--follow nothing more is lost: the command waits for a slow reader.`,
		Example: `  sandfleet logs task 1 --follow`,
	}
	follow := cmd.Flags().BoolP("follow", "f", false, "go on until the command has ended")
	offset := cmd.Flags().Uint64("offset", 0, "skip this many `bytes` of stdout and stderr together")
	return detachedCommand(cmd, func(ctx context.Context, guest control.Guest, command wire.Selector, _ []string) error {
		output, err := guest.Attach(ctx, wire.Attach{Command: command, Follow: *follow, Offset: int64(min(*offset, 1<<62))})
		if err != nil {
			return explainMissing(err)
		}
		noteDropped(output)
		_, err = output.CopyTo(os.Stdout, os.Stderr)
		return err
	})
}

func noteDropped(output *wire.Output) {
	if output.Dropped > 0 {
		fmt.Fprintf(os.Stderr, "sandfleet: %d earlier bytes of output were dropped\n", output.Dropped)
	}
}

func waitCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "wait SANDBOX ID",
		Short: "Wait for a detached command, and exit as it did",
		Long: `Wait until a detached command has ended. Its exit code stays for as long as the
sandbox, so it can be asked for again. --timeout ends only the waiting.

` + exitCodesHelp,
		Example: `  sandfleet wait task 1 --timeout 10m`,
	}
	var timeout time.Duration
	var result resultFlags
	timeoutFlag(cmd, &timeout, "give up after")
	result.register(cmd)
	asJSON := jsonFlag(cmd)
	return detachedCommand(cmd, func(ctx context.Context, guest control.Guest, command wire.Selector, _ []string) error {
		if timeout > 0 {
			var cancel context.CancelFunc
			ctx, cancel = context.WithTimeoutCause(ctx, timeout, control.Endf(control.TimedOut, "the command did not end within %s, and was left running", timeout))
			defer cancel()
		}
		return result.conclude(func() (*control.Result, error) {
			exit, err := guest.Wait(ctx, command)
			ended := control.ResultOfExit(exit)
			if err != nil {
				ended = control.ResultOf(explainMissing(err))
			}
			if *asJSON {
				return ended, printJSON(os.Stdout, ended)
			}
			return ended, nil
		})
	})
}

func signalCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "signal SANDBOX ID SIGNAL",
		Short:   "Send a signal to a detached command",
		Long:    `Send a signal, by name or number, to a detached command's process group.`,
		Example: `  sandfleet signal task 1 TERM`,
	}
	return detachedCommand(cmd, func(ctx context.Context, guest control.Guest, command wire.Selector, rest []string) error {
		const lastSignal = 64
		number, err := strconv.Atoi(rest[0])
		if err != nil {
			number = int(unix.SignalNum("SIG" + strings.TrimPrefix(strings.ToUpper(rest[0]), "SIG")))
		}
		if number < 1 || number > lastSignal {
			return misuse(fmt.Errorf("%q is not a signal: give a name such as TERM, or a number from 1 to %d", rest[0], lastSignal))
		}
		return explainMissing(guest.Signal(ctx, command, number))
	})
}

// listedCommand is one element of `commands --json`.
type listedCommand struct {
	ID      uint64    `json:"id"`
	PID     int       `json:"pid"`
	Command []string  `json:"command"`
	User    string    `json:"user,omitempty"`
	Tag     string    `json:"tag,omitempty"`
	Started time.Time `json:"started"`
	// Result is absent while the command runs.
	Result *control.Result `json:"result,omitempty"`
}

func commandsCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:               "commands SANDBOX",
		Short:             "List a sandbox's detached commands",
		Args:              cobra.ExactArgs(1),
		ValidArgsFunction: completeFirst(sandboxNames),
	}
	asJSON := jsonFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		infos, err := reach(args[0]).Commands(cmd.Context())
		if err != nil {
			return exitFor(err)
		}
		listed, rows := []listedCommand{}, [][]string{{"ID", "PID", "STATE", "STARTED", "COMMAND"}}
		for _, info := range infos {
			c := listedCommand{ID: info.ID, PID: info.PID, Command: info.Command.Args, User: info.Command.User, Tag: info.Command.Tag, Started: info.Started.UTC()}
			state := "running"
			if info.Exit != nil {
				c.Result = control.ResultOfExit(*info.Exit)
				state = fmt.Sprintf("exit %d", c.Result.ExitCode)
			}
			listed = append(listed, c)
			rows = append(rows, []string{strconv.FormatUint(c.ID, 10), strconv.Itoa(c.PID), state, c.Started.Format(time.RFC3339), quoteWords(c.Command...)})
		}
		if *asJSON {
			return printJSON(os.Stdout, map[string]any{"format": jsonFormat, "commands": listed})
		}
		return printTable(os.Stdout, rows)
	}
	return cmd
}

// detachFlags belong to exec.
type detachFlags struct {
	detach, keepInput bool
}

func (f *detachFlags) register(cmd *cobra.Command) {
	cmd.Flags().BoolVarP(&f.detach, "detach", "d", false, "leave the command running, and print its ID")
	cmd.Flags().BoolVar(&f.keepInput, "keep-input", false, "with --detach, leave the command's input open for attach")
	cmd.MarkFlagsMutuallyExclusive("detach", "result-file")
}

func (f *detachFlags) start(ctx context.Context, process *processFlags, request control.Request, args []string) error {
	if !f.detach {
		return misuse(errors.New("--keep-input needs --detach: without that, input is always forwarded"))
	}
	var task control.Task
	if _, err := process.fill(request, &task, args); err != nil {
		return err
	}
	task.Command.KeepInput, task.Command.Timeout = f.keepInput, task.Timeout
	output, err := control.Reach(request).Launch(ctx, *task.Command)
	if err != nil {
		return control.ResultOfStart(err)
	}
	output.Close()
	_, err = fmt.Println(output.ID)
	return err
}
