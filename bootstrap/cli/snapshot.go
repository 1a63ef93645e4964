//go:build linux

package cli

import (
	"cmp"
	"errors"
	"fmt"
	"strconv"
	"time"

	"github.com/spf13/cobra"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/sandbox/control"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/spec"
)

func snapshotCommand() *cobra.Command {
	return group("snapshot", "Save sandboxes, to start others from",
		snapshotCreateCommand(), snapshotListCommand(), snapshotRemoveCommand(), snapshotExportCommand())
}

func snapshotCreateCommand() *cobra.Command {
	request := control.Request{Op: control.OpSnapshot}
	cmd := &cobra.Command{
		Use:   "create SANDBOX",
		Short: "Save a sandbox, which runs on, and print the snapshot's ID",
		Long: `Save a sandbox's memory, processes and files on this host. Commands that are
attached to a caller, and connections, are cut. With --files-only nothing is cut,
and --secret files are left out.`,
		Example:           "  sandfleet snapshot create task --name ready\n  sandfleet create python --from ready",
		Args:              cobra.ExactArgs(1),
		ValidArgsFunction: completeFirst(sandboxNames),
	}
	cmd.Flags().Func("name", "a `name` to use in place of the ID", func(name string) error {
		request.Name = name
		return spec.CheckName(name)
	})
	cmd.Flags().BoolVar(&request.FilesOnly, "files-only", false, "save the files, and no processes")
	secretsOnDiskFlag(cmd, &request)
	tenantFlag(cmd, &request)
	asJSON := jsonFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		request.Target = args[0]
		reply, _, err := control.Ask(cmd.Context(), request)
		switch {
		case err != nil:
		case *asJSON:
			err = printJSON(cmd.OutOrStdout(), struct {
				Format int `json:"format"`
				control.Snapshot
			}{jsonFormat, reply.Snapshots[0]})
		default:
			_, err = fmt.Fprintln(cmd.OutOrStdout(), reply.Snapshots[0].ID)
		}
		return exitFor(err)
	}
	return cmd
}

func snapshotListCommand() *cobra.Command {
	request := control.Request{Op: control.OpSnapshots}
	cmd := &cobra.Command{Use: "ls", Aliases: []string{"list"}, Short: "List your snapshots, or as root everyone's", Args: cobra.NoArgs}
	tenantFlag(cmd, &request)
	asJSON := jsonFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		reply, _, err := control.Ask(cmd.Context(), request)
		if err != nil {
			return exitFor(err)
		}
		if *asJSON {
			return printJSON(cmd.OutOrStdout(), struct {
				Format    int                `json:"format"`
				Snapshots []control.Snapshot `json:"snapshots"`
			}{jsonFormat, append([]control.Snapshot{}, reply.Snapshots...)})
		}
		rows := [][]string{{"ID", "NAME", "PROFILE", "HOLDS", "OWNER", "MIB", "AGE", "LEFT"}}
		for _, s := range reply.Snapshots {
			rows = append(rows, snapshotRow(s))
		}
		return printTable(cmd.OutOrStdout(), rows)
	}
	return cmd
}

func snapshotRow(s control.Snapshot) []string {
	if s.Damage != "" {
		return []string{s.ID, "-", "-", "damaged", "-", "-", "-", "-"}
	}
	holds, left := "memory", "unlimited"
	if s.FilesOnly {
		holds = "files"
	}
	if !s.Expires.IsZero() {
		left = max(time.Until(s.Expires), 0).Round(time.Second).String()
	}
	return []string{s.ID, cmp.Or(s.Name, "-"), s.Profile, holds, ownerName(s.Owner), strconv.FormatInt(s.SizeMiB, 10), time.Since(s.Created).Round(time.Second).String(), left}
}

func snapshotRemoveCommand() *cobra.Command {
	request := control.Request{Op: control.OpRemoveSnapshot}
	cmd := &cobra.Command{Use: "rm SNAPSHOT...", Short: "Remove snapshots; sandboxes that started from them run on", Args: cobra.MinimumNArgs(1)}
	tenantFlag(cmd, &request)
	cmd.RunE = func(cmd *cobra.Command, targets []string) error {
		var problems []error
		for _, request.Target = range targets {
			_, _, err := control.Ask(cmd.Context(), request)
			problems = append(problems, err)
		}
		return exitFor(errors.Join(problems...))
	}
	return cmd
}
