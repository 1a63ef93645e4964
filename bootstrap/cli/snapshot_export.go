//go:build linux

package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"runtime"

	"github.com/spf13/cobra"
	"golang.org/x/sys/unix"
	"golang.org/x/term"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/image"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/image/export"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/sandbox/control"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/spec"
)

func snapshotExportCommand() *cobra.Command {
	request := control.Request{Op: control.OpStart, Saving: control.Saving{Export: true}}
	cmd := &cobra.Command{
		Use:   "export SNAPSHOT",
		Short: "Write a snapshot's files as an OCI image archive",
		Long: `Write a snapshot's files, with those of its image, as an OCI image archive of one
layer. sandfleet_rootfs_image, docker load and registry tools take it. It holds no
processes, mounts or --secret files. The export needs room for one sandbox.`,
		Example: "  sandfleet snapshot export ready -o ready.tar\n  ssh host sandfleet snapshot export ready >ready.tar",
		Args:    cobra.ExactArgs(1),
	}
	output := cmd.Flags().StringP("output", "o", "-", "the `file` to write, or - for standard output")
	maxMiB := cmd.Flags().Uint32("max-mib", image.DefaultMaxMiB, "fail if the files are larger than this many `MiB`")
	tenantFlag(cmd, &request)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		request.From = args[0]
		fill := func(layer io.Writer) (spec.ImageConfig, error) {
			return exportLayer(cmd.Context(), request, &boundedWriter{to: layer, maxMiB: int64(*maxMiB)})
		}
		switch {
		case *output != "-":
			return exitFor(writeWhole(*output, func(w io.Writer) error { return export.Write(w, filepath.Dir(*output), runtime.GOARCH, fill) }))
		case term.IsTerminal(unix.Stdout):
			return misuse(errors.New("standard output is a terminal: redirect the archive, or give --output"))
		}
		return exitFor(export.Write(os.Stdout, "", runtime.GOARCH, fill))
	}
	return cmd
}

func exportLayer(ctx context.Context, request control.Request, layer io.Writer) (spec.ImageConfig, error) {
	reply, err := control.Perform(ctx, request, control.Task{Kind: control.TaskExport}, nil, layer)
	if err != nil {
		return spec.ImageConfig{}, err
	}
	return *reply.Image, nil
}

// boundedWriter fails past a size. A sandbox's disk limit does not bound its
// export, since holes in files take no room there.
type boundedWriter struct {
	to              io.Writer
	maxMiB, written int64
}

func (w *boundedWriter) Write(p []byte) (int, error) {
	if w.written += int64(len(p)); w.written > w.maxMiB<<20 {
		return 0, fmt.Errorf("the files are larger than %d MiB: raise --max-mib if you expect that", w.maxMiB)
	}
	return w.to.Write(p)
}

// writeWhole replaces a file, for its owner only, if write succeeds.
func writeWhole(path string, write func(io.Writer) error) error {
	if info, err := os.Lstat(path); err == nil && !info.Mode().IsRegular() {
		return misuse(fmt.Errorf("%s is not a regular file: name one, or use standard output", path))
	}
	file, err := os.CreateTemp(filepath.Dir(path), ".sandfleet-*")
	if err != nil {
		return err
	}
	defer os.Remove(file.Name())
	if err := errors.Join(write(file), file.Close()); err != nil {
		return err
	}
	return os.Rename(file.Name(), path)
}
