//go:build linux

package reconcile

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/host/layout"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/spec"
)

// lockPatience covers an apply that has just ended, and whose agent is still
// undoing its last step.
const lockPatience = 10 * time.Second

// hostLock keeps two applies apart. It is taken at a session's first change and
// held to its end. The kernel drops it with the process, and the process ends
// with its SSH connection, so it cannot go stale.
type hostLock struct {
	mu   sync.Mutex
	file *os.File
	kept atomic.Bool
}

func (l *hostLock) take(ctx context.Context) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	ctx, cancel := context.WithTimeout(ctx, lockPatience)
	defer cancel()
	for !l.held() {
		_ = l.file.Close()
		var err error
		if l.file, err = tryLock(); err == nil {
			l.sign(ctx)
			continue
		} else if !errors.Is(err, unix.EWOULDBLOCK) {
			return spec.Fail("lock the host", err, "")
		}
		select {
		case <-time.After(100 * time.Millisecond):
		case <-ctx.Done():
			return spec.Fail("lock the host", fmt.Errorf("another apply is changing it: %s", holder()),
				"Wait for that apply to end, or stop it. Its lock ends with its SSH connection.").With(spec.Busy)
		}
	}
	return nil
}

type callerKey struct{}

// WithCaller names who asks for the changes that are made under the context.
func WithCaller(ctx context.Context, caller string) context.Context {
	return context.WithValue(ctx, callerKey{}, caller)
}

// sign writes who holds the lock into its file. The lock works without that, so
// a full /run stops no change.
func (l *hostLock) sign(ctx context.Context) {
	caller, _ := ctx.Value(callerKey{}).(string)
	_ = l.file.Truncate(0)
	_, _ = fmt.Fprintf(l.file, "%s, as user %s, since %s (process %d on this host)", cmp.Or(caller, "a command on this host"),
		cmp.Or(os.Getenv("SUDO_USER"), "root"), time.Now().UTC().Format(time.RFC3339), os.Getpid())
}

func holder() string {
	text, _ := os.ReadFile(layout.Lock)
	return cmp.Or(spec.Printable(string(text)), "it has not said who it is")
}

// keep is take, for the rest of the session.
func (l *hostLock) keep(ctx context.Context) error {
	l.kept.Store(true)
	return l.take(ctx)
}

func (l *hostLock) releaseUnlessKept() {
	l.mu.Lock()
	defer l.mu.Unlock()
	if !l.kept.Load() {
		l.drop()
	}
}

// held also notices that the file was deleted, as happens when a pool is removed.
func (l *hostLock) held() bool {
	mine, err := l.file.Stat()
	if err != nil {
		return false
	}
	current, err := os.Stat(layout.Lock)
	return err == nil && os.SameFile(mine, current)
}

func tryLock() (*os.File, error) {
	if err := os.MkdirAll(layout.Run, 0o755); err != nil {
		return nil, err
	}
	f, err := os.OpenFile(layout.Lock, os.O_CREATE|os.O_RDWR, 0o600)
	if err != nil {
		return nil, err
	}
	if err := unix.Flock(int(f.Fd()), unix.LOCK_EX|unix.LOCK_NB); err != nil {
		_ = f.Close()
		return nil, err
	}
	return f, nil
}

func (l *hostLock) release() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.drop()
}

// drop leaves nothing behind on a host that has no pool.
func (l *hostLock) drop() {
	if l.held() {
		_ = os.Remove(layout.Lock)
		_ = os.Remove(layout.Run) // fails unless it is empty
	}
	_ = l.file.Close()
	l.file = nil
}
