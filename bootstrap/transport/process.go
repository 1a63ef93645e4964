package transport

import (
	"bufio"
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"strings"
	"time"

	"golang.org/x/crypto/ssh"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/spec"
)

// maxStartupOutput is how much start-up files may print before we give up on them.
const maxStartupOutput = 1 << 20

var errEndlessOutput = errors.New("the login shell prints without end")

// process is a script running on a session channel.
//
// sshd hands the command to the user's login shell, which may be csh or fish.
// So the command is only sh with single-quoted words, and a script has no
// single quote, backslash, exclamation mark or line break: all shells agree on
// the rest. No user text is ever part of it.
//
// Start-up files may print anything, so the script's own lines begin with a
// random marker. Marker and word are never adjacent in the command itself,
// which a shell or sudo may echo.
type process struct {
	conn    *Conn
	step    string
	marker  string
	channel ssh.Channel
	stream  net.Conn      // standard input and output
	output  *bufio.Reader // reads stream
	stderr  tail
	drained chan struct{} // closed at the end of standard error
}

// open starts a process. The caller reads its standard error.
func (c *Conn) open(ctx context.Context, step, wrapper, script string) (*process, error) {
	p := &process{conn: c, step: step, marker: "sandfleet-" + rand.Text(), drained: make(chan struct{})}
	command := fmt.Sprintf("exec /bin/sh -c '%s' sh '%s' %s", wrapper, script, p.marker)

	// These calls cannot be cancelled, short of ending the connection.
	limited, cancel := context.WithTimeoutCause(ctx, c.stepTimeout(), fmt.Errorf("the server opened no session within %s", c.stepTimeout()))
	defer cancel()
	defer context.AfterFunc(limited, func() { c.link.end(context.Cause(limited)) })()

	var err error
	if p.channel, err = c.session(limited); err != nil {
		if _, refused := errors.AsType[*ssh.OpenChannelError](err); refused {
			return nil, fail(spec.Denied, step, err, "Allow this user a session: see MaxSessions in the host's sshd_config.")
		}
		return nil, c.lost(ctx, step, err)
	}
	accepted, err := p.channel.SendRequest("exec", true, ssh.Marshal(struct{ Command string }{command}))
	if err != nil {
		return nil, c.lost(ctx, step, err)
	}
	p.stream = bridge(p.channel, p.channel, func() { _ = p.channel.Close() })
	p.output = bufio.NewReader(p.stream)
	if !accepted {
		p.close()
		return nil, fail(spec.Denied, step, errors.New("the server refuses to run commands"), remedyShell)
	}
	return p, nil
}

// session retries a refusal for a while: under MaxSessions 1, the previous
// session counts until the server has seen its process exit.
func (c *Conn) session(ctx context.Context) (ssh.Channel, error) {
	giveUp := time.Now().Add(c.config.ConnectTimeout)
	for backoff := 10 * time.Millisecond; ; backoff = min(2*backoff, time.Second) {
		channel, requests, err := c.client.OpenChannel("session", nil)
		if err == nil {
			go ssh.DiscardRequests(requests)
			return channel, nil
		}
		if _, refused := errors.AsType[*ssh.OpenChannelError](err); !refused || time.Now().After(giveUp) || !pause(ctx, backoff) {
			return nil, err
		}
	}
}

// stepTimeout is how long a step may take on a host that still answers
// keepalives. It is longer than the link's timeout, so that a silent host is
// reported as such.
func (c *Conn) stepTimeout() time.Duration { return 2 * c.config.ConnectTimeout }

func (p *process) extendDeadline() {
	_ = p.stream.SetReadDeadline(time.Now().Add(p.conn.stepTimeout())) // fails only once closed
}

// next returns the script's next line, without its marker.
func (p *process) next(ctx context.Context) (string, error) {
	defer context.AfterFunc(ctx, p.close)()
	p.extendDeadline()
	prefix := []byte(p.marker + " ")
	var line []byte
	for range maxStartupOutput {
		b, err := p.output.ReadByte()
		if err != nil {
			return "", err
		}
		if line = append(line, b); b != '\n' {
			continue
		}
		if _, word, ok := bytes.Cut(line, prefix); ok {
			return strings.TrimSpace(string(word)), nil
		}
		_, _ = p.stderr.Write(line) // nologin and forced commands explain themselves here
		line = line[:0]
	}
	return "", errEndlessOutput
}

func (p *process) close() {
	_ = p.stream.Close()
	// The bridge does the same, unless it is stuck in a write.
	go func() { _ = p.channel.Close() }()
}

// collectStderr must run for every process: unread output would use up the
// channel's window.
func (p *process) collectStderr(watchers ...io.Writer) {
	defer close(p.drained)
	_, _ = io.Copy(io.MultiWriter(append(watchers, &p.stderr)...), p.channel.Stderr())
}

// stderrTail is the end of what a process that is ending has printed.
func (p *process) stderrTail() string {
	select {
	case <-p.drained:
	case <-time.After(time.Second):
	}
	if words := p.stderr.String(); words != "" {
		return words
	}
	return "it printed nothing"
}

const remedyShell = "Use an account with a working login shell and no forced command, whose start-up files do not wait for input."

// explain turns an error of next into a failure.
func (p *process) explain(ctx context.Context, err error) error {
	switch {
	case ctx.Err() != nil || p.conn.link.life.Err() != nil:
		return p.conn.lost(ctx, p.step, err)
	case errors.Is(err, os.ErrDeadlineExceeded):
		return fail(spec.Unreachable, p.step, fmt.Errorf("the host did not answer within %s", p.conn.stepTimeout()), "Check that it is not overloaded. "+remedyShell)
	case errors.Is(err, errEndlessOutput):
		return fail(spec.Denied, p.step, err, remedyShell)
	}
	return fail(spec.Denied, p.step, fmt.Errorf("the session ended early: %s", p.stderrTail()), remedyShell)
}

// lost explains an error that came from ctx or from the connection.
func (c *Conn) lost(ctx context.Context, step string, err error) error {
	if ctx.Err() != nil {
		return interrupted(ctx, step)
	}
	if cause := context.Cause(c.link.life); cause != nil {
		err = cause
	}
	return fail(spec.Unreachable, step, err, "Check that the machine and the network to it are up, and try again.")
}
