//go:build linux

package cli

import (
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/spf13/cobra"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/sandbox/control"
)

const exitCodesHelp = `The exit code is the command's own, or:
   64  the command line, or a file of variables, is wrong
   75  the host is full or draining, or the tenant at its quota: try another host
   77  you may not use this host, or the profile does not allow that --user
  124  --timeout or the profile's max_lifetime ran out
  125  sandfleet failed
  126  the command cannot be run, or the image has no such --user
  127  the command was not found
  137  the sandbox ran out of memory, or was killed
A command can return these too: --result-file tells them apart.`

func runCommand() *cobra.Command {
	var start startFlags
	var process processFlags
	cmd := &cobra.Command{
		Use:   "run PROFILE [flags] [-- COMMAND [ARG...]]",
		Short: "Run a command in a new sandbox, and throw the sandbox away",
		Long: `Run a command in a new sandbox, as if it were a local process. With no
command, run the image's entrypoint.

` + exitCodesHelp,
		Example:           `  sandfleet run python -- python3 -c 'print(6 * 7)'`,
		Args:              targetAndCommand("profile", false),
		ValidArgsFunction: completeFirst(profileNames),
		RunE: func(cmd *cobra.Command, args []string) error {
			return process.conclude(func() (*control.Result, error) {
				request, task, err := start.build(args[0])
				if err != nil {
					return nil, err
				}
				return process.run(cmd.Context(), request, task, args[1:])
			})
		},
	}
	start.register(cmd)
	process.register(cmd)
	return cmd
}

func execCommand() *cobra.Command {
	var process processFlags
	var detached detachFlags
	cmd := &cobra.Command{
		Use:   "exec SANDBOX [flags] -- COMMAND [ARG...]",
		Short: "Run a command in a sandbox that you created",
		Long: `Run a command in a sandbox, as if it were a local process. The sandbox, and
whatever the command leaves running in the background, stays.

The command ends when this process does. With --detach it belongs to the sandbox
instead: use its ID with logs, wait, attach and signal.

` + exitCodesHelp,
		Example:           `  sandfleet exec task --workdir /src --timeout 5m -- make test`,
		Args:              targetAndCommand("sandbox", true),
		ValidArgsFunction: completeFirst(sandboxNames),
		RunE: func(cmd *cobra.Command, args []string) error {
			request := control.Request{Op: control.OpUse, Target: args[0]}
			if detached != (detachFlags{}) {
				return exitFor(detached.start(cmd.Context(), &process, request, args[1:]))
			}
			return process.conclude(func() (*control.Result, error) {
				return process.run(cmd.Context(), request, control.Task{}, args[1:])
			})
		},
	}
	process.register(cmd)
	detached.register(cmd)
	return cmd
}

func createCommand() *cobra.Command {
	var start startFlags
	cmd := &cobra.Command{
		Use:   "create PROFILE",
		Short: "Start a sandbox for several commands, and print its ID",
		Long: `Start a sandbox that stays until it is killed or reaches the profile's
max_lifetime. Its variables apply to all of its commands. A host that is full or
draining refuses with exit code 75.`,
		Example:           `  sandfleet create python --name task --secret token=./token`,
		Args:              cobra.ExactArgs(1),
		ValidArgsFunction: completeFirst(profileNames),
	}
	start.register(cmd)
	var env envFlags
	env.register(cmd)
	asJSON := jsonFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		request, task, err := start.build(args[0])
		if err == nil {
			task.Env, _, err = env.read(request, &task)
		}
		if err != nil {
			return exitFor(err)
		}
		result, err := control.Create(cmd.Context(), request, task)
		if *asJSON && result != nil {
			err = errors.Join(err, printJSON(os.Stdout, result))
		} else if err == nil {
			_, err = fmt.Println(result.ID)
		}
		return exitFor(err)
	}
	return cmd
}

// targetAndCommand insists on "--" before a command, so that its flags are
// never taken for ours.
func targetAndCommand(target string, needsCommand bool) cobra.PositionalArgs {
	return func(cmd *cobra.Command, args []string) error {
		switch dash := cmd.ArgsLenAtDash(); {
		case len(args) == 0 || dash == 0:
			return fmt.Errorf("name a %s", target)
		case dash != 1 && len(args) > 1:
			return fmt.Errorf("put -- before the command, as in: %s %s -- %s", cmd.CommandPath(), args[0], args[1])
		case needsCommand && len(args) == 1:
			return errors.New("give a command after --")
		}
		return nil
	}
}

// exitFor gives an error of a sandbox command its documented exit code.
func exitFor(err error) error {
	if _, ok := errors.AsType[*exitError](err); ok || err == nil {
		return err
	}
	result := control.ResultOf(err)
	if result.CutShort() {
		// The message may have to go where the task's output is stuck.
		time.AfterFunc(stuckOutput, func() { os.Exit(result.ExitCode) })
	}
	return &exitError{code: result.ExitCode, err: err}
}
