//go:build linux

package e2b

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"syscall"
	"time"
)

// input has one field set. Either goes to whatever the command reads from.
type input struct {
	Stdin    []byte `json:"stdin"`
	Terminal []byte `json:"pty"`
}

func (i input) bytes() []byte { return append(i.Stdin, i.Terminal...) }

func sendInput(c *call, request processRequest) (empty, error) {
	return empty{}, c.guest().Input(c.ctx, request.selector(), bytes.NewReader(request.Input.bytes()))
}

// An inputMessage names the command, or holds input for it, or only keeps the stream alive.
type inputMessage struct {
	Start *processRequest `json:"start"`
	Data  struct {
		Input input `json:"input"`
	} `json:"data"`
}

func streamInput(c *call) error {
	return c.inStream(func(out *stream) error {
		var first inputMessage
		if err := c.receive(c.body(), &first); err != nil && !errors.Is(err, io.EOF) {
			return err
		} else if first.Start == nil {
			return failf(http.StatusBadRequest, "the first message must name the process")
		}
		if err := c.guest().Input(c.ctx, first.Start.selector(), &inputReader{call: c}); err != nil {
			return err
		}
		return out.send(empty{})
	})
}

// inputReader reads the input out of a stream's messages. A person may be typing,
// so the stream may be quiet for any time.
type inputReader struct {
	call *call
	rest []byte
}

func (r *inputReader) Read(p []byte) (int, error) {
	for len(r.rest) == 0 {
		var message inputMessage
		if err := r.call.receive(r.call.r.Body, &message); err != nil {
			return 0, err
		}
		r.rest = message.Data.Input.bytes()
	}
	n := copy(p, r.rest)
	r.rest = r.rest[n:]
	return n, nil
}

func closeInput(c *call, request processRequest) (empty, error) {
	return empty{}, c.guest().CloseInput(c.ctx, request.selector())
}

func resize(c *call, request processRequest) (empty, error) {
	if request.Terminal == nil {
		return empty{}, nil
	}
	return empty{}, c.guest().Resize(c.ctx, request.selector(), request.Terminal.Size)
}

func sendSignal(c *call, request processRequest) (empty, error) {
	switch fmt.Sprint(request.Signal) {
	case "SIGNAL_SIGTERM", "15":
		return empty{}, c.guest().Signal(c.ctx, request.selector(), int(syscall.SIGTERM))
	case "SIGNAL_SIGKILL", "9":
		if err := c.guest().Signal(c.ctx, request.selector(), int(syscall.SIGKILL)); err != nil {
			return empty{}, err
		}
		// Callers take the process to be gone once this returns. The signal has been sent either way.
		ctx, cancel := context.WithTimeout(c.ctx, 2*time.Second)
		defer cancel()
		_, _ = c.guest().Wait(ctx, request.selector())
		return empty{}, nil
	}
	return empty{}, failf(http.StatusBadRequest, "signal must be SIGNAL_SIGTERM or SIGNAL_SIGKILL")
}
