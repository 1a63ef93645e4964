//go:build linux

package control

import (
	"context"
	"errors"
	"io"
	"net"
	"sync"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/guest/wire"
)

// Guest makes calls to one running sandbox: detached commands, ports and files
// through the methods of [wire.Calls]. It holds nothing open between calls, so
// it needs no closing, and each call goes through the daemon's checks.
//
// An error is a *wire.Error if the guest refused, and holds a *Result if the
// host did or the sandbox has ended. [ResultOf] describes either.
type Guest struct {
	wire.Calls
	request Request
}

// Reach returns the sandbox that request names as its Target.
func Reach(request Request) Guest {
	request.Op = OpUse
	return Guest{request: request, Calls: wire.NewCalls(func(ctx context.Context, call wire.Request) (net.Conn, error) {
		begun, err := Begin(ctx, request, &Task{Kind: TaskCall, Call: &call})
		if err != nil {
			return nil, err
		}
		return begun.Stream()
	})}
}

// Usage reports how busy the sandbox is.
func (g Guest) Usage(ctx context.Context) (Usage, error) {
	reply, err := Perform(ctx, g.request, Task{Kind: TaskUsage}, nil, nil)
	if err != nil {
		return Usage{}, err
	}
	return *reply.Usage, nil
}

// Create starts a sandbox that stays, from the profile that request names as its
// Target. Only the task's fields for OpStart count. The Result has the sandbox's
// ID, and is nil only if no answer came.
func Create(ctx context.Context, request Request, task Task) (*Result, error) {
	request.Op, task.Kind, task.Keep = OpStart, TaskNone, true
	reply, err := Perform(ctx, request, task, nil, nil)
	return reply.Result, err
}

// Perform carries out a task, and fails unless it succeeds. stdin and stdout
// may be nil.
func Perform(ctx context.Context, request Request, task Task, stdin io.Reader, stdout io.Writer) (Reply, error) {
	call, err := Begin(ctx, request, &task)
	if err != nil {
		return Reply{}, err
	}
	if stdout == nil {
		stdout = io.Discard
	}
	defer context.AfterFunc(ctx, call.Close)()
	reply, err := call.Finish(stdin, stdout, io.Discard)
	if err != nil {
		return reply, cause(ctx, err)
	}
	return reply, reply.Result.Err()
}

// Stream returns the connection to the init that a TaskCall asked for. Closing
// it closes the Call.
func (c *Call) Stream() (net.Conn, error) {
	if c.reply.Result != nil {
		c.Close()
		return nil, c.reply.Result
	}
	if len(c.files) != 1 {
		c.Close()
		return nil, errNoFiles
	}
	conn, err := FromFile(c.files[0])
	if err != nil {
		c.Close()
		return nil, err
	}
	return &callStream{Conn: conn.UnixConn, call: c, end: sync.OnceValue(c.streamEnd)}, nil
}

// callStream replaces the bare end of a stream with the supervisor's reason for it.
type callStream struct {
	net.Conn
	call *Call
	end  func() error
}

func (s *callStream) Read(p []byte) (int, error) {
	n, err := s.Conn.Read(p)
	if netErr, ok := errors.AsType[net.Error](err); err == nil || errors.Is(err, net.ErrClosed) || ok && netErr.Timeout() {
		return n, err
	}
	return n, s.end()
}

func (s *callStream) Close() error {
	s.call.Close()
	return s.Conn.Close()
}

func (c *Call) streamEnd() error {
	var reply Reply
	if err := c.conn.Receive(&reply, MaxMessage); err != nil || reply.Result == nil {
		return ResultOf(errSupervisorDied)
	}
	if err := reply.Result.Err(); err != nil {
		return err
	}
	return io.EOF
}
