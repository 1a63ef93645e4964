package wire

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
)

// The init doubles as the few tools that a host needs in an image that may
// hold no program at all. They run as ordinary commands, so they have exactly
// the rights and limits of the workload.
const (
	ToolPack     = "pack"
	ToolPackRoot = "pack-root"
	ToolUnpack   = "unpack"
	ToolProbe    = "probe"
	ToolFiles    = "files"
)

// CopyIn unpacks a tar archive into dir as the sandbox's user. A missing dir
// is created and given to that user, wherever it is. A relative one is taken
// from the working directory.
func (c *Client) CopyIn(ctx context.Context, dir string, archive io.Reader) error {
	if _, err := c.call(ctx, Request{MakeDir: new(Text(dir))}); err != nil {
		return err
	}
	// To the guest a failed read is the end of input, and an archive cut between
	// two entries looks whole.
	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	err := c.runTool(ctx, Stdio{Stdin: watchedReader{archive, fail}}, ToolUnpack, dir)
	return cmp.Or(context.Cause(ctx), err)
}

type watchedReader struct {
	io.Reader
	fail func(error)
}

func (r watchedReader) Read(p []byte) (int, error) {
	n, err := r.Reader.Read(p)
	if err != nil && !errors.Is(err, io.EOF) {
		r.fail(err)
	}
	return n, err
}

// CopyOut writes path as a tar archive, read as the sandbox's user. Entries
// start with the last element of path, so "dir/." gives what dir contains.
// The archive is the guest's work: unpack it as untrusted input.
func (c *Client) CopyOut(ctx context.Context, path string, archive io.Writer) error {
	return c.runTool(ctx, Stdio{Stdout: archive}, ToolPack, path)
}

// PackRoot writes the guest's whole root filesystem as an image's layer. The
// sandbox's user must be root. The archive is the guest's work, as in CopyOut.
func (c *Client) PackRoot(ctx context.Context, layer io.Writer) error {
	return c.runToolIn(ctx, "/", Stdio{Stdout: layer}, ToolPackRoot)
}

// Probe proves that the guest starts a process, that the process can write to
// its home, and that it can open a TCP connection to each ip:port given.
func (c *Client) Probe(ctx context.Context, addresses ...string) error {
	return c.runTool(ctx, Stdio{}, append([]string{ToolProbe}, addresses...)...)
}

func (c *Client) runTool(ctx context.Context, stdio Stdio, args ...string) error {
	return c.runToolIn(ctx, "", stdio, args...)
}

func (c *Client) runToolIn(ctx context.Context, dir Text, stdio Stdio, args ...string) error {
	var complaint messageWriter
	stdio.Stderr = &complaint
	// Threads count against the limit on processes, so the tool gets few.
	exit, err := c.Run(ctx, Command{Args: append([]string{InitPath}, args...), Dir: dir, Env: Strings{"GOMAXPROCS=1"}}, stdio)
	switch {
	case err != nil:
		return err
	case exit.Code == 0:
		return nil
	case len(complaint) == 0:
		return &Error{Message: fmt.Sprintf("%s ended with status %d in the sandbox", args[0], exit.Code)}
	default:
		return &Error{Message: printable(string(complaint))}
	}
}

// messageWriter keeps the start of what is written to it.
type messageWriter []byte

func (m *messageWriter) Write(p []byte) (int, error) {
	*m = append(*m, p[:min(len(p), maxMessage-len(*m))]...)
	return len(p), nil
}
