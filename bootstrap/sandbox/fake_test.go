//go:build linux

package sandbox

import (
	"context"
	"errors"
	"net"
	"os"
	"sync"
	"time"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/egress/eventlog"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/host/access"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/sandbox/control"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/sandbox/ledger"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/sandbox/snapshot"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/spec"
)

// fakeHost runs each supervisor as goroutines, which speak the real protocol on
// the real socket. A test holds their boots and ends to choose an interleaving.
type fakeHost struct {
	peers sync.Map // a connection's access.Caller
	// boots, saves and exits are write-locked by a test, to hold those back.
	boots, saves, exits sync.RWMutex
	// writers are the goroutines that use the test's root directory, and so must end before it goes.
	writers sync.WaitGroup

	mu          sync.Mutex
	measures    measures
	supervisors map[ledger.ID]*fakeSupervisor
	// broken makes boots and trials fail.
	broken error
	// stuck makes clean-ups fail, and refusal the next save.
	stuck, refusal error
	trials         int
	// peak is the most supervisors that have existed at once.
	peak   int
	egress []eventlog.Event
}

func (h *fakeHost) set(change func()) {
	h.mu.Lock()
	defer h.mu.Unlock()
	change()
}

func read[T any](h *fakeHost, value *T) (v T) {
	h.set(func() { v = *value })
	return v
}

func (h *fakeHost) supervisor(id string) (s *fakeSupervisor) {
	h.set(func() { s = h.supervisors[ledger.ID(id)] })
	return s
}

func (h *fakeHost) identify(conn net.Conn) (access.Caller, error) {
	peer, _ := h.peers.Load(conn)
	caller, ok := peer.(access.Caller)
	if !ok {
		return caller, errors.New("an unknown connection")
	}
	return caller, nil
}

func (h *fakeHost) measure() (measures, error) { return read(h, &h.measures), nil }
func (h *fakeHost) attached(ledger.ID) bool    { return true }
func (h *fakeHost) close()                     {}
func (h *fakeHost) usage(ledger.ID) spec.Usage { return spec.Usage{CPUSeconds: 2, MemoryBytes: 1000} }

func (h *fakeHost) prove(context.Context, ledger.Recipe) error {
	h.set(func() { h.trials++ })
	return read(h, &h.broken)
}

func (h *fakeHost) egressEvents(_ context.Context, query eventlog.Query, each func(eventlog.Event) error) (err error) {
	for _, event := range read(h, &h.egress) {
		if query.Sandbox == "" || query.Sandbox == event.Sandbox {
			err = errors.Join(err, each(event))
		}
	}
	return err
}

func (h *fakeHost) reap(_ context.Context, id ledger.ID) error {
	if s := h.supervisor(string(id)); s != nil {
		s.crash()
	}
	if err := read(h, &h.stuck); err != nil {
		return err
	}
	return id.Remove()
}

func (h *fakeHost) start(_ context.Context, entry ledger.Entry, socket *os.File) error {
	listener, err := net.FileListener(socket)
	if err != nil {
		return err
	}
	s := &fakeSupervisor{host: h, entry: entry, listener: listener, booted: make(chan struct{})}
	s.life, s.cancel = context.WithCancelCause(context.Background())
	h.set(func() {
		h.supervisors[entry.ID] = s
		h.peak = max(h.peak, len(h.supervisors))
	})
	h.writers.Go(s.run)
	return nil
}

type fakeSupervisor struct {
	host     *fakeHost
	entry    ledger.Entry
	listener net.Listener
	booted   chan struct{}
	life     context.Context
	cancel   context.CancelCauseFunc

	mu       sync.Mutex
	dead     bool
	past     []control.Status
	watchers []control.Conn
	orders   []control.Order
}

func pass(gate *sync.RWMutex) {
	gate.RLock()
	defer gate.RUnlock()
}

func (s *fakeSupervisor) run() {
	s.host.writers.Go(s.accept)
	s.host.writers.Go(func() {
		pass(&s.host.boots)
		if err := read(s.host, &s.host.broken); err != nil {
			s.end(control.ResultOf(err))
			return
		}
		if s.entry.Wakes() {
			_ = snapshot.Paused.Remove(string(s.entry.ID))
		}
		s.publish(control.Status{Booted: true})
		close(s.booted)
	})
	<-s.life.Done()
	s.publish(control.Status{End: control.ResultOf(context.Cause(s.life))})
	pass(&s.host.exits)
	s.exit(true)
}

func (s *fakeSupervisor) end(result *control.Result) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.dead {
		_ = s.entry.ID.MarkEnding()
	}
	s.cancel(result)
}

func (s *fakeSupervisor) crash() { s.exit(false) }

func (s *fakeSupervisor) exit(tidy bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.dead {
		return
	}
	s.dead = true
	s.cancel(errors.New("crashed"))
	if tidy {
		_ = s.entry.ID.Remove()
	}
	s.listener.Close()
	for _, conn := range s.watchers {
		conn.Close()
	}
	s.host.set(func() { delete(s.host.supervisors, s.entry.ID) })
}

func (s *fakeSupervisor) publish(status control.Status) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.past = append(s.past, status)
	for _, conn := range s.watchers {
		_ = conn.Send(status)
	}
}

func (s *fakeSupervisor) received(kind control.OrderKind) (orders []control.Order) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, order := range s.orders {
		if order.Kind == kind {
			orders = append(orders, order)
		}
	}
	return orders
}

func (s *fakeSupervisor) accept() {
	for {
		accepted, err := s.listener.Accept()
		if err != nil {
			return
		}
		conn := control.Conn{UnixConn: accepted.(*net.UnixConn)}
		var order control.Order
		files, _ := conn.ReceiveFiles(&order)
		s.mu.Lock()
		s.orders = append(s.orders, order)
		watching := order.Kind == control.OrderWatch && !s.dead
		if watching {
			s.watchers = append(s.watchers, conn)
			for _, status := range s.past {
				_ = conn.Send(status)
			}
		}
		s.mu.Unlock()
		if order.Kind == control.OrderSave {
			s.host.writers.Go(func() { s.save(conn, *order.Save) })
		} else if !watching {
			conn.Close()
		}
		if order.Kind == control.OrderStop {
			s.end(order.Result)
		}
		for _, file := range files {
			go s.serve(file, order)
		}
	}
}

func (s *fakeSupervisor) hasBooted() bool {
	select {
	case <-s.booted:
		return true
	default:
		return false
	}
}

// serve answers as a task that keeps the sandbox and does nothing.
func (s *fakeSupervisor) serve(file *os.File, order control.Order) {
	caller, _ := control.FromFile(file)
	result := control.Done()
	select {
	case <-s.booted:
		if order.Claim != nil {
			s.publish(control.Status{Startup: time.Millisecond})
		}
	case <-s.life.Done():
		if order.Claim == nil || !s.hasBooted() { // a start succeeds, however soon the sandbox then ends
			result = control.ResultOf(context.Cause(s.life))
		}
	}
	result.ID = string(s.entry.ID)
	caller.Answer(control.Reply{Result: result})
}
