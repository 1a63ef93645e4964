//go:build linux

package cli

import (
	"fmt"
	"net/netip"
	"strings"

	"github.com/spf13/cobra"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/egress"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/policy"
)

func egressExplainCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "explain POLICY [METHOD] DESTINATION",
		Short: "Say whether a policy allows a destination, and why",
		Long: `Say whether a policy allows a destination, and which rule decides. The
destination is host:port, address:port/udp, address/icmp or a URL. A URL with no
method before it stands for a GET.

A name that the policy lets resolve is looked up, unless --address is given.
Nothing is sent to the destination. The exit code is 0 for either verdict.`,
		Example:           "  sandfleet egress explain packages packages.example.com:443",
		Args:              cobra.RangeArgs(2, 3),
		ValidArgsFunction: completeFirst(policyNames),
	}
	asJSON := jsonFlag(cmd)
	address := cmd.Flags().String("address", "", "the `address` that the name resolves to")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		text := strings.TrimSpace(strings.Join(args[1:], " "))
		destination, err := policy.ParseDestination(text)
		if err == nil && *address != "" {
			destination.Addr, err = netip.ParseAddr(*address)
		}
		if err != nil {
			return misuse(err)
		}
		e, err := egress.Explain(cmd.Context(), args[0], destination)
		if err != nil {
			return err
		}
		if *asJSON {
			return printJSON(cmd.OutOrStdout(), struct {
				Format      int          `json:"format"`
				Policy      string       `json:"policy"`
				Destination string       `json:"destination"`
				Allowed     bool         `json:"allowed"`
				Rule        string       `json:"rule"`
				Reason      string       `json:"reason"`
				Addresses   []netip.Addr `json:"addresses,omitempty"`
				Unresolved  bool         `json:"unresolved,omitempty"`
				Remedy      string       `json:"remedy,omitempty"`
			}{jsonFormat, args[0], text, e.Allowed, e.Rule, e.Reason, e.Addresses, e.Unresolved, e.Remedy})
		}
		if _, err = fmt.Fprintf(cmd.OutOrStdout(), "%s is %s\n", text, e.Verdict); err == nil && e.Remedy != "" {
			_, err = fmt.Fprintf(cmd.OutOrStdout(), "If that address is meant, %s.\n", e.Remedy)
		}
		return err
	}
	return cmd
}
