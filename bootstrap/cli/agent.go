//go:build linux

package cli

import (
	"errors"
	"fmt"
	"os"

	"github.com/spf13/cobra"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/agent"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/host/store"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/spec"
)

func sessionCommand() *cobra.Command {
	return &cobra.Command{
		Use: "session", Short: "Serve the provider on standard input and output", Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error { return agent.Session(cmd.Context()) },
	}
}

func daemonCommand() *cobra.Command {
	return &cobra.Command{
		Use: "daemon", Short: "Run the resident agent", Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error { return agent.Daemon(cmd.Context()) },
	}
}

func uninstallCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "uninstall",
		Short: "Take everything of sandfleet's off this host",
		Long: "End every sandbox, and remove all that sandfleet has put on this host.\n" +
			"It is for a host that was down when it left its pool. For any other, use Terraform.",
		Args: cobra.NoArgs,
	}
	confirmed := cmd.Flags().Bool("yes", false, "confirm the removal, which cannot be undone")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		if os.Geteuid() != 0 {
			return spec.Fail("uninstall", errors.New("this needs root"), "Use sudo.").With(spec.Denied)
		}
		pool, _ := store.Record(spec.KindPool, "") // what is left is removed even without a pool record
		if !*confirmed {
			return &exitError{code: exitUsage, err: fmt.Errorf("this ends every sandbox and takes the host out of pool %q: add --yes to go ahead", pool.Name)}
		}
		if err := agent.Detach(); err != nil {
			return err
		}
		e := agent.NewReconciler()
		defer e.Close()
		_, err := e.Remove(cmd.Context(), spec.Removal{Kind: spec.KindPool, Token: pool.Token}, func(format string, args ...any) {
			cmd.PrintErrf(format+"\n", args...)
		})
		return err
	}
	return cmd
}
