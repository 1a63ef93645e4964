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
	internal := &cobra.Command{Use: "agent", Short: "Commands that sandfleet runs for itself", Hidden: true}
	internal.AddCommand(
		sessionCommand(), daemonCommand(),
		egressServiceCommand(),
		runscCommand(),
		superviseCommand(), cleanCommand(),
	)
	root.AddCommand(
		runCommand(), createCommand(), execCommand(), cpCommand(), psCommand(), killCommand(), evidenceCommand(),
		egressCommand(),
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
