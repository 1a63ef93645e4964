//go:build linux

package cli

import (
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"strings"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/egress"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/sandbox/control"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/spec"
)

func credentialCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "credential SANDBOX NAME=FILE...",
		Short: "Set or replace a running sandbox's own value of a credential",
		Long: `Give one sandbox its own value for a credential that its egress policy uses. The
gateway adds it to the sandbox's requests, and the sandbox never sees it. It is
kept in memory, and ends with the sandbox. A FILE of - is standard input.`,
		Example:           "  mint-token | sandfleet credential task git=-",
		Args:              cobra.MinimumNArgs(2),
		ValidArgsFunction: completeFirst(sandboxNames),
		RunE: func(cmd *cobra.Command, args []string) error {
			own, err := readCredentials(args[1:])
			if err == nil {
				err = control.Reach(control.Request{Target: args[0]}).SetCredentials(cmd.Context(), *own)
			}
			return exitFor(err)
		},
	}
}

// readCredentials returns nil if there are no pairs. Its errors never quote what
// follows a name, in case that is the secret itself and not a path.
func readCredentials(pairs []string) (*spec.OwnCredentials, error) {
	if len(pairs) == 0 {
		return nil, nil
	}
	own := &spec.OwnCredentials{Values: map[string]string{}}
	for _, pair := range pairs {
		name, path, _ := strings.Cut(pair, "=")
		if spec.CheckName(name) != nil || path == "" {
			return nil, misuse(errors.New("a credential is given as NAME=FILE, with the name of a sandfleet_credential"))
		}
		if _, twice := own.Values[name]; twice {
			return nil, misuse(fmt.Errorf("the credential %s is given twice", name))
		}
		read := func(file io.Reader) (err error) {
			own.Values[name], err = spec.ReadCredentialValue(file)
			return err
		}
		var err error
		if path == "-" {
			err = read(os.Stdin)
		} else {
			err = readSecretFile(path, read)
		}
		if err != nil {
			return nil, fmt.Errorf("read the file of the credential %s: %w", name, err)
		}
	}
	return own, nil
}

func inspectServiceCommand() *cobra.Command {
	return &cobra.Command{
		Use: "inspect", Short: "Run the inspecting proxy", Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			ctx, stop := signal.NotifyContext(cmd.Context(), os.Interrupt, syscall.SIGTERM)
			defer stop()
			return egress.ServeInspection(ctx)
		},
	}
}
