//go:build linux

package cli

import (
	"github.com/spf13/cobra"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/spec"
)

func keyCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "key",
		Short: "Make a new API key, and its digest",
		Long: "Print a random API key and its digest, and store neither. Give the key to the\n" +
			"tenant's callers, and add the digest to its api_key_sha256.",
		Args: cobra.NoArgs,
	}
	asJSON := jsonFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		key := spec.NewKey()
		if *asJSON {
			return printJSON(cmd.OutOrStdout(), map[string]any{"format": jsonFormat, "key": key, "sha256": spec.KeyDigest(key)})
		}
		return printTable(cmd.OutOrStdout(), [][]string{{"key", key}, {"sha256", spec.KeyDigest(key)}})
	}
	return cmd
}
