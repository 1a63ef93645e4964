package wire

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"strings"
	"unicode"

	"github.com/hashicorp/yamux"
)

// ErrGone means that the connection to the guest ended.
var ErrGone = errors.New("the sandbox stopped answering")

// Client is the host's end of the connection to one guest. It is safe for
// concurrent use.
type Client struct {
	session *yamux.Session
}

// NewClient takes over conn. It does not wait for the guest.
func NewClient(conn io.ReadWriteCloser) (*Client, error) {
	session, err := yamux.Client(&pingGuard{ReadWriteCloser: conn}, sessionConfig())
	if err != nil {
		return nil, err
	}
	// Only the host opens streams: one from the guest would pin host memory.
	go func() {
		if _, err := session.Accept(); err == nil {
			_ = session.Close()
		}
	}()
	return &Client{session: session}, nil
}

// Close ends the connection, upon which the init stops the sandbox.
func (c *Client) Close() error { return c.session.Close() }

// Done is closed once the connection has ended.
func (c *Client) Done() <-chan struct{} { return c.session.CloseChan() }

// Setup prepares the guest. It must be the first call, and its return means
// that the sandbox is ready.
func (c *Client) Setup(ctx context.Context, setup Setup) (Identity, error) {
	setup.Entropy = make([]byte, 64)
	_, _ = rand.Read(setup.Entropy) // never fails
	reply, err := c.call(ctx, Request{Setup: &setup})
	reply.Identity.Home = printable(reply.Identity.Home)
	return reply.Identity, err
}

// AddSecret places a secret in the guest's memory.
func (c *Client) AddSecret(ctx context.Context, secret Secret) error {
	if len(secret.Value) > MaxSecret {
		return &Error{Message: fmt.Sprintf("secret %q is larger than %d bytes", secret.Name, MaxSecret)}
	}
	_, err := c.call(ctx, Request{Secret: &secret})
	return err
}

// Limits reports the limits hit since the sandbox started.
func (c *Client) Limits(ctx context.Context) (Hits, error) {
	reply, err := c.call(ctx, Request{Limits: &struct{}{}})
	return reply.Hits, err
}

// Stat follows links, and takes a relative path from the working directory.
func (c *Client) Stat(ctx context.Context, path string) (FileKind, error) {
	reply, err := c.call(ctx, Request{Stat: &path})
	return reply.Kind, err
}

func (c *Client) call(ctx context.Context, request Request) (Reply, error) {
	x, err := c.open(ctx, request)
	if err != nil {
		return Reply{}, err
	}
	go func() { _ = x.stream.Close() }() // Close can block on a guest that has stopped reading.
	return x.reply, nil
}

// exchange is a stream whose request has been answered.
type exchange struct {
	stream net.Conn
	frames *Framer
	reply  Reply
}

// open returns when ctx ends even if the guest has stopped reading, which
// blocks yamux's writes until the connection is closed.
func (c *Client) open(ctx context.Context, request Request) (exchange, error) {
	type outcome struct {
		exchange
		err error
	}
	done := make(chan outcome)
	go func() {
		x, err := c.send(request)
		select {
		case done <- outcome{x, err}:
		case <-ctx.Done():
			if err == nil {
				_ = x.stream.Close() // which kills a command that started too late
			}
		}
	}()
	select {
	case o := <-done:
		return o.exchange, o.err
	case <-ctx.Done():
		return exchange{}, context.Cause(ctx)
	}
}

func (c *Client) send(request Request) (exchange, error) {
	request.Format = Version
	payload, err := json.Marshal(request)
	if err != nil {
		return exchange{}, err
	}
	if len(payload) > MaxRequest {
		return exchange{}, &Error{Code: NotExecutable, Message: "the command line and environment are too long"}
	}
	stream, err := c.session.Open()
	if err != nil {
		return exchange{}, gone(err)
	}
	x := exchange{stream: stream, frames: NewFramer(stream, MaxChunk)}
	if err = x.frames.Write(FrameRequest, payload); err == nil {
		err = x.frames.ReadJSON(FrameReply, &x.reply)
	}
	switch {
	case err != nil:
		err = gone(err)
	case x.reply.Error != nil:
		err = &Error{Code: x.reply.Error.Code, Message: printable(x.reply.Error.Message)}
	default:
		return x, nil
	}
	_ = stream.Close()
	return exchange{}, err
}

func gone(cause error) error {
	return fmt.Errorf("%w: %s", ErrGone, printable(cause.Error()))
}

const maxMessage = 1024

// printable makes a guest's text safe to show on one line of a terminal.
func printable(text string) string {
	return strings.Map(func(r rune) rune {
		if unicode.IsPrint(r) {
			return r
		}
		return ' '
	}, strings.TrimSpace(text[:min(len(text), maxMessage)]))
}
