package wire

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
)

const sigkill = 9

// Stdio connects a command. A nil Stdin is empty, and a nil output discards.
// Nothing is buffered. When a write to an output fails, the command gets
// SIGPIPE, as it would on a local pipe.
type Stdio struct {
	Stdin          io.Reader
	Stdout, Stderr io.Writer
}

// Process is a command that has started in the guest.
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
	x, err := c.open(ctx, Request{Start: &command})
	if err != nil {
		return nil, err
	}
	p := &Process{client: c, id: x.reply.Process, done: make(chan struct{})}
	stop := context.AfterFunc(ctx, func() { _ = p.Signal(context.WithoutCancel(ctx), sigkill) })
	go sendInput(x.frames, stdio.Stdin)
	go func() {
		p.exit, p.err = p.receive(ctx, x.frames, stdio)
		stop()
		close(p.done)
		_ = x.stream.Close()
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
	return p.control(ctx, Control{Signal: signal})
}

// Resize changes the size of the command's terminal, if it has one.
func (p *Process) Resize(ctx context.Context, size Size) error {
	return p.control(ctx, Control{Resize: &size})
}

func (p *Process) control(ctx context.Context, control Control) error {
	control.Process = p.id
	_, err := p.client.call(ctx, Request{Control: &control})
	return err
}

func sendInput(frames *Framer, input io.Reader) {
	if input != nil {
		chunk := make([]byte, MaxChunk)
		for {
			n, err := input.Read(chunk)
			if n > 0 && frames.Write(FrameStdin, chunk[:n]) != nil {
				return
			}
			if err != nil {
				break
			}
		}
	}
	_ = frames.Write(FrameStdin, nil) // receive reports a broken stream
}

func (p *Process) receive(ctx context.Context, frames *Framer, stdio Stdio) (Exit, error) {
	outputs := map[FrameType]io.Writer{FrameStdout: stdio.Stdout, FrameStderr: stdio.Stderr}
	for {
		kind, payload, err := frames.Read()
		if err != nil {
			return Exit{}, gone(err)
		}
		switch kind {
		case FrameStdout, FrameStderr:
			if outputs[kind] == nil {
				continue
			}
			if _, err := outputs[kind].Write(payload); err != nil {
				outputs[kind] = nil
				go func() { _ = p.control(ctx, Control{Abandon: kind}) }()
			}
		case FrameExit:
			return decodeExit(payload)
		default:
			return Exit{}, gone(fmt.Errorf("unexpected frame of type %d", kind))
		}
	}
}

func decodeExit(payload []byte) (Exit, error) {
	var exit Exit
	if err := json.Unmarshal(payload, &exit); err != nil {
		return Exit{}, gone(err)
	}
	if exit.Code < 0 || exit.Code > 255 || exit.Signal < 0 || exit.Signal > 64 {
		return Exit{}, gone(fmt.Errorf("impossible exit status %d, signal %d", exit.Code, exit.Signal))
	}
	return exit, nil
}
