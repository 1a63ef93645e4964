package wire

import (
	"context"
	"errors"
	"io"
)

const sigkill = 9

// Stdio connects a command. A nil Stdin is empty, and a nil output discards.
// When a write to an output fails, the command gets SIGPIPE, as it would on a
// local pipe.
type Stdio struct {
	Stdin          io.Reader
	Stdout, Stderr io.Writer
}

// Process is a command that is not detached: it ends with its caller.
type Process struct {
	client *Client
	id     uint64
	done   chan struct{}
	exit   Exit
	err    error
}

// Start runs a command, and returns an *Error if it cannot start. When ctx
// ends, the command's process group is killed.
//
// Stdin is read until it ends or a read returns after the command has ended.
func (c *Client) Start(ctx context.Context, command Command, stdio Stdio) (*Process, error) {
	command.Detached = false
	output, err := c.openOutput(ctx, Request{Start: &command}, 0)
	if err != nil {
		return nil, err
	}
	output.x.outlive() // a killed command still reports its exit
	p := &Process{client: c, id: output.ID, done: make(chan struct{})}
	stop := context.AfterFunc(ctx, func() { _ = p.Signal(context.WithoutCancel(ctx), sigkill) })
	go func() {
		// The output reports a broken stream.
		if stdio.Stdin != nil {
			_ = output.x.frames.WriteFrom(FrameStdin, stdio.Stdin)
		}
		_ = output.x.frames.Write(FrameStdin, nil)
	}()
	go func() {
		p.exit, p.err = p.receive(ctx, output, stdio)
		stop()
		close(p.done)
		output.Close()
	}()
	return p, nil
}

// Run starts a command and waits for it, or for the end of ctx.
func (c *Client) Run(ctx context.Context, command Command, stdio Stdio) (Exit, error) {
	p, err := c.Start(ctx, command, stdio)
	if err != nil {
		return Exit{}, err
	}
	return p.Wait(ctx)
}

// Wait returns once the command has ended and its output has been written. It
// does not wait for what the command left running in the background.
func (p *Process) Wait(ctx context.Context) (Exit, error) {
	select {
	case <-p.done:
		return p.exit, p.err
	case <-ctx.Done():
		return Exit{}, context.Cause(ctx)
	}
}

// Signal sends a Linux signal to the command's process group. After the
// command has ended it does nothing.
func (p *Process) Signal(ctx context.Context, signal int) error {
	return p.client.control(ctx, Control{Process: p.id, Signal: signal})
}

// Resize changes the size of the command's terminal, if it has one.
func (p *Process) Resize(ctx context.Context, size Size) error {
	return p.client.control(ctx, Control{Process: p.id, Resize: &size})
}

func (p *Process) receive(ctx context.Context, output *Output, stdio Stdio) (Exit, error) {
	writers := map[FrameType]io.Writer{FrameStdout: stdio.Stdout, FrameStderr: stdio.Stderr}
	for {
		kind, data, err := output.Next()
		switch {
		case errors.Is(err, io.EOF):
			return *output.Exit, nil
		case err != nil:
			return Exit{}, err
		case writers[kind] == nil:
			continue
		}
		if _, err := writers[kind].Write(data); err != nil {
			writers[kind] = nil
			go func() { _ = p.client.control(ctx, Control{Process: p.id, Abandon: kind}) }()
		}
	}
}
