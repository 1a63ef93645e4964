package transport

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"time"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/host/layout"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/spec"
)

const (
	stepTalk      = "talk to the agent"
	remedyNoAgent = "Apply the pool to install it."

	maxHeaderBytes = 64 << 10
	// maxUnread bounds what one host can make us buffer.
	maxUnread = 1 << 20
)

// Agent is a running agent, as an http.RoundTripper for concurrent use. Any
// http URL reaches it. Callers bound the bodies that they read.
type Agent struct {
	process      *process
	client       *http.ClientConn
	unprivileged error
}

// agent speaks HTTP/2 to a process whose script has just become the agent.
func (p *process) agent(ctx context.Context, unprivileged error) (*Agent, error) {
	defer context.AfterFunc(ctx, p.close)()
	p.extendDeadline()
	stream := &prefaceCheck{Conn: p.stream, process: p, verdict: make(chan error, 1)}
	transport := &http.Transport{
		DialContext:            func(context.Context, string, string) (net.Conn, error) { return stream, nil },
		Protocols:              new(http.Protocols),
		DisableCompression:     true,
		MaxResponseHeaderBytes: maxHeaderBytes,
		// Keepalives show that sshd is alive; these show that the agent is.
		HTTP2: &http.HTTP2Config{
			SendPingTimeout:               p.conn.config.ConnectTimeout,
			PingTimeout:                   p.conn.stepTimeout(),
			MaxReadFrameSize:              64 << 10,
			MaxReceiveBufferPerConnection: maxUnread,
			MaxReceiveBufferPerStream:     maxUnread / 4,
		},
	}
	transport.Protocols.SetUnencryptedHTTP2(true)
	client, err := transport.NewClientConn(ctx, "http", "agent:80")
	if err == nil {
		if err = <-stream.verdict; err == nil {
			return &Agent{process: p, client: client, unprivileged: unprivileged}, nil
		}
	}
	defer p.close()
	switch {
	case ctx.Err() != nil || p.conn.link.life.Err() != nil:
		return nil, p.conn.lost(ctx, p.step, err)
	case errors.Is(err, os.ErrDeadlineExceeded):
		err = fmt.Errorf("the agent did not answer within %s", p.conn.stepTimeout())
	case !errors.Is(err, errGarbage):
		err = fmt.Errorf("the agent does not run: %s", p.stderrTail())
	}
	if p.step == stepInstall {
		return nil, fail("", p.step, err, "Check that no security policy on the host forbids programs in "+layout.Agents+".")
	}
	return nil, fail(spec.NoAgent, p.step, err, remedyNoAgent)
}

var errGarbage = errors.New("the program in the agent's place does not speak its protocol")

// prefaceCheck checks that a stream opens as an HTTP/2 server's must, with a
// SETTINGS frame. That tells a broken agent from a request that failed.
type prefaceCheck struct {
	net.Conn
	process *process
	verdict chan error
	checked bool
}

func (g *prefaceCheck) Read(p []byte) (int, error) {
	if !g.checked {
		g.checked = true
		header, err := g.process.output.Peek(9)
		if err == nil && string(header[3:]) != "\x04\x00\x00\x00\x00\x00" {
			err = errGarbage
		}
		_ = g.SetReadDeadline(time.Time{}) // fails only once closed
		if g.verdict <- err; err != nil {
			return 0, err
		}
	}
	return g.process.output.Read(p)
}

// Privileged is nil if the agent runs as root. Otherwise it says why sudo
// failed and what to do about it.
func (a *Agent) Privileged() error { return a.unprivileged }

// Close ends the agent's session, and leaves the connection open.
func (a *Agent) Close() error {
	a.process.close()
	return a.client.Close()
}

// RoundTrip sends one request. Its errors, and those of the response's body,
// are failures with the code spec.Unreachable.
func (a *Agent) RoundTrip(request *http.Request) (*http.Response, error) {
	response, err := a.client.RoundTrip(request)
	if err != nil {
		return nil, a.explain(request.Context(), err)
	}
	response.Body = &body{response.Body, func(err error) error { return a.explain(request.Context(), err) }}
	return response, nil
}

func (a *Agent) explain(ctx context.Context, err error) error {
	p := a.process
	if ctx.Err() != nil || p.conn.link.life.Err() != nil {
		return p.conn.lost(ctx, stepTalk, err)
	}
	return fail(spec.Unreachable, stepTalk, fmt.Errorf("the agent stopped answering (%w): %s", err, p.stderrTail()), "Try again. If it happens again, look at the host's journal.")
}

type body struct {
	io.ReadCloser
	explain func(error) error
}

func (b *body) Read(p []byte) (int, error) {
	n, err := b.ReadCloser.Read(p)
	if err != nil && err != io.EOF { //nolint:errorlint // a reader's EOF is never wrapped
		err = b.explain(err)
	}
	return n, err
}
