//go:build linux

package control

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"sync"
	"syscall"
	"time"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/host/layout"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/spec"
)

const (
	// restartPatience is how long a caller waits for a daemon that is restarting.
	restartPatience = 5 * time.Second
	redialInterval  = 20 * time.Millisecond
	maxAttempts     = 3
)

// A Call is a request that has had its first answer.
type Call struct {
	conn  Conn
	reply Reply
	files []*os.File
	// steering keeps concurrent messages apart.
	steering sync.Mutex
}

// Begin sends a request, and its task if it has one, to the daemon. Nothing
// runs before the first answer, so a request that loses its connection until
// then is safe to repeat.
func Begin(ctx context.Context, request Request, task *Task) (*Call, error) {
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

var errNoAnswer = errors.New("the agent closed the connection")

// BeginOn takes over a connection that is past its request.
func BeginOn(ctx context.Context, conn Conn, task *Task) (*Call, error) {
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
	if task != nil {
		// A refusal may have closed the connection, and is still there to read.
		if err := conn.Send(task); errors.Is(err, errTooLarge) {
			return nil, errors.Join(err, conn.Close())
		}
	}
	call := &Call{conn: conn}
	var err error
	if call.files, err = conn.ReceiveFiles(&call.reply); err != nil {
		call.Close()
		return nil, lost(err)
	}
	return call, nil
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

// Steer signals or resizes the task's command. After its end it does nothing.
func (c *Call) Steer(steer Steer) {
	c.steering.Lock()
	defer c.steering.Unlock()
	_ = c.conn.Send(steer)
}

// Finish connects the task's stdio and waits for its end and for all of its
// output. The reply has a Result. stdin may be nil.
func (c *Call) Finish(stdin io.Reader, stdout, stderr io.Writer) (Reply, error) {
	defer c.Close()
	if c.reply.Result != nil {
		return c.reply, nil
	}
	if len(c.files) != maxFiles {
		return Reply{}, errors.New("the sandbox's pipes did not arrive: is this process out of file descriptors?")
	}
	inErr := make(chan error, 1)
	go func() {
		if stdin != nil {
			// The task need not read it all, so only a failure to read counts.
			_, _ = io.Copy(c.files[0], watchedReader{stdin, inErr})
		}
		_ = c.files[0].Close()
	}()
	var outputs sync.WaitGroup
	var outErr, errErr error
	outputs.Go(func() { outErr = relay(stdout, c.files[1]) })
	outputs.Go(func() { errErr = relay(stderr, c.files[2]) })
	err := c.conn.Receive(&c.reply, MaxMessage)
	outputs.Wait()
	if err != nil || c.reply.Result == nil {
		return Reply{}, spec.Fail("wait for the command", errors.New("the sandbox's supervisor died, and the sandbox with it"),
			"Read `journalctl -u 'sandfleet*'`.")
	}
	select {
	case err = <-inErr:
	default:
	}
	return c.reply, errors.Join(err, outErr, errErr)
}

// watchedReader reports input that was cut short, which the task takes for its end.
type watchedReader struct {
	io.Reader
	failed chan<- error
}

func (r watchedReader) Read(p []byte) (int, error) {
	n, err := r.Reader.Read(p)
	// A background job's terminal gives EIO, and nohup's input EBADF.
	if err != nil && !errors.Is(err, io.EOF) && !errors.Is(err, syscall.EIO) && !errors.Is(err, syscall.EBADF) {
		r.failed <- fmt.Errorf("read the input: %w", err)
	}
	return n, err
}

// relay closes the pipe when w fails, so that the command gets SIGPIPE. A
// reader that has seen enough is no error, but a full disk is.
func relay(w io.Writer, pipe *os.File) error {
	defer pipe.Close()
	if _, err := io.Copy(w, pipe); err != nil && !errors.Is(err, syscall.EPIPE) && !errors.Is(err, io.ErrClosedPipe) {
		return fmt.Errorf("deliver the output: %w", err)
	}
	return nil
}
