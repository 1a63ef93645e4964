//go:build linux

package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/sandbox/control"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/spec"
)

// maxClones bounds one fork.
const maxClones = 1000

func secretsOnDiskFlag(cmd *cobra.Command, request *control.Request) {
	cmd.Flags().BoolVar(&request.SecretsOnDisk, "secrets-on-disk", false, "let a pause or a snapshot write the sandbox's --secret files to the host's disk")
}

// snapshotFlags registers the flags of a start that are about snapshots.
func snapshotFlags(cmd *cobra.Command, request *control.Request) {
	cmd.Flags().Func("from", "start from this `snapshot` of yours", func(text string) error {
		request.From = text
		return spec.CheckName(text)
	})
	secretsOnDiskFlag(cmd, request)
}

func pauseCommand() *cobra.Command {
	request := control.Request{Op: control.OpPause}
	cmd := sandboxStateCommand(&request, "pause", "Save a sandbox to disk, and free its memory and CPU")
	cmd.Long = `Save a sandbox's memory, processes and files to the host's disk, and stop it.
Any use wakes it, also after a reboot. Detached commands then carry on, and the
time in between does not count towards its lifetime. Commands that are attached
to a caller, and connections, are cut.

With --files-only, its processes end, and it wakes as after a reboot.`
	cmd.Flags().BoolVar(&request.FilesOnly, "files-only", false, "save the files, and no processes")
	secretsOnDiskFlag(cmd, &request)
	return cmd
}

func resumeCommand() *cobra.Command {
	cmd := sandboxStateCommand(&control.Request{Op: control.OpResume}, "resume", "Wake a paused sandbox")
	cmd.Long = `Wake a paused sandbox, under its profile's present egress policy. A host that is
full or draining refuses with exit code 75, and the sandbox stays paused.`
	return cmd
}

// sandboxStateCommand makes a request about one sandbox, and can print the sandbox afterwards.
func sandboxStateCommand(request *control.Request, name, short string) *cobra.Command {
	cmd := &cobra.Command{Use: name + " SANDBOX", Short: short, Args: cobra.ExactArgs(1), ValidArgsFunction: completeFirst(sandboxNames)}
	tenantFlag(cmd, request)
	asJSON := jsonFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		request.Target = args[0]
		_, _, err := control.Ask(cmd.Context(), *request)
		if err != nil || !*asJSON {
			return exitFor(err)
		}
		reply, _, err := control.Ask(cmd.Context(), control.Request{Op: control.OpInfo, Target: args[0], Tenant: request.Tenant})
		if err != nil {
			return exitFor(err)
		}
		return printJSON(cmd.OutOrStdout(), struct {
			Format int `json:"format"`
			sandboxReport
		}{jsonFormat, reportOf(reply.Sandboxes[0])})
	}
	return cmd
}

func forkCommand() *cobra.Command {
	var source control.Request
	cmd := &cobra.Command{
		Use:   "fork SANDBOX",
		Short: "Start copies of a sandbox, and print their IDs",
		Long: `Start copies of a sandbox, with its memory, processes, files and labels. Each has
its own address, hostname, kernel randomness and lifetime. The original runs on.
If the host has no room for all of them, it keeps none, and the exit code is 75.`,
		Example:           "  sandfleet fork task --count 8",
		Args:              cobra.ExactArgs(1),
		ValidArgsFunction: completeFirst(sandboxNames),
	}
	count := cmd.Flags().Int("count", 1, "the `number` of copies")
	cmd.Flags().BoolVar(&source.FilesOnly, "files-only", false, "copy the files, and no processes")
	secretsOnDiskFlag(cmd, &source)
	tenantFlag(cmd, &source)
	asJSON := jsonFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if source.Target = args[0]; *count < 1 || *count > maxClones {
			return misuse(fmt.Errorf("--count must be from 1 to %d", maxClones))
		}
		clones, err := forkAll(cmd.Context(), source, *count)
		if err != nil {
			return exitFor(err)
		}
		if *asJSON {
			return printJSON(cmd.OutOrStdout(), struct {
				Format    int               `json:"format"`
				Sandboxes []*control.Result `json:"sandboxes"`
			}{jsonFormat, clones})
		}
		for _, clone := range clones {
			_, printErr := fmt.Fprintln(cmd.OutOrStdout(), clone.ID)
			err = cmp.Or(err, printErr)
		}
		return exitFor(err)
	}
	return cmd
}

// forkAll starts every copy, or ends those that did start.
func forkAll(ctx context.Context, source control.Request, count int) (started []*control.Result, err error) {
	clones, err := control.Fork(ctx, source, make([]control.Request, count))
	for _, clone := range clones {
		if err = cmp.Or(err, clone.Err); clone.Err == nil {
			started = append(started, clone.Result)
		}
	}
	if err == nil || clones == nil {
		return started, err
	}
	err = fmt.Errorf("only %d of the %d copies could start, so none is kept: %w", len(started), count, err)
	for _, clone := range started {
		_, _, killErr := control.Ask(ctx, control.Request{Op: control.OpKill, Target: clone.ID, Tenant: source.Tenant})
		err = errors.Join(err, killErr)
	}
	return nil, err
}
