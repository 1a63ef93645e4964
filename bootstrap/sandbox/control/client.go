//go:build linux

package control

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"sync"
	"time"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/host/layout"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/spec"
)

const (
	// restartPatience is how long a caller waits for a daemon that is restarting.
	restartPatience = 5 * time.Second
	redialInterval  = 20 * time.Millisecond
	maxAttempts     = 3

	// readPatience is how long the daemon may leave a request unread, or a supervisor
	// a task, if the caller has set no timeout.
	readPatience = 5 * time.Minute
	// timeoutGrace is how long past a task's timeout its caller waits for the
	// supervisor to report that timeout.
	timeoutGrace = 5 * time.Second
	// outputGrace is how long the output of a task that was cut short gets to drain.
	outputGrace = time.Second
)

// A Call is a request that has had its first answer.
type Call struct {
	conn    Conn
	reply   Reply
	files   []*os.File
	timeout time.Duration
	// steering keeps concurrent messages apart.
	steering sync.Mutex
}

// Begin sends a request, and its task if it has one, to the daemon. Nothing
// runs before the first answer, so a request that loses its connection until
// then is safe to repeat.
func Begin(ctx context.Context, request Request, task *Task) (*Call, error) {
	if task != nil {
		if _, whole := task.inFirstFormat(); !whole {
			request.Protocol = Protocol
		}
	}
	request.Format = request.OldestFormat()
	for attempt := 1; ; attempt++ {
		conn, err := dialDaemon(ctx)
		if err != nil {
			return nil, err
		}
		_ = conn.Send(request) // a failure shows in the answer
		call, err := BeginOn(ctx, conn, task)
		if !errors.Is(err, errNoAnswer) || attempt == maxAttempts || ctx.Err() != nil {
			return call, err
		}
	}
}

var (
	errNoAnswer       = errors.New("the agent closed the connection")
	errNoFiles        = errors.New("the sandbox's descriptors did not arrive: is this process out of file descriptors?")
	errSupervisorDied = spec.Fail("wait for the sandbox", errors.New("the sandbox's supervisor died, and the sandbox with it"),
		"Read `journalctl -u 'sandfleet*'`.")
)

// BeginOn takes over a connection that is past its request.
func BeginOn(ctx context.Context, conn Conn, task *Task) (*Call, error) {
	ctx, giveUp := context.WithCancelCause(ctx)
	defer giveUp(nil)
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
	// A boot may take long and does not count towards a timeout, so only what
	// nobody has read is given up on.
	call := &Call{conn: conn}
	patience, why := readPatience, Endf(Failed, "the agent does not answer: run `systemctl restart %s`", layout.Service)
	if task != nil && task.Timeout > 0 {
		call.timeout = task.Timeout
		patience, why = call.timeout+timeoutGrace, call.overdue("the agent did not answer")
	}
	defer time.AfterFunc(patience, func() {
		if conn.hasUnread() {
			giveUp(why)
		}
	}).Stop()
	if task != nil {
		// A refusal may have closed the connection, and is still there to read.
		if err := conn.Send(task); errors.Is(err, ErrTooLarge) {
			return nil, errors.Join(err, conn.Close())
		}
	}
	var err error
	if call.files, err = conn.ReceiveFiles(&call.reply); err != nil {
		call.Close()
		return nil, cause(ctx, lost(err))
	}
	return call, nil
}

// cause prefers the reason that ctx ended to err, its symptom.
func cause(ctx context.Context, err error) error { return cmp.Or(context.Cause(ctx), err) }

func (c *Call) overdue(detail string) *Result {
	return Endf(TimedOut, "the timeout of %s ran out, and %s", c.timeout, detail)
}

func lost(err error) error {
	return spec.Fail("wait for an answer", fmt.Errorf("%w (%w)", errNoAnswer, err), "Read `journalctl -u 'sandfleet*'`.")
}

func dialDaemon(ctx context.Context) (Conn, error) {
	ctx, cancel := context.WithTimeout(ctx, restartPatience)
	defer cancel()
	for {
		conn, err := Dial(layout.SandboxSocket)
		if err == nil {
			return conn, nil
		}
		if _, err := os.Lstat(layout.Agent); errors.Is(err, fs.ErrNotExist) {
			return Conn{}, spec.Fail("reach the agent", errors.New("this machine is not in a pool"),
				"Run the command on a host of a sandfleet_host_pool.")
		}
		select {
		case <-time.After(redialInterval):
		case <-ctx.Done():
			return Conn{}, spec.Fail("reach the agent", err, "Run `systemctl start "+layout.Service+"`, or apply the pool again.")
		}
	}
}

// Ask makes a request that has no task, and returns the answer with its file,
// if any.
func Ask(ctx context.Context, request Request) (Reply, *os.File, error) {
	call, err := Begin(ctx, request, nil)
	if err != nil {
		return Reply{}, nil, err
	}
	_ = call.conn.Close()
	if call.reply.Result == nil {
		return Reply{}, nil, errors.New("the agent's answer has no result")
	}
	var file *os.File
	if len(call.files) > 0 {
		file = call.files[0]
	}
	return call.reply, file, call.reply.Result.Err()
}

// Close hangs up, which kills a task that is still running.
func (c *Call) Close() {
	_ = c.conn.Close()
	closeAll(c.files)
}

// Unheard says whether the supervisor has yet to read a Steer.
func (c *Call) Unheard() bool { return c.conn.hasUnread() }

// Steer signals or resizes the task's command. After its end it does nothing.
func (c *Call) Steer(steer Steer) {
	c.steering.Lock()
	defer c.steering.Unlock()
	_ = c.conn.SetWriteDeadline(time.Now().Add(answerTimeout))
	_ = c.conn.Send(steer)
}
