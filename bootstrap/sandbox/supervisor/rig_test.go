//go:build linux

package supervisor_test

import (
	"cmp"
	"context"
	"errors"
	"net"
	"os"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/guest/wire"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/host/layout"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/sandbox/control"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/sandbox/ledger"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/spec"
	"github.com/sandfleet/terraform-provider-sandfleet/test/fakemachine"
	"github.com/sandfleet/terraform-provider-sandfleet/test/layouttest"
)

// rig is one real supervisor on a fake host. In the daemon's place, it hands
// every caller to that supervisor, and claims the sandbox for the first.
type rig struct {
	*testing.T
	host  fakemachine.Host
	entry ledger.Entry
	claim control.Claim
	guest control.Guest

	// stop is the host's SIGTERM.
	stop context.CancelFunc
	// err may be read once exited is closed.
	exited chan struct{}
	err    error

	mu    sync.Mutex
	steps []fakemachine.Step
	hooks map[fakemachine.Step]func(context.Context) error
}

func newRig(t *testing.T) *rig {
	t.Helper()
	layouttest.Root(t)
	r := &rig{T: t, exited: make(chan struct{}), hooks: map[fakemachine.Step]func(context.Context) error{}}
	r.entry = ledger.NewEntry(ledger.Recipe{Name: "test", Profile: spec.Profile{Limits: spec.DefaultLimits()}})
	r.entry.Recipe.Runtime.Kind = spec.KindGVisor
	r.claim, r.guest = control.Claim{Started: time.Now()}, control.Reach(control.Request{})
	r.host.Before = func(ctx context.Context, _ ledger.ID, step fakemachine.Step) error {
		r.mu.Lock()
		r.steps = append(r.steps, step)
		r.mu.Unlock()
		if hook := r.hooks[step]; hook != nil {
			return hook(ctx)
		}
		return nil
	}
	return r
}

// hold stops the supervisor before a step. reached is closed when it gets there.
func (r *rig) hold(step fakemachine.Step) (reached, release chan struct{}) {
	reached, release = make(chan struct{}), make(chan struct{})
	r.hooks[step] = func(ctx context.Context) error {
		close(reached)
		select {
		case <-release:
			return nil
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
	return reached, release
}

func (r *rig) start() *rig {
	socket, err := r.entry.Create()
	r.must(err)
	var ctx context.Context
	ctx, r.stop = context.WithCancel(context.Background())
	go func() {
		r.err = r.host.Supervise(ctx, r.entry.ID, socket)
		close(r.exited)
	}()
	daemon, err := net.ListenUnix("unix", &net.UnixAddr{Net: "unix", Name: layout.SandboxSocket})
	r.must(err)
	served := make(chan struct{})
	go func() {
		defer close(served)
		claim := &r.claim
		for accepted, err := daemon.AcceptUnix(); err == nil; accepted, err = daemon.AcceptUnix() {
			r.handOver(control.Conn{UnixConn: accepted}, claim)
			claim = nil
		}
	}()
	r.Cleanup(func() {
		r.stop()
		_ = daemon.Close()
		<-served
		<-r.exited
	})
	return r
}

func (r *rig) handOver(caller control.Conn, claim *control.Claim) {
	defer caller.Close()
	var request control.Request
	order := control.Order{Kind: control.OrderServe, Claim: claim}
	if caller.Receive(&request, control.MaxRequest) == nil && request.Auth != nil {
		order.Caller.Via = request.Auth.Kind
	}
	if conn, err := control.Dial(r.entry.ID.Socket()); err == nil {
		_ = errors.Join(conn.SendConn(order, caller), conn.Close()) // the caller sees a failure
	}
}

func (r *rig) must(err error) {
	r.Helper()
	if err != nil {
		r.Fatal(err)
	}
}

func (r *rig) machine() *fakemachine.Machine { return r.host.Machine(r.entry.ID) }

// order returns the connection that the order went on.
func (r *rig) order(order control.Order) control.Conn {
	r.Helper()
	conn, err := control.Dial(r.entry.ID.Socket())
	r.must(err)
	r.Cleanup(func() { _ = conn.Close() })
	r.must(conn.Send(order))
	return conn
}

// watch returns a function that waits for the next Status.
func (r *rig) watch() func() control.Status {
	conn := r.order(control.Order{Kind: control.OrderWatch})
	return func() (status control.Status) {
		r.Helper()
		r.must(conn.Receive(&status, control.MaxMessage))
		return status
	}
}

func (r *rig) create(task control.Task) *control.Result {
	r.Helper()
	result, err := control.Create(r.Context(), control.Request{}, task)
	if result == nil {
		r.Fatal(err)
	}
	return result
}

// created starts the supervisor, and keeps its sandbox.
func (r *rig) created() *rig {
	r.Helper()
	r.must(r.start().create(control.Task{}).Err())
	return r
}

func shell(script string) control.Task {
	return control.Task{Kind: control.TaskRun, Command: &wire.Command{Args: wire.Strings{"sh", "-c", script}}}
}

func (r *rig) run(task control.Task) (*control.Result, string) {
	var output strings.Builder
	reply, err := control.Perform(r.Context(), control.Request{}, task, nil, &output)
	if reply.Result == nil {
		return control.ResultOf(err), ""
	}
	return reply.Result, output.String()
}

// begin returns once a command runs that never ends by itself.
func (r *rig) begin() (call *control.Call, end func() *control.Result) {
	r.Helper()
	call, err := control.Begin(r.Context(), control.Request{}, new(shell("echo; exec sleep 1000")))
	r.must(err)
	running, ended := make(signalWriter, 1), make(chan *control.Result, 1)
	go func() {
		reply, err := call.Finish(nil, running, running)
		ended <- cmp.Or(reply.Result, control.ResultOf(err))
	}()
	<-running
	return call, func() *control.Result { return <-ended }
}

type signalWriter chan struct{}

func (w signalWriter) Write(p []byte) (int, error) {
	w <- struct{}{}
	return len(p), nil
}

func (r *rig) ended(result *control.Result, outcome control.Outcome, message string) {
	r.Helper()
	if result.Outcome != outcome || !strings.Contains(result.Message, message) {
		r.Errorf("got %s (%s), want %s (%s)", result.Outcome, result.Message, outcome, message)
	}
}

// leavesNothing waits for the supervisor to exit.
func (r *rig) leavesNothing() {
	r.Helper()
	<-r.exited
	if _, err := os.Stat(r.entry.ID.Dir()); r.err != nil || r.entry.ID.Exists() || err == nil {
		r.Errorf("the supervisor ended with %v; its entry exists: %t; its directory: %t", r.err, r.entry.ID.Exists(), err == nil)
	}
}

// eventually has the test's own timeout as its only limit.
func eventually(holds func() bool) {
	for !holds() {
		time.Sleep(2 * time.Millisecond)
	}
}
