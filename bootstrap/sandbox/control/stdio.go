//go:build linux

package control

import (
	"errors"
	"fmt"
	"io"
	"os"
	"sync"
	"syscall"
	"time"
)

// Finish connects the task's stdio and waits for its end and for all of its
// output. The reply has a Result. stdin may be nil.
//
// Output that is not taken holds up neither a timeout nor a kill. Finish then
// returns with a write to stdout or stderr still blocked.
func (c *Call) Finish(stdin io.Reader, stdout, stderr io.Writer) (Reply, error) {
	defer c.Close()
	if c.reply.Result != nil {
		return c.reply, nil
	}
	if len(c.files) != maxFiles {
		return Reply{}, errNoFiles
	}
	inputErr, delivered := c.connect(stdin, stdout, stderr)
	var overdue <-chan time.Time
	if c.timeout > 0 {
		_ = c.conn.SetReadDeadline(time.Now().Add(c.timeout + timeoutGrace))
		overdue = time.After(c.timeout + timeoutGrace)
	}

	var reply Reply
	err := c.conn.Receive(&reply, MaxMessage)
	switch {
	case errors.Is(err, os.ErrDeadlineExceeded):
		reply.Result = c.overdue("the sandbox's supervisor did not answer")
	case err != nil || reply.Result == nil:
		select {
		case <-delivered:
		case <-time.After(outputGrace):
		}
		return Reply{}, errSupervisorDied
	}
	if reply.Result.CutShort() {
		overdue = time.After(outputGrace)
	}
	select {
	case err = <-delivered:
	case <-overdue:
		if err = nil; !reply.Result.CutShort() {
			reply.Result = c.overdue("the output was not read")
		}
	}
	select {
	case failure := <-inputErr:
		err = errors.Join(failure, err)
	default:
	}
	return reply, err
}

// connect starts to copy. inputErr has a value only if reading stdin fails.
func (c *Call) connect(stdin io.Reader, stdout, stderr io.Writer) (inputErr, delivered chan error) {
	inputErr, delivered = make(chan error, 1), make(chan error, 1)
	go func() {
		if stdin != nil {
			// The task need not read it all, so only a failure to read counts.
			_, _ = io.Copy(c.files[0], watchedReader{stdin, inputErr})
		}
		_ = c.files[0].Close()
	}()
	go func() {
		var errErr error
		var other sync.WaitGroup
		other.Go(func() { errErr = relay(stderr, c.files[2]) })
		outErr := relay(stdout, c.files[1])
		other.Wait()
		delivered <- errors.Join(outErr, errErr)
	}()
	return inputErr, delivered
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
