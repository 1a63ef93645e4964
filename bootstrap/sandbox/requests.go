//go:build linux

package sandbox

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"slices"
	"time"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/sandbox/control"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/sandbox/evidence"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/sandbox/ledger"
)

// find looks among the living and the recently departed. It needs the lock.
func (d *Daemon) find(target string, uid uint32) (*tracked, error) {
	d.refresh()
	return slices.Concat(d.departed, d.roster).find(target, uid)
}

// use hands a caller to one of its sandboxes, or says why that has ended.
func (d *Daemon) use(caller control.Conn, uid uint32, target string) error {
	d.mu.Lock()
	t, err := d.find(target, uid)
	handed := err == nil && t.launched && t.staying() && handOver(t.ID, caller, nil) == nil
	waiting := err == nil && t.staying() && !t.launched
	d.mu.Unlock()
	switch {
	case err != nil || handed:
		return err
	case waiting:
		return fmt.Errorf("sandbox %q has not started yet: wait for `sandfleet create` to return", target)
	}
	if err := awaitGone(t); err != nil {
		return err
	}
	result := control.ResultOf(t.end)
	if result.Outcome == control.Exited || result.Outcome == control.Signaled || result.Outcome == control.NotStarted {
		result = control.Endf(control.Failed, "its command is over")
	}
	result.ID, result.Name = string(t.ID), t.Claim.Name
	result.Message = fmt.Sprintf("sandbox %q has ended: %s", target, result.Message)
	return result
}

// awaitGone makes t safe to read without the lock.
func awaitGone(t *tracked) error {
	select {
	case <-t.gone:
		return nil
	case <-time.After(roomTimeout):
		return fmt.Errorf("sandbox %s is slow to end: read `journalctl -u %s`", t.ID, t.ID.Unit())
	}
}

// kill answers when nothing is left of the sandbox. One that has already ended
// is no error, so that a script's clean-up need not know.
func (d *Daemon) kill(ctx context.Context, caller control.Conn, uid uint32, target string) error {
	d.mu.Lock()
	t, err := d.find(target, uid)
	if err == nil {
		d.retire(ctx, t, control.Endf(control.Killed, "the sandbox was killed by user %d", uid))
	}
	d.mu.Unlock()
	if err != nil {
		return err
	}
	if err := awaitGone(t); err != nil {
		return err
	}
	caller.Answer(control.Reply{Result: control.Done()})
	return nil
}

// list returns the sandboxes that a user may touch, and the warm ones.
func (d *Daemon) list(uid uint32) []control.Sandbox {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.refresh()
	var sandboxes []control.Sandbox
	for _, t := range d.roster.where(func(t *tracked) bool { return t.Claim == nil || mayTouch(uid, t.Claim.UID) }) {
		sandboxes = append(sandboxes, control.Sandbox{ID: string(t.ID), Profile: t.Recipe.Name, State: t.state(), Claim: t.Claim})
	}
	return sandboxes
}

// evidence gives the caller the file itself, open for reading only.
func (d *Daemon) evidence(caller control.Conn, uid uint32, target string) error {
	d.mu.Lock()
	t, err := d.find(target, uid)
	ending := err == nil && t.ending
	d.mu.Unlock()
	key := target
	if err == nil {
		key = string(t.ID)
		if ending {
			_ = awaitGone(t) // the report shows if its end is missing
		} else if conn, err := order(t.ID, control.Order{Kind: control.OrderFlush}); err == nil {
			_ = conn.SetReadDeadline(time.Now().Add(stopGrace))
			_, _ = io.Copy(io.Discard, conn)
			_ = conn.Close()
		}
	}
	file, err := openEvidence(key, uid)
	if errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("this host has no evidence of a sandbox %q of yours: it is kept only for a profile with evidence = true, and the oldest is deleted", target)
	} else if err != nil {
		return err
	}
	defer file.Close()
	caller.Answer(control.Reply{Result: control.Done()}, int(file.Fd()))
	return nil
}

func openEvidence(target string, uid uint32) (*os.File, error) {
	if !ledger.IsID(target) {
		return evidence.Host().Latest(func(h evidence.Header) bool { return h.Name == target && target != "" && mayTouch(uid, h.Owner) })
	}
	header, file, err := evidence.Host().Open(target)
	if err == nil && !mayTouch(uid, header.Owner) {
		return nil, errors.Join(fs.ErrNotExist, file.Close())
	}
	return file, err
}
