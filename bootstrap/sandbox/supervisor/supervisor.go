//go:build linux

// Package supervisor is the process that owns one sandbox: it boots the
// machine, serves the caller's tasks, keeps the deadline and cleans up. It runs
// in a systemd unit of its own, so it needs no daemon, and if it dies systemd
// kills the machine.
package supervisor

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"os"
	"os/signal"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/runtimes/machine"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/sandbox/control"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/sandbox/evidence"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/sandbox/ledger"
)

// maxTasks bounds what one sandbox's callers can make root spend. Each open
// connection to a port is a task.
const maxTasks = 1280

type supervisor struct {
	entry   ledger.Entry
	drivers machine.Drivers
	host    Host
	// life ends with a *control.Result as its cause.
	life   context.Context
	cancel context.CancelCauseFunc

	// guest may be used once booted is closed, and by callers other than the
	// first once prepared is closed.
	guest            guest
	booted, prepared chan struct{}
	// secrets is set by the time that prepared is closed.
	secrets evidence.Blanker

	claim atomic.Pointer[control.Claim]
	// deadline belongs to the goroutine that takes orders.
	deadline *time.Timer
	recorder atomic.Pointer[evidence.Recorder]
	verdicts verdicts
	watchers watchers
	// tasks holds a token for each task in progress.
	tasks    chan struct{}
	activity activity
}

// Run supervises the sandbox until nothing is left of it. socket is the one
// that its entry was created with.
func Run(ctx context.Context, id ledger.ID, socket *os.File, drivers machine.Drivers) error {
	ctx, stop := signal.NotifyContext(ctx, syscall.SIGTERM, syscall.SIGINT)
	defer stop()
	return Serve(ctx, id, socket, drivers, realHost{})
}

// Serve is Run on any Host, and without signals. The end of ctx stops the sandbox.
func Serve(ctx context.Context, id ledger.ID, socket *os.File, drivers machine.Drivers, host Host) error {
	entry, err := ledger.Read(id)
	if err != nil {
		return err
	}
	listener, err := net.FileListener(socket)
	if err != nil {
		return fmt.Errorf("take the socket from systemd: %w", err)
	}
	defer listener.Close()
	s := &supervisor{
		entry: entry, drivers: drivers, host: host,
		booted:   make(chan struct{}),
		prepared: make(chan struct{}),
		tasks:    make(chan struct{}, maxTasks),
	}
	defer s.watchers.close()
	s.life, s.cancel = context.WithCancelCause(context.WithoutCancel(ctx))
	defer context.AfterFunc(ctx, func() { s.end(control.Endf(control.Killed, "the host stopped the sandbox")) })()
	go s.takeOrders(listener)

	if err := s.boot(); err != nil {
		s.end(control.ResultOf(err))
	} else {
		close(s.booted)
		s.watchers.publish(control.Status{Booted: true})
		go func() { s.end(s.guest.waitForDeath()) }()
	}
	<-s.life.Done()
	return s.tearDown(context.WithoutCancel(ctx))
}

// end decides how the sandbox ends, unless that has been decided.
func (s *supervisor) end(result *control.Result) {
	if s.life.Err() == nil {
		_ = s.entry.ID.MarkEnding() // without it, the room is free a little later
		s.cancel(result)
	}
}

func (s *supervisor) tearDown(ctx context.Context) error {
	result := control.ResultOf(context.Cause(s.life))
	if result.Outcome == control.Failed {
		slog.Error("the sandbox failed", "sandbox", s.entry.ID, "cause", result.Message)
	}
	s.watchers.publish(control.Status{End: result})
	// Tasks answer promptly once life has ended, and their callers should not
	// wait behind the clean-up.
	for range maxTasks {
		s.tasks <- struct{}{}
	}
	err := s.guest.stop(ctx)
	if err == nil {
		err = release(ctx, s.entry, s.drivers, s.host)
	}
	if err := errors.Join(err, s.closeEvidence(ctx, result)); err != nil {
		return err // the entry stays, for the daemon to try again
	}
	return s.entry.ID.Remove()
}
