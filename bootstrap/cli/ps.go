//go:build linux

package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"os/user"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/sync/errgroup"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/sandbox/control"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/spec"
)

// sandboxReport is a sandbox as --json prints it, in the units that people write.
type sandboxReport struct {
	control.Sandbox
	Limits limitsReport `json:"limits"`
}

type limitsReport struct {
	amounts
	PIDs int64 `json:"pids"`
}

func reportOf(s control.Sandbox) sandboxReport {
	return sandboxReport{s, limitsReport{amountsOf(s.Limits.Shape), s.Limits.PIDs}}
}

func psCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "ps",
		Short:   "List your sandboxes, or as root everyone's",
		Example: "  sandfleet ps --label job=42 --quiet | xargs sandfleet kill",
		Args:    cobra.NoArgs,
	}
	request := control.Request{Op: control.OpList}
	labelFlag(cmd, &request, "only the sandboxes with a label")
	tenantFlag(cmd, &request)
	all := cmd.Flags().BoolP("all", "a", false, "include warm sandboxes, and those that are ending")
	quiet := cmd.Flags().BoolP("quiet", "q", false, "print only IDs")
	asJSON := jsonFlag(cmd)
	cmd.MarkFlagsMutuallyExclusive("quiet", "json")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		reply, _, err := control.Ask(cmd.Context(), request)
		if err != nil {
			return exitFor(err)
		}
		if !*all {
			reply.Sandboxes = inUse(reply.Sandboxes)
		}
		var rows [][]string
		reports := []sandboxReport{}
		for _, sandbox := range reply.Sandboxes {
			reports = append(reports, reportOf(sandbox))
			if *quiet {
				rows = append(rows, []string{sandbox.ID})
			}
		}
		switch {
		case *asJSON:
			return printJSON(os.Stdout, struct {
				Format    int             `json:"format"`
				Sandboxes []sandboxReport `json:"sandboxes"`
			}{jsonFormat, reports})
		case !*quiet:
			rows = sandboxRows(reply.Sandboxes)
		}
		return printTable(os.Stdout, rows)
	}
	return cmd
}

func listSandboxes(ctx context.Context, all bool) ([]control.Sandbox, error) {
	reply, _, err := control.Ask(ctx, control.Request{Op: control.OpList})
	if all {
		return reply.Sandboxes, err
	}
	return inUse(reply.Sandboxes), err
}

func inUse(sandboxes []control.Sandbox) []control.Sandbox {
	return slices.DeleteFunc(sandboxes, func(s control.Sandbox) bool { return s.Claim == nil || s.State == control.Ending })
}

// sandboxRows has a column of labels only if some sandbox has one.
func sandboxRows(sandboxes []control.Sandbox) [][]string {
	rows := [][]string{{"ID", "NAME", "PROFILE", "STATE", "OWNER", "AGE", "LEFT", ""}}
	for _, s := range sandboxes {
		if s.Claim == nil {
			rows = append(rows, []string{s.ID, "-", s.Profile, string(s.State), "-", "-", "-"})
			continue
		}
		if len(s.Labels) > 0 {
			rows[0][len(rows[0])-1] = "LABELS"
		}
		age := time.Since(s.Started).Round(time.Second).String()
		rows = append(rows, []string{s.ID, cmp.Or(s.Name, "-"), s.Profile, string(s.State), ownerName(s.Owner), age, timeLeft(s), formatLabels(s.Labels)})
	}
	return rows
}

func formatLabels(labels map[string]string) string {
	var pairs []string
	for _, key := range slices.Sorted(maps.Keys(labels)) {
		pairs = append(pairs, key+"="+labels[key])
	}
	return spec.Printable(strings.Join(pairs, " "))
}

func timeLeft(s control.Sandbox) string {
	if s.Deadline.IsZero() {
		return "unlimited"
	}
	now := time.Now()
	if s.Paused != nil {
		now = s.Paused.Created
	}
	return max(s.Deadline.Sub(now), 0).Round(time.Second).String()
}

func ownerName(owner control.Owner) string {
	if owner.Tenant != "" {
		return "tenant:" + owner.Tenant
	}
	return userName(owner.UID)
}

func userName(uid uint32) string {
	number := strconv.FormatUint(uint64(uid), 10)
	if account, err := user.LookupId(number); err == nil {
		return account.Username
	}
	return number
}

// maxKills stays within the requests that the daemon lets one user have open.
const maxKills = 128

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
		var kills errgroup.Group
		kills.SetLimit(maxKills)
		for i, target := range targets {
			kills.Go(func() error {
				if _, _, err := control.Ask(cmd.Context(), control.Request{Op: control.OpKill, Target: target}); err != nil {
					problems[i] = fmt.Errorf("kill %s: %w", target, err)
				}
				return nil
			})
		}
		_ = kills.Wait() // the errors are in problems
		return exitFor(errors.Join(problems...))
	}
	return cmd
}
