//go:build linux

package cli

import (
	"github.com/spf13/cobra"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/api"
)

func apiCommand() *cobra.Command {
	return &cobra.Command{
		Use: "api", Short: "Serve the network API", Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error { return api.Run(cmd.Context()) },
	}
}
