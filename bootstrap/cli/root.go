//go:build linux

// Package cli is the sandfleet command: what people type on a host, and under
// `sandfleet agent` what the provider and systemd start.
package cli

import (
	"context"
	"errors"
	"fmt"
	"os"

	"github.com/spf13/cobra"
)

// Main runs the command and returns its exit code.
func Main(version string) int {
	root := &cobra.Command{
		Use:           "sandfleet",
		Short:         "Run untrusted code in sandboxes on this host",
		Version:       version,
		SilenceUsage:  true,
		SilenceErrors: true,
	}
	internal := group("agent", "Commands that sandfleet runs for itself",
		sessionCommand(), daemonCommand(), apiCommand(), egressServiceCommand(), inspectServiceCommand(), runscCommand(), superviseCommand(), cleanCommand())
	internal.Hidden = true
	root.AddCommand(
		runCommand(), createCommand(), execCommand(), cpCommand(), psCommand(), killCommand(), evidenceCommand(),
		commandsCommand(), logsCommand(), waitCommand(), attachCommand(), signalCommand(), dialCommand(), forwardCommand(),
		extendCommand(), topCommand(), eventsCommand(), drainCommand(), undrainCommand(), keyCommand(),
		pauseCommand(), resumeCommand(), forkCommand(), snapshotCommand(),
		egressCommand(), credentialCommand(),
		imageCommand(),
		statusCommand(), capacityCommand(), uninstallCommand(),
		internal,
	)
	// Errors from before a command's body, such as an unknown flag, are misuse.
	started := false
	cobra.EnableTraverseRunHooks = true
	root.PersistentPreRunE = func(cmd *cobra.Command, _ []string) error {
		err := errors.Join(cmd.ValidateRequiredFlags(), cmd.ValidateFlagGroups())
		started = err == nil
		return err
	}
	cmd, err := root.ExecuteContextC(context.Background())
	if err != nil && !started {
		err = &exitError{code: exitUsage, err: fmt.Errorf("%w\nSee '%s --help'", err, cmd.CommandPath())}
	}
	return report(err, os.Stderr)
}

// group holds subcommands. Without a body of its own, cobra would answer a
// mistyped one with help and exit code 0.
func group(name, short string, commands ...*cobra.Command) *cobra.Command {
	cmd := &cobra.Command{Use: name, Short: short, Args: cobra.NoArgs, RunE: func(cmd *cobra.Command, _ []string) error { return cmd.Help() }}
	cmd.AddCommand(commands...)
	return cmd
}
