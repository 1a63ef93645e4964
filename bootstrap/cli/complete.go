//go:build linux

package cli

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/agent/providerapi"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/sandbox/control"
)

// completionTimeout keeps a stopped daemon from freezing the user's shell.
const completionTimeout = 2 * time.Second

// A nameSource lists names to complete. It has none if anything goes wrong.
type nameSource func(context.Context) []string

func profileNames(ctx context.Context) []string {
	if reply, _, err := control.Ask(ctx, control.Request{Op: control.OpTenant}); err == nil {
		return slices.Sorted(maps.Keys(reply.Tenant.Profiles))
	}
	load, _ := providerapi.Daemon().Load(ctx) // for callers with read-only access
	return slices.Sorted(maps.Keys(load.Profiles))
}

func sandboxNames(ctx context.Context) []string {
	sandboxes, _ := listSandboxes(ctx, false)
	var names []string
	for _, sandbox := range sandboxes {
		names = append(names, cmp.Or(sandbox.Name, sandbox.ID))
	}
	return names
}

func completeEach(source nameSource) cobra.CompletionFunc {
	return func(cmd *cobra.Command, args []string, prefix string) ([]cobra.Completion, cobra.ShellCompDirective) {
		ctx, cancel := context.WithTimeout(cmd.Context(), completionTimeout)
		defer cancel()
		return slices.DeleteFunc(source(ctx), func(name string) bool {
			return !strings.HasPrefix(name, prefix) || slices.Contains(args, name)
		}), cobra.ShellCompDirectiveNoFileComp
	}
}

func completeFirst(source nameSource) cobra.CompletionFunc {
	return func(cmd *cobra.Command, args []string, prefix string) ([]cobra.Completion, cobra.ShellCompDirective) {
		if len(args) > 0 {
			return nil, cobra.ShellCompDirectiveNoFileComp
		}
		return completeEach(source)(cmd, args, prefix)
	}
}

// completeCopy offers SANDBOX: once a prefix matches one, and otherwise leaves
// the shell to complete local paths.
func completeCopy(cmd *cobra.Command, _ []string, prefix string) ([]cobra.Completion, cobra.ShellCompDirective) {
	names, _ := completeEach(sandboxNames)(cmd, nil, prefix)
	if prefix == "" || len(names) == 0 {
		return nil, cobra.ShellCompDirectiveDefault
	}
	for i := range names {
		names[i] += ":"
	}
	return names, cobra.ShellCompDirectiveNoSpace
}
