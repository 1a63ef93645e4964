//go:build linux

package cli

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"path/filepath"
	"runtime"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"golang.org/x/sys/unix"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/fetch"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/image"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/image/registry"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/image/source"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/payload/initbin"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/spec"
)

type imageBuild struct {
	source, output, arch string
	reference            spec.ImageReference
	files                []string
	options              image.Options
}

func imageCommand() *cobra.Command {
	var b imageBuild
	build := &cobra.Command{
		Use:   "build (--source PATH | --image NAME) --output FILE",
		Short: "Build an ext4 root filesystem from a container image",
		Long: "Build an ext4 root filesystem from a container image. It needs no pool, root or Docker,\n" +
			"and gives the same bytes as sandfleet_rootfs_image. Boot it with init=/.sandfleet/init.",
		Example: "  sandfleet image build --source python.tar --output python.ext4\n" +
			"  sandfleet image build --image registry.example.com/python:3.13 --size-mib 2048 --output python.ext4",
		Args: cobra.NoArgs,
	}
	flags := build.Flags()
	flags.StringVar(&b.source, "source", "", "a docker save archive, OCI layout or rootfs tar at `PATH`, or PATH:TAG, or - for standard input")
	flags.StringVar(&b.reference.Name, "image", "", "the `NAME` of an image in a registry")
	flags.BoolVar(&b.reference.PlainHTTP, "plain-http", false, "reach the registry without TLS")
	flags.StringVarP(&b.output, "output", "o", "", "the `FILE` to write")
	flags.StringVar(&b.arch, "arch", runtime.GOARCH, "the `architecture` to build for: amd64 or arm64")
	flags.StringArrayVar(&b.files, "file", nil, "add a local file (`LOCAL:PATH[:MODE]`, repeatable)")
	flags.Int64Var(&b.options.SizeMiB, "size-mib", 0, "the filesystem's size in `MiB`, to give it free space (default: as small as it can be)")
	flags.Int64Var(&b.options.MaxMiB, "max-unpacked-mib", image.DefaultMaxMiB, "refuse layers that unpack to more `MiB` than this")
	flags.IntVar(&b.options.MaxEntries, "max-entries", image.DefaultMaxEntries, "refuse layers with more than this `number` of entries")
	asJSON := jsonFlag(build)
	build.MarkFlagsOneRequired("source", "image")
	build.MarkFlagsMutuallyExclusive("source", "image")
	build.MarkFlagsOneRequired("output")

	build.RunE = func(cmd *cobra.Command, _ []string) error {
		if err := b.check(); err != nil {
			return misuse(err)
		}
		bar := newProgressBar(os.Stderr)
		b.options.Progress = bar.update
		result, err := b.run(cmd.Context())
		bar.clear()
		if err != nil {
			return err
		}
		if *asJSON {
			return printJSON(cmd.OutOrStdout(), struct {
				Format       int    `json:"format"`
				Path         string `json:"path"`
				Architecture string `json:"architecture"`
				image.Result
			}{jsonFormat, b.output, b.arch, result})
		}
		_, err = fmt.Fprintf(cmd.OutOrStdout(), "%s: %d files in %.1f MiB, %s\n", b.output, result.Inodes, mib(result.Size), result.Digest)
		return err
	}

	return group("image", "Work with root filesystem images", build)
}

func (b *imageBuild) check() error {
	for _, arch := range spec.Architectures() {
		if b.arch == spec.Machine(arch) {
			b.arch = arch
		}
	}
	if b.source == "-" {
		b.source = "/dev/stdin"
	}
	existing, err := os.Stat(b.output)
	sourcePath, _ := source.SplitTag(b.source)
	input, _ := os.Stat(sourcePath)
	switch {
	case !slices.Contains(spec.Architectures(), b.arch):
		return fmt.Errorf("--arch is %q: write amd64 or arm64", b.arch)
	case b.options.SizeMiB < 0 || b.options.SizeMiB > image.MaxSizeMiB:
		return fmt.Errorf("--size-mib must be between 1 and %d", image.MaxSizeMiB)
	case b.options.MaxMiB < 1 || b.options.MaxEntries < 1:
		return errors.New("--max-unpacked-mib and --max-entries must be at least 1")
	case b.output == "" || err == nil && !existing.Mode().IsRegular():
		return fmt.Errorf("--output %q is not a regular file: name a file to write", b.output)
	case err == nil && os.SameFile(existing, input):
		return errors.New("--output would replace --source: name another file")
	}
	for _, flag := range b.files {
		file, err := readFileFlag(flag)
		if err != nil {
			return fmt.Errorf("--file %s: %w", flag, err)
		}
		b.options.Files = append(b.options.Files, file)
	}
	return nil
}

// readFileFlag does not take the local file's own mode, which differs between checkouts.
func readFileFlag(flag string) (file spec.ImageFile, err error) {
	local, rest, ok := strings.Cut(flag, ":/")
	if !ok {
		return file, errors.New(`write LOCAL:PATH or LOCAL:PATH:MODE, such as "run.sh:/usr/bin/run:0755"`)
	}
	path, mode, ok := strings.Cut(rest, ":")
	if !ok {
		mode = "0644"
	}
	if file.Path, err = spec.ParseImagePath("/" + path); err != nil {
		return file, err
	}
	if file.Mode, err = spec.ParseFileMode(mode); err != nil {
		return file, err
	}
	file.Content, err = os.ReadFile(local)
	return file, err
}

// run builds beside the output and then renames, so that a failure leaves an earlier image as it was.
func (b *imageBuild) run(ctx context.Context) (result image.Result, err error) {
	if b.options.Init, err = initbin.For(b.arch); err != nil {
		return result, err
	}
	dir := filepath.Dir(b.output)
	if err := unix.Access(dir, unix.W_OK); err != nil {
		return result, spec.Fail("write to "+dir, err, "Give --output a file in a folder that exists and that you may write to.")
	}
	img, err := b.open(ctx, dir)
	if err != nil {
		return result, err
	}
	defer img.Close()
	// From here on there is a file to remove before exiting.
	ctx, stop := signal.NotifyContext(ctx, unix.SIGINT, unix.SIGTERM, unix.SIGHUP)
	defer stop()
	b.options.Ext4 = filepath.Join(dir, ".sandfleet-build-"+rand.Text()[:12])
	defer os.Remove(b.options.Ext4)
	if result, err = image.Build(ctx, img, b.options); err != nil {
		return result, err
	}
	return result, os.Rename(b.options.Ext4, b.output)
}

func (b *imageBuild) open(ctx context.Context, scratch string) (*source.Image, error) {
	if b.reference.Name == "" {
		return source.Open(b.source, b.arch, scratch)
	}
	ref, err := registry.ParseReference(b.reference.Name)
	if err != nil {
		return nil, err
	}
	auth, err := registry.DockerAuth(ctx, ref)
	if err != nil {
		return nil, err
	}
	httpClient, err := fetch.NewClient(spec.Download{})
	if err != nil {
		return nil, err
	}
	client, err := registry.NewClient(httpClient, b.reference, auth)
	if err != nil {
		return nil, err
	}
	return client.Image(ctx, b.arch)
}
