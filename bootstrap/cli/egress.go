//go:build linux

package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/egress"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/egress/service"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/host/netns"
)

func egressCommand() *cobra.Command {
	return group("egress", "See and explain where sandboxes connect",
		egressLogCommand(), egressExplainCommand(), egressSuggestCommand(), egressNarrowCommand(), egressAttachCommand(), egressDetachCommand())
}

func egressServiceCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "egress",
		Short: "Run the egress gateway's service",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			ctx, stop := signal.NotifyContext(cmd.Context(), os.Interrupt, syscall.SIGTERM)
			defer stop()
			return egress.Serve(ctx)
		},
	}
}

func policyNames(context.Context) []string { return egress.Policies() }

func egressNeedsRoot(cmd *cobra.Command, _ []string) error {
	if os.Geteuid() != 0 {
		return &exitError{code: exitDenied, err: fmt.Errorf("%s concerns every user's sandboxes, so it needs root: run it with sudo", cmd.CommandPath())}
	}
	return nil
}

func egressAttachCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "attach POLICY --netns PATH",
		Short: "Put a network namespace under a policy",
		Long: `Give a network namespace one interface, which leads through the policy. The
namespace must have no other way out. Whatever runs in it must use the resolver
that this prints. The attachment lasts until detach, or until the host restarts.`,
		Example:           "  ip netns add job7 && sandfleet egress attach packages --netns /run/netns/job7",
		Args:              cobra.ExactArgs(1),
		ValidArgsFunction: completeFirst(policyNames),
		PreRunE:           egressNeedsRoot,
	}
	asJSON := jsonFlag(cmd)
	path := cmd.Flags().String("netns", "", "`path` of the namespace, such as /run/netns/NAME or /proc/PID/ns/net")
	id := cmd.Flags().String("id", "", "`name` for it in the log (default: from the path)")
	_ = cmd.MarkFlagRequired("netns")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		attachment := egress.Attachment{ID: cmp.Or(*id, namespaceID(*path)), Policy: args[0], Netns: absolute(*path)}
		if attachment.ID == service.ProofID {
			return misuse(fmt.Errorf("the ID %q is reserved for applies: give another with --id", attachment.ID))
		}
		link, err := egress.Attach(cmd.Context(), attachment)
		if err != nil {
			return err
		}
		if *asJSON {
			return printJSON(cmd.OutOrStdout(), struct {
				Format int    `json:"format"`
				ID     string `json:"id"`
				Policy string `json:"policy"`
				netns.Link
			}{jsonFormat, attachment.ID, attachment.Policy, link})
		}
		return printTable(cmd.OutOrStdout(), [][]string{
			{"ID", attachment.ID},
			{"Interface", link.Interface},
			{"Addresses", strings.Trim(fmt.Sprint(link.Addresses), "[]")},
			{"Resolver", link.Resolver.String()},
		})
	}
	return cmd
}

func egressDetachCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:               "detach [POLICY] {--netns PATH | --id ID}",
		Short:             "Take a network namespace's interface away again",
		Args:              cobra.MaximumNArgs(1),
		ValidArgsFunction: completeFirst(policyNames),
		PreRunE:           egressNeedsRoot,
	}
	path := cmd.Flags().String("netns", "", "`path` of the namespace")
	id := cmd.Flags().String("id", "", "`name` that attach printed")
	cmd.MarkFlagsOneRequired("netns", "id")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		attachments, err := egress.Attached()
		attachments = slices.DeleteFunc(attachments, func(a egress.Attachment) bool {
			return a.ID != *id && (*id != "" || !sameNamespace(a.Netns, absolute(*path)))
		})
		if len(attachments) == 0 && err == nil { // no error, so that a script's clean-up need not know
			cmd.PrintErrf("sandfleet: %s was not attached\n", cmp.Or(*id, *path))
		}
		for _, a := range attachments {
			if len(args) > 0 && args[0] != a.Policy {
				return fmt.Errorf("%s is under the policy %q, not %q", a.ID, a.Policy, args[0])
			}
			err = errors.Join(err, egress.Detach(cmd.Context(), a.ID))
		}
		return err
	}
	return cmd
}

// sameNamespace also matches equal paths that no longer exist.
func sameNamespace(a, b string) bool {
	infoA, errA := os.Stat(a)
	infoB, errB := os.Stat(b)
	return a == b || errA == nil && errB == nil && os.SameFile(infoA, infoB)
}

// namespaceID gives NAME for /run/netns/NAME, and pid-N for /proc/N/ns/net.
func namespaceID(path string) string {
	path = absolute(path)
	if process, ok := strings.CutSuffix(path, "/ns/net"); ok {
		return "pid-" + filepath.Base(process)
	}
	return filepath.Base(path)
}

func absolute(path string) string {
	if abs, err := filepath.Abs(path); err == nil {
		return abs
	}
	return path
}
