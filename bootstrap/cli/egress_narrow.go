//go:build linux

package cli

import (
	"errors"

	"github.com/spf13/cobra"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/sandbox/control"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/spec"
)

func networkRuleFlags(cmd *cobra.Command, rules *spec.NetworkRules) {
	cmd.Flags().StringArrayVar(&rules.Allow, "allow", nil,
		"keep this `destination` (address, CIDR or domain) open if the egress policy allows it; without --deny, close all others (repeatable)")
	cmd.Flags().StringArrayVar(&rules.Deny, "deny", nil,
		"close this `destination` (address, CIDR or domain); "+spec.AnyAddress+" closes everything (repeatable)")
}

func egressNarrowCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "narrow SANDBOX {--allow DESTINATION | --deny DESTINATION | --clear}...",
		Short: "Replace the network rules of one sandbox",
		Long: `Replace the rules by which one sandbox narrows its profile's egress policy.
Traffic must pass both. Open connections that the new rules deny are cut.`,
		Example:           "  sandfleet egress narrow task --allow packages.example.com\n  sandfleet egress narrow task --deny " + spec.AnyAddress,
		Args:              cobra.ExactArgs(1),
		ValidArgsFunction: completeFirst(sandboxNames),
	}
	request := control.Request{Op: control.OpNetwork}
	networkRuleFlags(cmd, &request.Network)
	clearing := cmd.Flags().Bool("clear", false, "leave only the policy")
	cmd.MarkFlagsOneRequired("allow", "deny", "clear")
	cmd.MarkFlagsMutuallyExclusive("clear", "allow")
	cmd.MarkFlagsMutuallyExclusive("clear", "deny")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if !*clearing && request.Network.IsZero() {
			return misuse(errors.New("give --allow, --deny or --clear"))
		}
		request.Target = args[0]
		_, _, err := control.Ask(cmd.Context(), request)
		return exitFor(err)
	}
	return cmd
}
