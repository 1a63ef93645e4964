//go:build linux

package cli

import (
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/sandbox/control"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/spec"
)

func extendCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "extend SANDBOX DURATION",
		Short: "Give a sandbox more time, within its profile's max_lifetime",
		Long: `Give a sandbox more time, within its profile's max_lifetime. A sandbox starts with
all of that, unless --lifetime or the API's timeout gave it less.`,
		Example:           "  sandfleet extend task 10m\n  sandfleet extend task 5m --from-now",
		Args:              cobra.ExactArgs(2),
		ValidArgsFunction: completeFirst(sandboxNames),
	}
	fromNow := cmd.Flags().Bool("from-now", false, "count from now and not from the deadline, which may shorten its life")
	asJSON := jsonFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		lifetime, err := spec.ParseDuration(args[1])
		if err != nil {
			return misuse(err)
		}
		reply, _, err := control.Ask(cmd.Context(), control.Request{Op: control.OpExtend, Target: args[0], Lifetime: lifetime, Add: !*fromNow})
		if err != nil {
			return exitFor(err)
		}
		switch sandbox, out := reply.Sandboxes[0], cmd.OutOrStdout(); {
		case *asJSON:
			err = printJSON(out, struct {
				Format int `json:"format"`
				sandboxReport
			}{jsonFormat, reportOf(sandbox)})
		case sandbox.Deadline.IsZero():
			_, err = fmt.Fprintln(out, "It has no deadline.")
		default:
			_, err = fmt.Fprintf(out, "It ends in %s, at %s.\n", timeLeft(sandbox), sandbox.Deadline.UTC().Format(time.RFC3339))
		}
		return exitFor(err)
	}
	return cmd
}
