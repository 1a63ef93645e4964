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
	"log"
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

// maxTasks bounds what one sandbox's caller can make root spend.
const maxTasks = 128

type supervisor struct {
	entry ledger.Entry
	// life ends with a *control.Result as its cause.
	life   context.Context
	cancel context.CancelCauseFunc

	// guest may be used once booted is closed, and by callers other than the
	// first once prepared is closed.
	guest            guest
	booted, prepared chan struct{}

	claim    atomic.Pointer[control.Claim]
	recorder atomic.Pointer[evidence.Recorder]
	verdicts verdicts
	news     news
	// tasks holds a token for each task in progress.
	tasks chan struct{}
}

// Run supervises the sandbox until nothing is left of it. socket is the one
// that its entry was created with.
func Run(ctx context.Context, id ledger.ID, socket *os.File, drivers machine.Drivers) error {
	entry, err := ledger.Read(id)
	if err != nil {
		return err
	}
	listener, err := net.FileListener(socket)
	if err != nil {
		return fmt.Errorf("take the socket from systemd: %w", err)
	}
	s := &supervisor{
		entry:    entry,
		booted:   make(chan struct{}),
		prepared: make(chan struct{}),
		tasks:    make(chan struct{}, maxTasks),
	}
	s.life, s.cancel = context.WithCancelCause(ctx)
	go s.endOnSignal()
	go s.accept(listener)

	if err := s.guest.boot(s.life, entry, drivers, s.record); err != nil {
		s.end(control.ResultOf(err))
	} else {
		close(s.booted)
		s.news.publish(control.Status{Booted: true})
		go func() { s.end(s.guest.waitForDeath()) }()
	}
	<-s.life.Done()
	return s.tearDown(context.WithoutCancel(ctx), drivers)
}

// end decides how the sandbox ends, unless that has been decided.
func (s *supervisor) end(result *control.Result) {
	if s.life.Err() == nil {
		_ = s.entry.ID.MarkEnding() // without it, the room is free a little later
		s.cancel(result)
	}
}

func (s *supervisor) endOnSignal() {
	signals := make(chan os.Signal, 1)
	signal.Notify(signals, syscall.SIGTERM, syscall.SIGINT)
	<-signals
	s.end(control.Endf(control.Killed, "the host stopped the sandbox"))
}

func (s *supervisor) tearDown(ctx context.Context, drivers machine.Drivers) error {
	result := control.ResultOf(context.Cause(s.life))
	if result.Outcome == control.Failed {
		log.Print(result.Message)
	}
	s.news.publish(control.Status{End: result})
	// Tasks answer promptly once life has ended, and their callers should not
	// wait behind the clean-up.
	for range maxTasks {
		s.tasks <- struct{}{}
	}
	err := s.guest.stop(ctx)
	if err == nil {
		err = release(ctx, s.entry, drivers)
	}
	if err := errors.Join(err, s.closeEvidence(ctx, result)); err != nil {
		return err // the entry stays, for the daemon to try again
	}
	return s.entry.ID.Remove()
}

// accept reads orders one at a time, since their order matters.
func (s *supervisor) accept(listener net.Listener) {
	for {
		accepted, err := listener.Accept()
		if err != nil {
			s.end(control.Endf(control.Failed, "accept an order: %v", err))
			return
		}
		conn := control.Conn{UnixConn: accepted.(*net.UnixConn)} //nolint:forcetypeassert // the socket is a Unix one
		var order control.Order
		files, err := conn.ReceiveFiles(&order)
		if err != nil {
			_ = conn.Close()
			continue
		}
		s.obey(order, conn, files)
	}
}

func (s *supervisor) obey(order control.Order, conn control.Conn, files []*os.File) {
	switch order.Kind {
	case control.OrderWatch:
		s.news.subscribe(conn)
		if order.Claimed && s.claim.Load() == nil {
			s.end(control.Endf(control.Killed, "the agent restarted while the sandbox was being handed over"))
		}
		return
	case control.OrderFlush:
		go func() {
			s.flushEvidence(context.WithoutCancel(s.life))
			_ = conn.Close()
		}()
		return
	case control.OrderStop:
		s.end(order.Result)
	case control.OrderServe:
		first := order.Claim != nil && s.claim.CompareAndSwap(nil, order.Claim)
		if first && !order.Claim.Deadline.IsZero() {
			time.AfterFunc(time.Until(order.Claim.Deadline), func() { s.end(control.Expiry(s.entry.Recipe.Profile.Limits)) })
		}
		for _, file := range files {
			if caller, err := control.FromFile(file); err == nil {
				s.admit(caller, first)
			}
		}
	}
	_ = conn.Close()
}

func (s *supervisor) admit(caller control.Conn, first bool) {
	select {
	case s.tasks <- struct{}{}:
		go func() {
			s.serve(caller, first)
			<-s.tasks
		}()
	default:
		result := control.Endf(control.Failed, "the sandbox already runs %d commands and copies: wait for one to end", maxTasks)
		if s.life.Err() != nil {
			result = control.ResultOf(context.Cause(s.life))
		}
		caller.Answer(control.Reply{Result: result})
	}
}

// news goes to whoever watches. A daemon that starts later hears it again,
// except for the start-up time, which it would count twice.
type news struct {
	mu       sync.Mutex
	past     []control.Status
	watchers []control.Conn
}

func (n *news) subscribe(conn control.Conn) {
	n.mu.Lock()
	defer n.mu.Unlock()
	for _, status := range n.past {
		_ = conn.Send(status)
	}
	n.watchers = append(n.watchers, conn)
}

func (n *news) publish(status control.Status) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if status.Startup == 0 {
		n.past = append(n.past, status)
	}
	for _, conn := range n.watchers {
		_ = conn.Send(status) // the watcher may have died
	}
}
