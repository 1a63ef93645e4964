//go:build linux

// Package transfer gives copies into and out of a sandbox the meaning that they
// have for cp -R. It runs as the caller, so root never opens a caller's path.
package transfer

import (
	"archive/tar"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math"
	"os"
	"path"
	"path/filepath"
	"strings"
	"sync"
	"time"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/guest/archive"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/guest/wire"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/image/stream"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/spec"
)

// Sandbox is the far side of a copy, with the methods of a wire.Client.
type Sandbox interface {
	Stat(ctx context.Context, path string) (wire.FileKind, error)
	CopyIn(ctx context.Context, dir string, archive io.Reader) error
	CopyOut(ctx context.Context, path string, archive io.Writer) error
}

// In copies a local file or directory into the sandbox.
func In(ctx context.Context, sandbox Sandbox, source, destination string) error {
	info, err := os.Stat(source)
	if err != nil {
		return err
	}
	kind, err := sandbox.Stat(ctx, destination)
	if err != nil {
		return err
	}
	if info.IsDir() && kind == wire.File {
		return fmt.Errorf("%s is a directory, and %s in the sandbox is not", source, destination)
	}
	if kind == wire.Directory || !info.IsDir() && strings.HasSuffix(destination, "/") {
		destination = path.Join(destination, topName(source))
		if kind, err = sandbox.Stat(ctx, destination); err != nil {
			return err
		}
	}
	if info.IsDir() {
		return pipe(
			func(w io.Writer) error {
				if kind == wire.Missing {
					return archive.PackNew(w, source)
				}
				return archive.Pack(w, source+"/.")
			},
			func(r io.Reader) error { return sandbox.CopyIn(ctx, destination, r) })
	}
	if !info.Mode().IsRegular() {
		return fmt.Errorf("%s is neither a file nor a directory", source)
	}
	return pipe(
		func(w io.Writer) error { return packFile(w, source, path.Base(destination), info) },
		func(r io.Reader) error { return sandbox.CopyIn(ctx, path.Dir(destination), r) })
}

// InArchive unpacks a tar archive, plain or compressed, into a directory of the sandbox.
func InArchive(ctx context.Context, sandbox Sandbox, input io.Reader, destination string) error {
	// Telling the format waits for input, so it is part of the copy and its timeout.
	return sandbox.CopyIn(ctx, destination, lateReader(sync.OnceValues(func() (io.Reader, error) {
		plain, _, err := stream.Decompress(input)
		return plain, err
	})))
}

// lateReader gets its reader at the first read.
type lateReader func() (io.Reader, error)

func (open lateReader) Read(p []byte) (int, error) {
	r, err := open()
	if err != nil {
		return 0, err
	}
	return r.Read(p)
}

func packFile(w io.Writer, source, name string, info fs.FileInfo) error {
	file, err := os.Open(source)
	if err != nil {
		return err
	}
	defer file.Close()
	out := tar.NewWriter(w)
	header := &tar.Header{Name: name, Size: info.Size(), Mode: int64(info.Mode().Perm()), ModTime: info.ModTime(), Format: tar.FormatPAX}
	if err := out.WriteHeader(header); err != nil {
		return err
	}
	if _, err := io.CopyN(out, file, header.Size); err != nil {
		return fmt.Errorf("read %s: %w", source, err)
	}
	return out.Close()
}

