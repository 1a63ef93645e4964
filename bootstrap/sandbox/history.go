//go:build linux

package sandbox

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"io/fs"
	"log/slog"
	"os"
	"slices"
	"time"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/egress/eventlog"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/sandbox/control"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/sandbox/events"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/sandbox/evidence"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/sandbox/ledger"
)

// evidence gives the caller the file itself, open for reading only.
func (d *Daemon) evidence(ctx context.Context, c *call) error {
	key, flush := c.Target, false
	d.mu.Lock()
	if t, err := d.findLocked(c); err == nil {
		if key, flush = string(t.ID), !t.over(); t.over() {
			_ = d.awaitGoneLocked(ctx, t) // the report shows if its end is missing
		}
	}
	d.mu.Unlock()
	if flush {
		if conn, err := order(ledger.ID(key), control.Order{Kind: control.OrderFlush}); err == nil {
			awaitClose(ctx, conn)
		}
	}
	file, err := openEvidence(key, c.rights)
	if errors.Is(err, fs.ErrNotExist) {
		return failure(control.ReasonNotFound, "this host has no evidence of a sandbox %q of yours: it is kept only for a profile with evidence = true, and the oldest is deleted", c.Target)
	} else if err != nil {
		return err
	}
	defer file.Close()
	return c.answer(control.Reply{}, int(file.Fd()))
}

func openEvidence(target string, caller rights) (*os.File, error) {
	mayRead := func(h evidence.Header) bool { return caller.mayTouch(control.Owner{UID: h.Owner, Tenant: h.Tenant}) }
	if !ledger.IsID(target) {
		return evidence.Host().Latest(func(h evidence.Header) bool { return h.Name == target && target != "" && mayRead(h) })
	}
	header, file, err := evidence.Host().Open(target)
	if err == nil && !mayRead(header) {
		return nil, errors.Join(fs.ErrNotExist, file.Close())
	}
	return file, err
}

// events streams the events of the caller's sandboxes, and those of the host.
func (d *Daemon) events(ctx context.Context, c *call) error {
	return d.stream(ctx, c, func(ctx context.Context, send func(any) error) error {
		return events.Read(ctx, c.Follow, func(e events.Event) error {
			visible := e.Sandbox == "" || c.mayTouch(e.Owner)
			if !visible || e.Time.Before(c.Since) || c.Target != "" && c.Target != e.Sandbox && c.Target != e.Name {
				return nil
			}
			return send(e)
		})
	})
}

// refusals streams what egress policies have refused to the caller's sandboxes.
func (d *Daemon) refusals(ctx context.Context, c *call) error {
	query := eventlog.Query{Since: c.Since, Follow: c.Follow}
	// The egress log knows no owners, and outlasts the daemon's memory of them.
	owned := map[string]bool{}
	err := events.Read(ctx, false, func(e events.Event) error {
		if e.Kind == events.Start && c.mayTouch(e.Owner) {
			if owned[e.Sandbox] = true; c.Target != "" && (c.Target == e.Sandbox || c.Target == e.Name) {
				query.Sandbox = e.Sandbox
			}
		}
		return nil
	})
	if err != nil {
		return err
	}
	if c.Target != "" {
		d.mu.Lock()
		t, err := d.findLocked(c)
		d.mu.Unlock()
		if err == nil {
			query.Sandbox = string(t.ID)
		} else if query.Sandbox == "" {
			return err
		}
	}
	owns := func(id string) bool {
		d.mu.Lock()
		defer d.mu.Unlock()
		// named also matches names, and a container's ID could be one.
		return ledger.IsID(id) && len(d.roster.named(id, c.rights))+len(d.ended.named(id, c.rights)) > 0
	}
	return d.stream(ctx, c, func(ctx context.Context, send func(any) error) error {
		return d.host.egressEvents(ctx, query, func(e eventlog.Event) error {
			if e.Verdict != eventlog.Refused || !owned[e.Sandbox] && !owns(e.Sandbox) {
				return nil
			}
			return send(e)
		})
	})
}

// stream answers with a socket, and has produce write a line of JSON to it for
// each value. It ends when the reader hangs up, or loses a right that it had.
func (d *Daemon) stream(ctx context.Context, c *call, produce func(ctx context.Context, send func(any) error) error) error {
	ours, theirs, err := control.Pair()
	if err != nil {
		return err
	}
	defer ours.Close()
	err = c.conn.SendConn(control.Reply{Result: control.Done()}, theirs)
	if err := errors.Join(err, theirs.Close()); err != nil {
		return err
	}
	ctx, hungUp := context.WithCancel(ctx)
	defer hungUp()
	defer context.AfterFunc(ctx, func() { _ = ours.Close() })()
	go func() {
		_, _ = io.Copy(io.Discard, ours)
		hungUp()
	}()
	encoder, checked := json.NewEncoder(ours), time.Now()
	err = produce(ctx, func(value any) error {
		// Checking for every line of a long history would take most of the time.
		if time.Since(checked) > 10*time.Millisecond {
			if now, err := d.authorize(c); err != nil || !now.covers(c.rights) {
				hungUp()
				return ctx.Err()
			}
			checked = time.Now()
		}
		if encoder.Encode(value) != nil {
			hungUp()
		}
		return ctx.Err()
	})
	end := control.StreamEnd{End: true}
	if err != nil {
		end.Error = err.Error()
	}
	if ctx.Err() == nil {
		_ = encoder.Encode(end) // the reader may have left
	}
	return nil
}

// recordMissedEnds completes the log for the sandboxes that ended while no
// daemon ran, as all do at a reboot.
func (d *Daemon) recordMissedEnds(ctx context.Context) {
	open := map[string]events.Event{}
	err := events.Read(ctx, false, func(e events.Event) error {
		switch e.Kind {
		case events.Start:
			open[e.Sandbox] = events.Event{Kind: events.End, Sandbox: e.Sandbox, Name: e.Name, Profile: e.Profile, Owner: e.Owner}
		case events.End:
			delete(open, e.Sandbox)
		}
		return ctx.Err()
	})
	if err != nil {
		slog.Warn("could not read the events", "error", err)
		return
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	for _, t := range slices.Concat(d.roster, d.ended) {
		delete(open, string(t.ID))
	}
	for _, e := range open {
		e.Message = "the sandbox ended while the agent was not running"
		events.Record(e)
	}
}
