package wire

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
)

// An Opener sends a request on a new stream, and returns the stream with the
// guest's Reply unread. ctx bounds only that. Closing the stream must not block.
type Opener func(ctx context.Context, request Request) (net.Conn, error)

// Calls are what a sandbox's owner can ask of its init. They are safe for
// concurrent use. A supervisor makes them over its [Client], and other
// processes through the supervisor.
type Calls struct{ open Opener }

// NewCalls makes each call on a stream from open.
func NewCalls(open Opener) Calls { return Calls{open} }

// SetEnv adds NAME=value entries to the environment of all later commands.
func (c Calls) SetEnv(ctx context.Context, env []string) error {
	_, err := c.call(ctx, Request{Env: new(Strings(env))})
	return err
}

// call makes a call that ends with its first Reply.
func (c Calls) call(ctx context.Context, request Request) (Reply, error) {
	x, err := c.begin(ctx, request)
	if err != nil {
		return Reply{}, err
	}
	x.close()
	return x.reply, nil
}

// exchange is a stream whose request has been accepted.
type exchange struct {
	ctx    context.Context //nolint:containedctx // it spans the call
	stream net.Conn
	frames *Framer
	reply  Reply
	// unbind keeps the end of ctx from closing the stream.
	unbind func() bool
}

func (c Calls) begin(ctx context.Context, request Request) (*exchange, error) {
	stream, err := c.open(ctx, request)
	if err != nil {
		return nil, err
	}
	x := &exchange{ctx: ctx, stream: stream, frames: NewFramer(stream, MaxChunk)}
	x.unbind = context.AfterFunc(ctx, func() { _ = stream.Close() })
	if err = x.frames.ReadJSON(FrameReply, &x.reply); err != nil {
		err = x.broken(err)
	} else {
		err = x.reply.err()
	}
	if err != nil {
		x.close()
		return nil, err
	}
	return x, nil
}

// outlive frees the exchange from its context.
func (x *exchange) outlive() {
	if x.unbind() {
		x.ctx = context.WithoutCancel(x.ctx)
	}
}

func (x *exchange) close() {
	x.unbind()
	_ = x.stream.Close()
}

// broken explains a failure of the stream.
func (x *exchange) broken(err error) error {
	if x.ctx.Err() != nil {
		return context.Cause(x.ctx)
	}
	return gone(err)
}

// next returns the next frame, which must be of the wanted type. The guest's
// last Reply gives its refusal, or io.EOF.
func (x *exchange) next(want FrameType) ([]byte, error) {
	kind, payload, err := x.frames.Read()
	switch {
	case err != nil:
		return nil, x.broken(err)
	case kind == FrameReply:
		return nil, x.end(payload)
	case kind != want:
		return nil, gone(fmt.Errorf("unexpected frame of type %d", kind))
	}
	return payload, nil
}

// end takes the guest's last Reply, and returns its refusal or io.EOF.
func (x *exchange) end(payload []byte) error {
	if err := json.Unmarshal(payload, &x.reply); err != nil {
		return gone(err)
	}
	if err := x.reply.err(); err != nil {
		return err
	}
	return io.EOF
}

// maxList bounds the memory that a guest can make a caller spend on one list.
const maxList = 32 << 20

// list makes a call that the guest answers with one frame for each item.
func list[T any](ctx context.Context, c Calls, request Request) ([]T, error) {
	x, err := c.begin(ctx, request)
	if err != nil {
		return nil, err
	}
	defer x.close()
	const itemCost = 200 // about what an empty item takes once decoded
	var items []T
	for size := 0; size < maxList; {
		payload, err := x.next(FrameItem)
		if errors.Is(err, io.EOF) {
			return items, nil
		} else if err != nil {
			return nil, err
		}
		var item T
		if err := json.Unmarshal(payload, &item); err != nil {
			return nil, gone(err)
		}
		items, size = append(items, item), size+max(len(payload), itemCost)
	}
	return nil, &Error{Message: fmt.Sprintf("the list is longer than %d MiB: ask for less at a time", maxList>>20)}
}

// upload makes a call that sends all of content, and returns the last Reply.
// If reading content fails, the guest sees the call cut short.
func (c Calls) upload(ctx context.Context, request Request, content io.Reader) (Reply, error) {
	x, err := c.begin(ctx, request)
	if err != nil {
		return Reply{}, err
	}
	defer x.close()
	ended := make(chan error, 1)
	go func() {
		_, err := x.next(FrameReply)
		ended <- err
		_ = x.stream.Close() // a refusal stops the sending
	}()
	// The answer shows a failure to send.
	var readErr error
	_ = x.frames.WriteFrom(FrameStdin, watchedReader{content, func(err error) { readErr = err }})
	if readErr != nil {
		return Reply{}, readErr
	}
	_ = x.frames.Write(FrameStdin, nil)
	if err := <-ended; !errors.Is(err, io.EOF) {
		return Reply{}, err
	}
	return x.reply, nil
}