// Out copies a file or directory out of the sandbox. Whatever the sandbox
// sends, only the one file or directory that was asked for is written: its
// name comes from the arguments, never from the archive.
func Out(ctx context.Context, sandbox Sandbox, source, destination string) error {
	kind, err := sandbox.Stat(ctx, source)
	if err != nil {
		return err
	}
	if kind == wire.Missing {
		return fmt.Errorf("the sandbox has no %s", source)
	}
	if err := refuseLink(destination); err != nil {
		return err
	}
	if info, err := os.Stat(destination); err == nil && info.IsDir() {
		destination += "/" + topName(source)
		if err := refuseLink(destination); err != nil {
			return err
		}
	} else if kind != wire.Directory && strings.HasSuffix(destination, "/") {
		return fmt.Errorf("%s is not a directory", destination)
	}
	if kind != wire.Directory {
		return pipe(
			func(w io.Writer) error { return sandbox.CopyOut(ctx, source, w) },
			func(r io.Reader) error { return unpackFile(r, source, destination) })
	}
	unpack := archive.UnpackNew
	if err := os.Mkdir(destination, 0o700); errors.Is(err, fs.ErrExist) {
		unpack = archive.Unpack
	} else if err != nil {
		return err
	}
	return pipe(
		func(w io.Writer) error { return sandbox.CopyOut(ctx, source+"/.", w) },
		func(r io.Reader) error {
			if err := unpack(r, destination); err != nil {
				return errors.New(spec.Printable(err.Error())) // it quotes the sandbox's names
			}
			return nil
		})
}

// refuseLink guards against a link that an earlier copy out has left.
func refuseLink(destination string) error {
	name := strings.TrimRight(destination, "/")
	if info, err := os.Lstat(name); err == nil && info.Mode().Type() == fs.ModeSymlink {
		return fmt.Errorf("%s is a symbolic link, which a copy out does not follow: name what it points to", name)
	}
	return nil
}

// unpackFile writes beside the destination and renames, so that it neither
// follows a link nor leaves half a file.
func unpackFile(r io.Reader, source, destination string) error {
	in := tar.NewReader(r)
	header, err := in.Next()
	if err != nil && !errors.Is(err, io.EOF) {
		return fmt.Errorf("read the archive: %w", err)
	}
	if err != nil || header.Typeflag != tar.TypeReg {
		return fmt.Errorf("%s in the sandbox is a link or a special file: copy what it points to, or its directory", source)
	}
	if info, err := os.Lstat(destination); err == nil && !info.Mode().IsRegular() {
		return fmt.Errorf("%s is not a regular file: to print a file, use `sandfleet exec` with cat", destination)
	}
	file, err := os.CreateTemp(filepath.Dir(destination), ".sandfleet-*")
	if err != nil {
		return err
	}
	defer os.Remove(file.Name())
	_, err = io.Copy(file, in)
	if err := errors.Join(err, file.Chmod(header.FileInfo().Mode().Perm()), file.Close()); err != nil {
		return fmt.Errorf("write %s: %w", destination, err)
	}
	if err := os.Chtimes(file.Name(), header.ModTime, header.ModTime); err != nil {
		return err
	}
	return os.Rename(file.Name(), destination)
}

// topName is what a copy of source is called inside a directory.
func topName(source string) string {
	if name := path.Base(source); name != ".." && name != "/" {
		return name
	}
	return "."
}

// pipe connects a writer to a reader, and reports the failure of whichever
// caused the other's. After the writer has failed, the reader still finishes
// with what it was sent.
func pipe(write func(io.Writer) error, read func(io.Reader) error) error {
	return pipeWithin(math.MaxInt64, write, read)
}

// pipeWithin is pipe for a reader that may be stuck. Once the writer has failed,
// it waits for the reader no longer than patience.
func pipeWithin(patience time.Duration, write func(io.Writer) error, read func(io.Reader) error) error {
	r, w := io.Pipe()
	written, result := make(chan error, 1), make(chan error, 2)
	finished := make(chan struct{})
	defer close(finished)
	go func() {
		err := write(w)
		written <- err
		if _ = w.CloseWithError(err); err == nil {
			return
		}
		select {
		case <-time.After(patience):
			result <- err
		case <-finished:
		}
	}()
	go func() {
		readErr := read(r)
		if readErr == nil {
			_, _ = io.CopyN(io.Discard, r, maxPadding)
		}
		select {
		case writeErr := <-written:
			result <- cmp.Or(writeErr, readErr)
		default:
			_ = r.Close()
			result <- readErr
		}
	}()
	return <-result
}

// maxPadding is more than any tar writer puts after the end of an archive.
const maxPadding = 1 << 20
