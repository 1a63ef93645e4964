//go:build linux

// Package sandbox decides which sandboxes exist on a host. The daemon admits
// callers, keeps the warm pools and sweeps up after crashes; each sandbox then
// belongs to a supervisor in a systemd unit of its own. The daemon keeps
// nothing that it cannot read back from the ledger, so it can be restarted or
// upgraded under running sandboxes.
package sandbox

import (
	"context"
	"errors"
	"fmt"
	"log"
	"net"
	"sync"
	"time"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/host/access"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/host/layout"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/sandbox/control"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/spec"
)

const requestTimeout = 30 * time.Second

// Daemon serves the commands that act on sandboxes.
type Daemon struct {
	listener *net.UnixListener
	units    units
	// wake asks for the warm pools to be looked at.
	wake chan struct{}

	mu     sync.Mutex
	roster roster
	// departed remembers why recent sandboxes ended, for a caller who comes late.
	departed roster
	// left is closed, and replaced, whenever a sandbox is gone.
	left chan struct{}
	// profiles holds the counters and the back-off of each profile, by name.
	profiles map[string]*profileState
	// pruned is false if evidence has been added since it was last pruned.
	pruned bool
}

type profileState struct {
	spec.ProfileLoad
	failures  int
	notBefore time.Time
}

// Listen opens the daemon's socket and takes over the sandboxes that exist.
func Listen(ctx context.Context) (*Daemon, error) {
	listener, err := access.Listen(layout.SandboxSocket)
	if err != nil {
		return nil, err
	}
	d := &Daemon{
		listener: listener,
		wake:     make(chan struct{}, 1),
		left:     make(chan struct{}),
		profiles: map[string]*profileState{},
	}
	if err := d.adopt(ctx); err != nil {
		return nil, errors.Join(err, listener.Close())
	}
	return d, nil
}

// Serve answers callers until the context ends. Sandboxes keep running.
func (d *Daemon) Serve(ctx context.Context) error {
	defer d.units.close()
	defer context.AfterFunc(ctx, func() { _ = d.listener.Close() })()
	changes, err := d.watchRecords()
	if err != nil {
		return err
	}
	defer changes.Close()
	go d.maintain(ctx)
	for {
		conn, err := d.listener.AcceptUnix()
		switch {
		case ctx.Err() != nil:
			return nil
		case err != nil:
			log.Printf("accept a caller: %v", err)
			time.Sleep(100 * time.Millisecond)
		default:
			go d.handle(ctx, control.Conn{UnixConn: conn})
		}
	}
}

// handle answers with the error, if there is one. Otherwise the caller has been
// answered or handed to a supervisor.
func (d *Daemon) handle(ctx context.Context, conn control.Conn) {
	// A caller that the shutdown cut off has no answer, and asks the next daemon.
	if err := d.dispatch(ctx, conn); err != nil && ctx.Err() == nil {
		conn.Answer(control.Reply{Result: control.ResultOf(err)})
	}
	_ = conn.Close()
}

func (d *Daemon) dispatch(ctx context.Context, conn control.Conn) error {
	caller, err := access.Identify(conn.UnixConn)
	if err != nil {
		return err
	}
	if !caller.MayRun {
		return caller.Refusal()
	}
	var request control.Request
	_ = conn.SetReadDeadline(time.Now().Add(requestTimeout))
	if err := conn.Receive(&request, control.MaxRequest); err != nil {
		return fmt.Errorf("read the request: %w", err)
	}
	if request.Format < control.Format || request.Format > control.RequestFormat {
		return fmt.Errorf("this command speaks format %d and the agent %d: use the sandfleet that the pool installed", request.Format, control.RequestFormat)
	}
	switch request.Op {
	case control.OpStart:
		return d.start(ctx, conn, caller.UID, request)
	case control.OpUse:
		return d.use(conn, caller.UID, request.Target)
	case control.OpKill:
		return d.kill(ctx, conn, caller.UID, request.Target)
	case control.OpEvidence:
		return d.evidence(conn, caller.UID, request.Target)
	case control.OpList:
		conn.Answer(control.Reply{Result: control.Done(), Sandboxes: d.list(caller.UID)})
		return nil
	default:
		return fmt.Errorf("the agent has no operation %q", request.Op)
	}
}

// profile needs the lock.
func (d *Daemon) profile(name string) *profileState {
	if d.profiles[name] == nil {
		d.profiles[name] = &profileState{ProfileLoad: spec.ProfileLoad{Refusals: map[string]int64{}}}
	}
	return d.profiles[name]
}
