//go:build linux

package cli

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/sandbox/control"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/spec"
)

const drainPollInterval = 250 * time.Millisecond

// drainReport is what `drain --json` and `undrain --json` print.
type drainReport struct {
	Format  int  `json:"format"`
	Drained bool `json:"drained"`
	// Sandboxes counts the claimed sandboxes that are not paused.
	Sandboxes int `json:"sandboxes"`
}

func drainCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "drain",
		Short: "Refuse new sandboxes on this host, with no apply",
		Long: "Refuse new sandboxes with exit code 75 until `sandfleet undrain`, also after a\n" +
			"reboot. Those that run carry on, and warm ones are ended.",
		Example: "  sudo sandfleet drain --pause --wait --timeout 1h && sudo reboot",
		Args:    cobra.NoArgs,
	}
	wait := cmd.Flags().Bool("wait", false, "return when no sandbox is left")
	pause := cmd.Flags().Bool("pause", false, "pause the sandboxes that were created to stay; they wake after undrain")
	var timeout time.Duration
	cmd.Flags().Func("timeout", "stop waiting after this `duration`, with exit code 124", func(text string) (err error) {
		timeout, err = spec.ParseDuration(text)
		return err
	})
	asJSON := jsonFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		if timeout > 0 && !*wait {
			return misuse(errors.New("--timeout needs --wait"))
		}
		ctx, began := cmd.Context(), time.Now()
		left, err := setDrain(ctx, control.Request{Op: control.OpDrain, Saving: control.Saving{PauseAll: *pause}})
		for announced := false; err == nil && *wait && left > 0; announced = true {
			if timeout > 0 && time.Since(began) > timeout {
				return exitFor(control.Endf(control.TimedOut, "the host is drained, but still has %s after %s", countSandboxes(left), timeout))
			}
			if !announced {
				cmd.PrintErrf("sandfleet: waiting for %s to end\n", countSandboxes(left))
			}
			time.Sleep(drainPollInterval)
			left, err = claimedSandboxes(ctx)
		}
		if err != nil {
			return exitFor(err)
		}
		return drainReport{jsonFormat, true, left}.print(cmd, *asJSON)
	}
	return cmd
}

func undrainCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "undrain", Short: "Take new sandboxes again after drain", Args: cobra.NoArgs}
	asJSON := jsonFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		left, err := setDrain(cmd.Context(), control.Request{Op: control.OpUndrain})
		if err != nil {
			return exitFor(err)
		}
		return drainReport{jsonFormat, false, left}.print(cmd, *asJSON)
	}
	return cmd
}

func setDrain(ctx context.Context, request control.Request) (left int, err error) {
	if _, _, err := control.Ask(ctx, request); err != nil {
		return 0, err
	}
	return claimedSandboxes(ctx)
}

// claimedSandboxes counts sandboxes that are ending too, but not paused ones.
func claimedSandboxes(ctx context.Context) (int, error) {
	all, err := listSandboxes(ctx, true)
	return len(slices.DeleteFunc(all, func(s control.Sandbox) bool { return s.Claim == nil || s.State == control.Paused })), err
}

func (r drainReport) print(cmd *cobra.Command, asJSON bool) error {
	if asJSON {
		return printJSON(cmd.OutOrStdout(), r)
	}
	state := map[bool]string{true: "is drained", false: "takes new sandboxes"}[r.Drained]
	_, err := fmt.Fprintf(cmd.OutOrStdout(), "The host %s, and has %s.\n", state, countSandboxes(r.Sandboxes))
	return err
}

func countSandboxes(n int) string {
	if n == 1 {
		return "1 sandbox"
	}
	return fmt.Sprintf("%d sandboxes", n)
}
