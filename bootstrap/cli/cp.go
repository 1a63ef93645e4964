//go:build linux

package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/sys/unix"
	"golang.org/x/term"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/guest/wire"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/sandbox/control"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/sandbox/transfer"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/spec"
)

func cpCommand() *cobra.Command {
	var flags copyFlags
	cmd := &cobra.Command{
		Use:   "cp SOURCE DESTINATION",
		Short: "Copy files into or out of a sandbox",
		Long: `Copy a file or a directory, as cp -R would. One side is SANDBOX:PATH. The other
is a local path, or - for a tar archive on standard input or output. One that
comes in may be compressed with gzip, zstd or bzip2.

If the destination is a directory, the copy goes inside it. A source that ends
in /. stands for the directory's contents. Nothing that is copied out can write
outside its destination.`,
		Example: `  sandfleet cp repo task:/src
  sandfleet cp task:/src/report.xml .
  git archive HEAD | ssh host sandfleet cp - task:/src`,
		Args:              cobra.ExactArgs(2),
		ValidArgsFunction: completeCopy,
		RunE: func(cmd *cobra.Command, args []string) error {
			return exitFor(flags.copyFiles(cmd.Context(), args[0], args[1]))
		},
	}
	cmd.Flags().Uint32Var(&flags.maxMiB, "max-mib", 4096, "fail a copy out that is larger than this many `MiB`")
	timeoutFlag(cmd, &flags.timeout, "give up after")
	return cmd
}

type copyFlags struct {
	maxMiB  uint32
	timeout time.Duration
}

func (f copyFlags) copyFiles(ctx context.Context, source, destination string) error {
	fromName, fromPath := splitPlace(source)
	toName, toPath := splitPlace(destination)
	from, to := transfer.Bounded{Sandbox: namedSandbox{fromName, f.timeout}, MaxMiB: int64(f.maxMiB)}, namedSandbox{toName, f.timeout}
	switch {
	case (fromName == "") == (toName == "") || fromPath == "" || toPath == "":
		return misuse(errors.New("one side must be SANDBOX:PATH and the other a local path or -: write ./ before a local path with a colon"))
	case source == "-":
		return transfer.InArchive(ctx, to, os.Stdin, toPath)
	case toName != "":
		return transfer.In(ctx, to, fromPath, toPath)
	case destination != "-":
		return transfer.Out(ctx, from, fromPath, toPath)
	case term.IsTerminal(unix.Stdout):
		return misuse(errors.New("standard output is a terminal: redirect the archive, or name a local path"))
	default:
		return from.CopyOut(ctx, fromPath, os.Stdout)
	}
}

// splitPlace reads SANDBOX:PATH as scp would, where no path is the working directory.
func splitPlace(text string) (sandbox, path string) {
	name, path, found := strings.Cut(text, ":")
	switch {
	case !found || spec.CheckName(name) != nil:
		return "", text
	case path == "":
		return name, "."
	}
	return name, path
}

// namedSandbox is a transfer.Sandbox that is reached through the daemon.
type namedSandbox struct {
	name    string
	timeout time.Duration
}

func (s namedSandbox) perform(ctx context.Context, kind control.TaskKind, path string, stdin io.Reader, stdout io.Writer) (control.Reply, error) {
	task := control.Task{Kind: kind, Path: wire.Text(path), Timeout: s.timeout}
	return control.Perform(ctx, control.Request{Op: control.OpUse, Target: s.name}, task, stdin, stdout)
}

func (s namedSandbox) Stat(ctx context.Context, path string) (wire.FileKind, error) {
	reply, err := s.perform(ctx, control.TaskStat, path, nil, nil)
	return reply.Kind, err
}

func (s namedSandbox) CopyIn(ctx context.Context, dir string, archive io.Reader) error {
	if _, err := s.perform(ctx, control.TaskCopyIn, dir, archive, nil); err != nil {
		return fmt.Errorf("copy to %s:%s: %w", s.name, dir, err)
	}
	return nil
}

func (s namedSandbox) CopyOut(ctx context.Context, path string, archive io.Writer) error {
	if _, err := s.perform(ctx, control.TaskCopyOut, path, nil, archive); err != nil {
		return fmt.Errorf("copy from %s:%s: %w", s.name, path, err)
	}
	return nil
}
