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

// Root returns the tree of commands. The manual's reference is generated from it.
func Root(version string) *cobra.Command {
	root := &cobra.Command{
		Use:   "sandfleet",
		Short: "Run untrusted code in sandboxes on this host",
		Long: `Run untrusted code in sandboxes on this host.

PROFILE is the name of a sandfleet_sandbox_profile, and "sandfleet status" lists
them. SANDBOX is a sandbox's ID or its --name.`,
		Version:       version,
		SilenceUsage:  true,
		SilenceErrors: true,
	}
	section := func(title string, commands ...*cobra.Command) {
		root.AddGroup(&cobra.Group{ID: title, Title: title + ":"})
		for _, cmd := range commands {
			cmd.GroupID = title
			root.AddCommand(cmd)
		}
	}
	cobra.EnableCommandSorting = false
	section("Sandboxes", runCommand(), createCommand(), execCommand(), cpCommand(), psCommand(), extendCommand(), killCommand())
	section("Detached commands and ports", commandsCommand(), logsCommand(), waitCommand(), attachCommand(), signalCommand(), dialCommand(), forwardCommand())
	section("Saved state", pauseCommand(), resumeCommand(), forkCommand(), snapshotCommand())
	section("Network", egressCommand(), credentialCommand())
	section("Reports", statusCommand(), capacityCommand(), topCommand(), eventsCommand(), evidenceCommand())
	section("Administration", drainCommand(), undrainCommand(), keyCommand(), imageCommand(), uninstallCommand())

	internal := group("agent", "Commands that sandfleet runs for itself",
		sessionCommand(), daemonCommand(), apiCommand(), egressServiceCommand(), inspectServiceCommand(), runscCommand(), superviseCommand(), cleanCommand())
	internal.Hidden = true
	root.AddCommand(internal)
	return root
}

// Main runs the command and returns its exit code.
func Main(version string) int {
	root := Root(version)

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
