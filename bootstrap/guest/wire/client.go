package wire

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"sync/atomic"
	"time"

	"github.com/hashicorp/yamux"
)

// ErrOldInit refuses a call that the init of a sandbox is too old for.
var ErrOldInit = errors.New("this sandbox's image has the init of an earlier sandfleet release, which cannot do that: " +
	"run terraform apply to rebuild the image, then create a new sandbox")

// Client is the host's end of the connection to one guest. It is safe for
// concurrent use.
type Client struct {
	Calls
	line atomic.Pointer[line]
	// version is the init's, and zero until it has told.
	version atomic.Int64
}

// NewClient takes over conn. It does not wait for the guest.
func NewClient(conn io.ReadWriteCloser) (*Client, error) {
	c := &Client{}
	c.Calls = NewCalls(c.Open)
	return c, c.Reconnect(conn)
}

// line is one session with the guest.
type line struct {
	channel *channel
	session *yamux.Session
}

// Reconnect gives a Client that has suspended its guest a new session, on the same
// connection or another. [Client.Resume] must be its first call.
func (c *Client) Reconnect(conn io.ReadWriteCloser) (err error) {
	l := &line{channel: newChannel(conn, false)}
	if l.session, err = yamux.Client(l.channel, sessionConfig()); err != nil {
		return err
	}
	// Only the host opens streams: one from the guest would pin host memory.
	go func() {
		if _, err := l.session.Accept(); err == nil {
			_ = l.session.Close()
		}
	}()
	c.line.Store(l)
	return nil
}

// Close ends the connection.
func (c *Client) Close() error { return c.line.Load().session.Close() }

// Done is closed once the connection has ended, or the guest is suspended.
func (c *Client) Done() <-chan struct{} { return c.line.Load().session.CloseChan() }

// Version is that of the guest's init, once Setup or Resume has returned.
func (c *Client) Version() int { return int(c.version.Load()) }

// Setup prepares a new guest. It must be the first call, and its return means
// that the sandbox is ready.
func (c *Client) Setup(ctx context.Context, setup Setup) (Identity, error) {
	setup.Entropy = entropy()
	reply, err := c.call(ctx, Request{Setup: &setup})
	if err != nil {
		return Identity{}, err
	}
	c.version.Store(int64(max(reply.Version, 1)))
	if setup.AllowRoot && c.Version() == 1 {
		return Identity{}, fmt.Errorf("allow_root: %w", ErrOldInit)
	}
	reply.Identity.Home = printable(reply.Identity.Home)
	return reply.Identity, nil
}

// Sync has the guest write its files to its disk.
func (c *Client) Sync(ctx context.Context) error {
	_, err := c.call(ctx, Request{Sync: &struct{}{}})
	return err
}

// Suspend prepares the guest for a checkpoint, and ends the session. It syncs,
// and freezes the workload where the guest can. Calls in progress are cut, which
// kills the commands that are not detached.
//
// After a nil return, nothing is in flight and the connection is still open. After
// Reconnect, or with a new Client for a restored copy, [Client.Resume] continues.
// After an error, Resume on this Client undoes it, unless Done.
func (c *Client) Suspend(ctx context.Context) error {
	if _, err := c.call(ctx, Request{Suspend: &struct{}{}}); err != nil {
		return err
	}
	defer context.AfterFunc(ctx, func() { _ = c.line.Load().channel.conn.Close() })()
	c.line.Load().channel.sendEnd()
	<-c.Done()
	if !c.line.Load().channel.quiet() {
		return gone(errors.New("it did not finish suspending"))
	}
	return nil
}

// Resume takes the place of Setup for a guest that was suspended.
func (c *Client) Resume(ctx context.Context, resume Resume) error {
	// A restored guest may be slow to give its first answer, and its clock would
	// stay behind by that long. A suspended one refuses this call.
	_ = c.Sync(ctx)
	resume.Entropy, resume.Time = entropy(), time.Now()
	reply, err := c.call(ctx, Request{Resume: &resume})
	c.version.Store(int64(reply.Version))
	return err
}

func entropy() []byte {
	seed := make([]byte, 64)
	_, _ = rand.Read(seed) // never fails
	return seed
}

// AddSecret places a secret in the guest's memory.
func (c *Client) AddSecret(ctx context.Context, secret Secret) error {
	if len(secret.Value) > MaxSecret {
		return &Error{Message: fmt.Sprintf("secret %q is larger than %d bytes", secret.Name, MaxSecret)}
	}
	_, err := c.call(ctx, Request{Secret: &secret})
	return err
}

// Trust has the workload trust the PEM certificates beside the image's roots,
// in place of those of an earlier call. The files in TrustDir change at once.
// The variables that name them reach the commands started after the first call.
func (c *Client) Trust(ctx context.Context, certificates []byte) error {
	certificates = append([]byte{}, certificates...) // nil would travel as no call at all
	_, err := c.call(ctx, Request{Trust: &certificates})
	return err
}

// Usage reports what the guest is doing.
func (c *Client) Usage(ctx context.Context) (Usage, error) {
	reply, err := c.call(ctx, Request{Usage: &struct{}{}})
	return reply.Usage, err
}

// FreeMemory kills the workload's largest process, as a kernel that has run out
// of memory would, unless it holds fewer than atLeast bytes. It returns once
// the process has ended, and says whether there was one.
func (c *Client) FreeMemory(ctx context.Context, atLeast int64) (bool, error) {
	reply, err := c.call(ctx, Request{FreeMemory: &atLeast})
	return reply.PID != 0, err
}

// Stat follows links, and takes a relative path from the working directory.
func (c *Client) Stat(ctx context.Context, path string) (FileKind, error) {
	reply, err := c.call(ctx, Request{Stat: new(Text(path))})
	return reply.Kind, err
}

// Open is the Client's [Opener]. It returns when ctx ends even if the guest has
// stopped reading, which blocks yamux's writes until the connection is closed.
func (c *Client) Open(ctx context.Context, request Request) (net.Conn, error) {
	request.Format = request.Needs()
	if version := c.Version(); version != 0 && version < request.Format {
		return nil, ErrOldInit
	}
	payload, err := json.Marshal(request)
	if err != nil {
		return nil, err
	}
	if len(payload) > MaxRequest {
		return nil, &Error{Code: NotExecutable, Message: "the command line and environment are too long"}
	}
	var opened net.Conn
	sent := make(chan error)
	go func() {
		var err error
		opened, err = c.send(payload)
		select {
		case sent <- err:
		case <-ctx.Done():
			if err == nil {
				_ = opened.Close() // which kills a command that started too late
			}
		}
	}()
	select {
	case err := <-sent:
		return opened, err
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	}
}

func (c *Client) send(request []byte) (net.Conn, error) {
	raw, err := c.line.Load().session.Open()
	if err != nil {
		return nil, gone(err)
	}
	opened := &stream{Conn: raw}
	if err := NewFramer(opened, 0).Write(FrameRequest, request); err != nil {
		_ = opened.Close()
		return nil, gone(err)
	}
	return opened, nil
}
