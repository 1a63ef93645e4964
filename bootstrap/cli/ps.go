//go:build linux

package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/user"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/spf13/cobra"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/sandbox/control"
)

func psCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "ps",
		Short: "List your sandboxes, or as root everyone's",
		Args:  cobra.NoArgs,
	}
	all := cmd.Flags().BoolP("all", "a", false, "include warm sandboxes, and those that are ending")
	quiet := cmd.Flags().BoolP("quiet", "q", false, "print only IDs")
	asJSON := jsonFlag(cmd)
	cmd.MarkFlagsMutuallyExclusive("quiet", "json")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		sandboxes, err := listSandboxes(cmd.Context(), *all)
		if err != nil {
			return exitFor(err)
		}
		if *asJSON {
			return printJSON(os.Stdout, struct {
				Format    int               `json:"format"`
				Sandboxes []control.Sandbox `json:"sandboxes"`
			}{jsonFormat, append([]control.Sandbox{}, sandboxes...)})
		}
		var rows [][]string
		if !*quiet {
			rows = append(rows, []string{"ID", "NAME", "PROFILE", "STATE", "OWNER", "AGE", "LEFT"})
		}
		for _, sandbox := range sandboxes {
			if *quiet {
				rows = append(rows, []string{sandbox.ID})
			} else {
				rows = append(rows, sandboxRow(sandbox))
			}
		}
		return printTable(os.Stdout, rows)
	}
	return cmd
}

func listSandboxes(ctx context.Context, all bool) ([]control.Sandbox, error) {
	reply, _, err := control.Ask(ctx, control.Request{Op: control.OpList})
	return slices.DeleteFunc(reply.Sandboxes, func(s control.Sandbox) bool {
		return !all && (s.Claim == nil || s.State == control.Ending)
	}), err
}

func sandboxRow(s control.Sandbox) []string {
	if s.Claim == nil {
		return []string{s.ID, "-", s.Profile, string(s.State), "-", "-", "-"}
	}
	owner := strconv.FormatUint(uint64(s.UID), 10)
	if account, err := user.LookupId(owner); err == nil {
		owner = account.Username
	}
	left := "unlimited"
	if !s.Deadline.IsZero() {
		left = max(time.Until(s.Deadline), 0).Round(time.Second).String()
	}
	return []string{s.ID, cmp.Or(s.Name, "-"), s.Profile, string(s.State), owner, time.Since(s.Started).Round(time.Second).String(), left}
}

func killCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:               "kill SANDBOX...",
		Short:             "End sandboxes, and wait until nothing is left of them",
		ValidArgsFunction: completeEach(sandboxNames),
	}
	all := cmd.Flags().Bool("all", false, "end every sandbox that ps lists")
	cmd.Args = func(_ *cobra.Command, args []string) error {
		if *all == (len(args) > 0) {
			return errors.New("name one or more sandboxes, or else give --all")
		}
		return nil
	}
	cmd.RunE = func(cmd *cobra.Command, targets []string) error {
		if *all {
			sandboxes, err := listSandboxes(cmd.Context(), false)
			if err != nil {
				return exitFor(err)
			}
			for _, sandbox := range sandboxes {
				targets = append(targets, sandbox.ID)
			}
		}
		problems := make([]error, len(targets))
		var kills sync.WaitGroup
		for i, target := range targets {
			kills.Go(func() {
				if _, _, err := control.Ask(cmd.Context(), control.Request{Op: control.OpKill, Target: target}); err != nil {
					problems[i] = fmt.Errorf("kill %s: %w", target, err)
				}
			})
		}
		kills.Wait()
		return exitFor(errors.Join(problems...))
	}
	return cmd
}
