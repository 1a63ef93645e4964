//go:build linux

package cli

import (
	"fmt"
	"log"
	"os"

	"github.com/spf13/cobra"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/agent"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/sandbox/ledger"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/sandbox/supervisor"
)

func superviseCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "supervise ID",
		Short: "Own one sandbox, with its listening socket as standard input",
		Args:  sandboxID,
		RunE: func(cmd *cobra.Command, args []string) error {
			log.SetFlags(0) // the journal adds the time
			return supervisor.Run(cmd.Context(), ledger.ID(args[0]), os.Stdin, agent.Drivers())
		},
	}
}

func cleanCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "clean ID",
		Short: "Remove what a dead supervisor left",
		Args:  sandboxID,
		RunE: func(cmd *cobra.Command, args []string) error {
			return supervisor.Clean(cmd.Context(), ledger.ID(args[0]), agent.Drivers())
		},
	}
}

func sandboxID(_ *cobra.Command, args []string) error {
	if len(args) != 1 || !ledger.IsID(args[0]) {
		return fmt.Errorf("%q is not the ID of one sandbox", args)
	}
	return nil
}
