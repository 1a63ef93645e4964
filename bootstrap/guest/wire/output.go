package wire

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
)

// OutputKept is how many of the last bytes of its output a detached command keeps.
const OutputKept = 1 << 20

// FromNow is the Offset that skips all earlier output.
const FromNow = -1

// Attach asks for a detached command's output. Any number may read at once.
type Attach struct {
	Command Selector `json:"command"`
	// Offset counts the bytes of stdout and stderr together.
	Offset int64 `json:"offset,omitempty"`
	// Follow goes on until the command has ended. Such a reader loses nothing:
	// the command waits for it, as it would for a pipe.
	Follow   bool `json:"follow,omitempty"`
	ExitOnly bool `json:"exit_only,omitempty"`
}

// Output reads what a command writes. Only Close is safe for concurrent use.
type Output struct {
	// ID and PID are the command's.
	ID  uint64
	PID int
	// Dropped counts the bytes that were asked for and are no longer kept.
	Dropped int64
	// Offset is that of the next byte, for a later Attach.
	Offset int64
	// Exit is set once Next has returned io.EOF, unless the command still runs
	// and is not followed.
	Exit *Exit

	x      *exchange
	follow bool
}

// Attach reads a detached command's output until ctx ends or it is closed.
func (c Calls) Attach(ctx context.Context, attach Attach) (*Output, error) {
	return c.openOutput(ctx, Request{Attach: &attach}, attach.Offset)
}

func (c Calls) openOutput(ctx context.Context, request Request, offset int64) (*Output, error) {
	x, err := c.begin(ctx, request)
	if err != nil {
		return nil, err
	}
	o := &Output{ID: x.reply.Process, PID: x.reply.PID, Offset: x.reply.Offset, x: x}
	o.follow = request.Attach == nil || request.Attach.Follow
	if offset != FromNow {
		o.Dropped = max(o.Offset-offset, 0)
	}
	return o, nil
}

// Next returns the next piece of output, which is FrameStdout or FrameStderr,
// and is valid until the next call. The end is io.EOF.
func (o *Output) Next() (FrameType, []byte, error) {
	kind, payload, err := o.x.frames.Read()
	switch {
	case err != nil:
		return 0, nil, o.x.broken(err)
	case kind == FrameStdout || kind == FrameStderr:
		o.Offset += int64(len(payload))
		return kind, payload, nil
	case kind == FrameExit:
		if o.Exit, err = decodeExit(payload); err != nil {
			return 0, nil, err
		}
		return 0, nil, io.EOF
	case kind == FrameReply && !o.follow:
		return 0, nil, o.x.end(payload)
	default:
		return 0, nil, gone(fmt.Errorf("unexpected frame of type %d", kind))
	}
}

// CopyTo writes the rest of the output, closes it, and returns Exit.
func (o *Output) CopyTo(stdout, stderr io.Writer) (*Exit, error) {
	defer o.Close()
	for {
		kind, data, err := o.Next()
		if errors.Is(err, io.EOF) {
			return o.Exit, nil
		} else if err != nil {
			return nil, err
		}
		w := stdout
		if kind == FrameStderr {
			w = stderr
		}
		if _, err := w.Write(data); err != nil {
			return nil, err
		}
	}
}

// Close stops reading.
func (o *Output) Close() { o.x.close() }

func decodeExit(payload []byte) (*Exit, error) {
	var exit Exit
	if err := json.Unmarshal(payload, &exit); err != nil {
		return nil, gone(err)
	}
	if exit.Code < 0 || exit.Code > 255 || exit.Signal < 0 || exit.Signal > 64 {
		return nil, gone(fmt.Errorf("impossible exit status %d, signal %d", exit.Code, exit.Signal))
	}
	return &exit, nil
}
