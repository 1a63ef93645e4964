//go:build linux

package cli

import (
	"github.com/spf13/cobra"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/runtimes/containers"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/spec"
)

func runscCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:                "runsc ENGINE RUNTIME [ARGUMENT...]",
		Short:              "Be the OCI runtime of a container engine",
		Args:               cobra.MinimumNArgs(2),
		DisableFlagParsing: true,
		RunE: func(cmd *cobra.Command, args []string) error {
			return containers.Launch(cmd.Context(), spec.Engine(args[0]), args[1], args[2:])
		},
	}
	// It prints nothing, since containerd gives it an output that cannot be written.
	cmd.AddCommand(&cobra.Command{Use: "trial", Short: "Succeed, as the program of a trial container", Run: func(*cobra.Command, []string) {}})
	return cmd
}
