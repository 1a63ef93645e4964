//go:build linux

// Package sandbox decides which sandboxes exist on a host. The daemon admits
// callers, keeps the warm pools and cleans up after crashes; each sandbox then
// belongs to a supervisor in a systemd unit of its own. The daemon keeps
// nothing that it cannot read back from the ledger, so it can be restarted or
// upgraded under running sandboxes.
//
// A method whose name ends in Locked needs the daemon's lock.
package sandbox

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"sync"
	"time"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/host/access"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/host/layout"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/sandbox/control"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/spec"
)

const (
	requestTimeout = 30 * time.Second
	// maxRequests bounds a user's open requests. One that has been handed to a
	// supervisor no longer counts.
	maxRequests = 1024
)

// Daemon serves the commands that act on sandboxes.
type Daemon struct {
	listener *access.Listener
	host     host
	// wake asks for the records and the warm pools to be looked at.
	wake chan struct{}
	// background counts the goroutines that Serve waits for.
	background sync.WaitGroup

	mu     sync.Mutex
	roster roster
	// ended remembers why recent sandboxes ended, for a caller who comes late.
	ended roster
	// changed is closed, and replaced, whenever the state of a sandbox or the
	// health of a profile changes.
	changed chan struct{}
	// profiles holds the counters, back-off and health of each profile, by name.
	profiles map[string]*profileState
	// spentCPU sums up the CPU seconds of each tenant's sandboxes that have ended.
	spentCPU map[string]float64
	// drained is set by `sandfleet drain`, and not by the pool.
	drained bool
	// saving has the owner of each snapshot that is being written.
	saving []control.Owner
	// waking says that the host is waking a sandbox that nobody asked for.
	waking bool
	// pruned is false if evidence has been added since it was last pruned.
	pruned bool
}

type profileState struct {
	spec.ProfileLoad
	// warmFailures counts the warm sandboxes that failed in a row, and no other
	// is started before warmAfter.
	warmFailures int
	warmAfter    time.Time
	health
}

// Listen opens the daemon's socket and takes over the sandboxes that exist.
func Listen(ctx context.Context) (*Daemon, error) { return listen(ctx, &linuxHost{}) }

func listen(ctx context.Context, h host) (*Daemon, error) {
	listener, err := access.Listen(layout.SandboxSocket, maxRequests)
	if err != nil {
		return nil, err
	}
	listener.Refuse = func(conn *net.UnixConn) {
		busy := refusal(control.ReasonBusy, "too many requests to this host's agent are open: try another host, or later")
		control.Conn{UnixConn: conn}.Answer(control.Reply{Result: busy})
	}
	d := &Daemon{
		listener: listener,
		host:     h,
		wake:     make(chan struct{}, 1),
		changed:  make(chan struct{}),
		profiles: map[string]*profileState{},
		spentCPU: map[string]float64{},
		drained:  drainedByHand(),
	}
	if err := d.adopt(ctx); err != nil {
		return nil, errors.Join(err, listener.Close())
	}
	d.restoreHealth()
	return d, nil
}

// Serve answers callers until the context ends. Sandboxes keep running.
func (d *Daemon) Serve(ctx context.Context) error {
	defer d.host.close()
	defer context.AfterFunc(ctx, func() { _ = d.listener.Close() })()
	changes, err := d.watchRecords()
	if err != nil {
		return err
	}
	defer changes.Close()
	defer d.background.Wait()
	d.background.Go(func() { d.maintain(ctx) })
	d.background.Go(func() { d.checkHealth(ctx) })
	for {
		conn, err := d.listener.AcceptConn()
		switch {
		case err == nil:
			d.background.Go(func() {
				defer conn.Close()
				d.handle(ctx, control.Conn{UnixConn: conn.UnixConn})
			})
		case ctx.Err() != nil:
			return nil
		default:
			slog.Error("could not accept a caller", "error", err)
			time.Sleep(100 * time.Millisecond)
		}
	}
}

// handle answers with the error, if there is one. Otherwise the caller has been
// answered or handed to a supervisor.
func (d *Daemon) handle(ctx context.Context, conn control.Conn) {
	// A caller that the shutdown cuts off has no answer, and asks the next daemon.
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
	if err := d.dispatch(ctx, conn); err != nil && ctx.Err() == nil {
		conn.Answer(control.Reply{Result: control.ResultOf(err)})
	}
}

func (d *Daemon) dispatch(ctx context.Context, conn control.Conn) error {
	peer, err := d.host.identify(conn.UnixConn)
	if err != nil {
		return err
	}
	c := &call{conn: conn, peer: peer}
	_ = conn.SetReadDeadline(time.Now().Add(requestTimeout))
	if err := conn.Receive(&c.Request, control.MaxRequest); err != nil {
		return fmt.Errorf("read the request: %w", err)
	}
	if c.Format < control.Format || c.Format > control.RequestFormat {
		return fmt.Errorf("this command speaks format %d and the agent %d: use the sandfleet that the pool installed", c.Format, control.RequestFormat)
	}
	if c.rights, err = d.authorize(c); err != nil {
		return err
	}
	serve, known := operations[c.Op]
	if !known {
		return fmt.Errorf("the agent has no operation %q", c.Op)
	}
	return serve(d, ctx, c)
}

var operations = map[control.Op]func(*Daemon, context.Context, *call) error{
	control.OpStart:    (*Daemon).start,
	control.OpUse:      (*Daemon).use,
	control.OpKill:     (*Daemon).kill,
	control.OpEvidence: (*Daemon).evidence,
	control.OpList:     (*Daemon).list,
	control.OpInfo:     (*Daemon).info,
	control.OpExtend:   (*Daemon).extend,
	control.OpNetwork:  (*Daemon).setNetwork,
	control.OpTenant:   (*Daemon).tenant,
	control.OpEvents:   (*Daemon).events,
	control.OpRefusals: (*Daemon).refusals,
	control.OpDrain:    (*Daemon).drain,
	control.OpUndrain:  (*Daemon).drain,

	control.OpPause:          (*Daemon).pause,
	control.OpResume:         (*Daemon).resume,
	control.OpSnapshot:       (*Daemon).snapshot,
	control.OpSnapshots:      (*Daemon).snapshots,
	control.OpRemoveSnapshot: (*Daemon).removeSnapshot,
}

func (d *Daemon) profileLocked(name string) *profileState {
	if d.profiles[name] == nil {
		d.profiles[name] = &profileState{ProfileLoad: spec.ProfileLoad{Refusals: map[string]int64{}}}
	}
	return d.profiles[name]
}

func (d *Daemon) announceLocked() {
	close(d.changed)
	d.changed = make(chan struct{})
}

// awaitLocked gives up the lock until done is true, and returns false if the
// time or the context ran out first.
func (d *Daemon) awaitLocked(ctx context.Context, timeout time.Duration, done func() bool) bool {
	if done() {
		return true
	}
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	for ctx.Err() == nil {
		changed := d.changed
		d.mu.Unlock()
		select {
		case <-changed:
		case <-ctx.Done():
		}
		d.mu.Lock()
		if done() {
			return true
		}
	}
	return false
}
