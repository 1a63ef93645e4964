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
	"sync"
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
	// met is closed once the first caller has been taken from the socket, and
	// watched gets a value when the daemon has.
	met, watched chan struct{}
	// These are set by the time that prepared is closed.
	secrets      evidence.Blanker
	secretValues [][]byte
	toBeKept     bool

	claim atomic.Pointer[control.Claim]
	// deadline belongs to the goroutine that takes orders.
	deadline *time.Timer
	recorder atomic.Pointer[evidence.Recorder]
	verdicts verdicts
	watchers watchers
	trust    trust
	// tasks holds a token for each task in progress.
	tasks    chan struct{}
	activity activity
	gate     gate
	// kept is closed once the sandbox has outlasted its first task.
	kept chan struct{}
	// saving is held while a snapshot is made, when the guest does not answer.
	saving sync.Mutex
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
		kept:     make(chan struct{}),
		met:      make(chan struct{}),
		watched:  make(chan struct{}, 1),
		tasks:    make(chan struct{}, maxTasks),
	}
	defer s.watchers.close()
	s.life, s.cancel = context.WithCancelCause(context.WithoutCancel(ctx))
	defer context.AfterFunc(ctx, s.stopForHost)()
	if entry.Wakes() {
		s.claim.Store(entry.Claim)
		s.setDeadline(entry.FinalDeadline(entry.Claim), control.Endf(control.Expired, "the sandbox reached the end of its lifetime"))
	}
	go s.takeOrders(listener)

	if err := s.start(); err != nil {
		s.end(control.ResultOf(err))
		s.awaitListener()
	} else {
		s.watchers.publish(control.Status{Booted: true})
	}
	<-s.life.Done()
	return s.tearDown(context.WithoutCancel(ctx))
}

func (s *supervisor) start() error {
	s.verdicts.open(s.entry)
	if err := s.boot(); err != nil {
		return err
	}
	close(s.booted)
	if !s.entry.Export {
		go s.watchGuest()
	}
	if s.entry.Wakes() {
		return s.wake()
	}
	return nil
}

// watchGuest ends the sandbox when its guest stops answering, other than for a snapshot.
func (s *supervisor) watchGuest() {
	for s.life.Err() == nil {
		session := s.guest.client.Done()
		<-session
		s.saving.Lock()
		dead := s.guest.client.Done() == session
		s.saving.Unlock()
		if dead && s.life.Err() == nil {
			s.end(s.guest.waitForDeath())
		}
	}
}

// keep starts what a sandbox needs if it outlasts its first task.
func (s *supervisor) keep() {
	close(s.kept)
	go s.guardMemory()
	if idle := s.entry.Recipe.Profile.Idle; idle != nil && idle.PauseAfter > 0 && (len(s.secretValues) == 0 || s.claim.Load().SecretsOnDisk) {
		go s.watchIdle(idle.PauseAfter)
	}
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
	s.saving.Lock()
	defer s.saving.Unlock()
	err := s.guest.stop(ctx)
	if err == nil {
		err = release(ctx, s.entry, s.drivers, s.host)
	}
	if err := errors.Join(err, s.closeEvidence(ctx, result)); err != nil {
		return err // the entry stays, for the daemon to try again
	}
	return s.entry.ID.Remove()
}
