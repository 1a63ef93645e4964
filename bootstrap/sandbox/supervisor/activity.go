//go:build linux

package supervisor

import (
	"context"
	"sync"
	"time"
)

// activity counts the tasks that use a sandbox.
type activity struct {
	mu       sync.Mutex
	begun    uint64
	idleAt   uint64
	running  int
	lastUsed time.Time
	// next is closed when a task begins, and is nil while nobody waits for that.
	next chan struct{}
}

// begin counts a task until the returned function is called.
func (a *activity) begin() (end func()) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.begun++
	a.running++
	if a.next != nil {
		close(a.next)
		a.next = nil
	}
	return func() {
		a.mu.Lock()
		defer a.mu.Unlock()
		a.running--
		a.lastUsed = time.Now()
	}
}

func (a *activity) read() (begun uint64, running int, lastUsed time.Time) {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.begun, a.running, a.lastUsed
}

// awaitTaskAfter returns once more than that many tasks have begun, or ctx ends.
func (a *activity) awaitTaskAfter(ctx context.Context, begun uint64) {
	a.mu.Lock()
	if a.next == nil {
		a.next = make(chan struct{})
	}
	next, already := a.next, a.begun > begun
	a.mu.Unlock()
	if !already {
		_ = await(ctx, next)
	}
}

// await returns nil once event is closed, unless ctx has ended.
func await(ctx context.Context, event <-chan struct{}) error {
	select {
	case <-event:
	case <-ctx.Done():
	}
	return context.Cause(ctx)
}

func isClosed(event <-chan struct{}) bool {
	select {
	case <-event:
		return true
	default:
		return false
	}
}

// sleep says whether ctx outlasted the pause.
func sleep(ctx context.Context, pause time.Duration) bool {
	select {
	case <-time.After(pause):
		return ctx.Err() == nil
	case <-ctx.Done():
		return false
	}
}
