//go:build linux

package supervisor

import (
	"cmp"
	"context"
	"net"
	"os"
	"sync"
	"time"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/sandbox/control"
)

// takeOrders reads orders one at a time, since their order matters.
func (s *supervisor) takeOrders(listener net.Listener) {
	defer s.setDeadline(time.Time{}, nil)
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
		s.carryOut(order, conn, files)
	}
}

func (s *supervisor) carryOut(order control.Order, conn control.Conn, files []*os.File) {
	switch order.Kind {
	case control.OrderWatch:
		s.watchers.add(conn)
		select {
		case s.watched <- struct{}{}:
		default:
		}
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
	case control.OrderSave:
		go s.answerSave(conn, *order.Save)
		return
	case control.OrderStop:
		s.end(order.Result)
	case control.OrderDeadline:
		s.setDeadline(order.Deadline, order.Result)
	case control.OrderServe:
		var start string
		if order.Claim != nil && s.claim.CompareAndSwap(nil, order.Claim) {
			s.setDeadline(s.entry.FinalDeadline(order.Claim), order.Result)
			start = s.kindOfStart()
			defer close(s.met)
		}
		for _, file := range files {
			if conn, err := control.FromFile(file); err == nil {
				s.admit(caller{Conn: conn, Caller: order.Caller, start: start})
			}
		}
	}
	_ = conn.Close()
}

// awaitListener is for a boot that fails at once. The caller of a cold start, or
// else the daemon, is still in the socket then, and would never learn the cause.
func (s *supervisor) awaitListener() {
	const patience = 2 * time.Second
	heard := s.met
	if s.entry.Claim == nil || s.entry.Wakes() {
		heard = s.watched
	}
	select {
	case <-heard:
	case <-time.After(patience):
	}
}

// kindOfStart is "warm" only if a caller who comes now waits for no boot.
func (s *supervisor) kindOfStart() string {
	if s.entry.Warm && isClosed(s.booted) {
		return "warm"
	}
	return "cold"
}

// setDeadline replaces the deadline. The zero time is none, and result may be nil.
func (s *supervisor) setDeadline(deadline time.Time, result *control.Result) {
	if s.deadline != nil {
		s.deadline.Stop()
	}
	if !deadline.IsZero() {
		s.deadline = time.AfterFunc(time.Until(deadline), func() { s.end(cmp.Or(result, control.Expiry(s.entry.Recipe.Profile.Limits))) })
	}
}

func (s *supervisor) admit(c caller) {
	select {
	case s.tasks <- struct{}{}:
		go func() {
			s.serve(c)
			<-s.tasks
		}()
	default:
		result := control.Endf(control.Failed, "the sandbox already serves %d commands, copies and connections: wait for one to end", maxTasks)
		if s.life.Err() != nil {
			result = control.ResultOf(context.Cause(s.life))
		}
		if result.Reason == control.ReasonPaused { // it asks the daemon again
			_ = c.Close()
			return
		}
		c.Answer(control.Reply{Result: result})
	}
}

// watchers hear of each Status. A daemon that starts later hears the past ones,
// except for the start-up time, which it would count twice.
type watchers struct {
	mu     sync.Mutex
	past   []control.Status
	conns  []control.Conn
	closed bool
}

func (w *watchers) add(conn control.Conn) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, status := range w.past {
		_ = conn.Send(status)
	}
	if w.conns = append(w.conns, conn); w.closed {
		_ = conn.Close()
	}
}

func (w *watchers) publish(status control.Status) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if status.Startup == 0 && !status.Idle {
		w.past = append(w.past, status)
	}
	for _, conn := range w.conns {
		_ = conn.Send(status) // the watcher may have died
	}
}

// close tells the watchers that the supervisor has finished.
func (w *watchers) close() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.closed = true
	for _, conn := range w.conns {
		_ = conn.Close()
	}
}
