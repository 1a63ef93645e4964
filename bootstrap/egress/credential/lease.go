//go:build linux

package credential

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/egress/inspect"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/spec"
)

const (
	// maxOwn bounds all of one sandbox's own credentials together, in bytes.
	maxOwn = 64 << 10
	// renewInterval is how soon a proxy that has restarted gets a lease again.
	renewInterval = 250 * time.Millisecond
)

// ErrInvalid marks own credentials that their caller must correct.
var ErrInvalid = errors.New("invalid credential")

// Lease keeps one sandbox's own credentials in the proxy, across its restarts.
// With nothing to keep, it costs nothing.
type Lease struct {
	// Policy is empty for a sandbox with no network.
	Sandbox, Policy string

	mu   sync.Mutex
	own  spec.OwnCredentials
	stop func()
}

// Update returns once the proxy has the change, as spec.OwnCredentials.With makes it.
func (l *Lease) Update(ctx context.Context, update spec.OwnCredentials) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	if update.IsZero() && l.own.IsZero() {
		return nil
	}
	update, err := clean(l.Policy, update)
	own := l.own.With(update)
	if err == nil && size(own) > maxOwn {
		err = fmt.Errorf("a sandbox's own credentials may have %d bytes in all", maxOwn)
	}
	if err != nil {
		return fmt.Errorf("%w: %w", ErrInvalid, err)
	}
	// The note is written first. Without it, a proxy that has lost the sandbox's own value
	// would send the resource's value in its place.
	if err := writeNote(l.Sandbox, own); err != nil {
		return err
	}
	control, err := l.connect(ctx, own)
	if err != nil {
		return spec.Fail("hand the credentials to "+Unit, err, "See why with `systemctl status "+Unit+"`, or apply again.")
	}
	l.release()
	held, cancel := context.WithCancel(context.WithoutCancel(ctx))
	l.own, l.stop = own, cancel
	go l.hold(held, control)
	return nil
}

// Names returns what the sandbox has brought, without the values.
func (l *Lease) Names() spec.OwnCredentials {
	l.mu.Lock()
	defer l.mu.Unlock()
	return namesOnly(l.own)
}

// HasValues says that the sandbox has a value that is not lost.
func (l *Lease) HasValues() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return size(l.own) > size(namesOnly(l.own))
}

// MarkLost takes the Names of the sandbox that this one is restored from. Requests
// that need those values are refused until an Update gives them again.
func (l *Lease) MarkLost(names spec.OwnCredentials) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.own = names; names.IsZero() || l.Policy == "" {
		return nil
	}
	return writeNote(l.Sandbox, names)
}

func (l *Lease) connect(ctx context.Context, own spec.OwnCredentials) (*inspect.Control, error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	control, err := inspect.Connect(ctx, controlSocket())
	if err != nil {
		return nil, err
	}
	if err := control.Lease(ctx, l.Sandbox, own); err != nil {
		control.Close()
		return nil, err
	}
	return control, nil
}

// hold connects again whenever the proxy hangs up, until ctx ends.
func (l *Lease) hold(ctx context.Context, control *inspect.Control) {
	for {
		if control != nil {
			forget := context.AfterFunc(ctx, control.Close)
			control.Wait()
			control.Close()
			forget()
		}
		select {
		case <-ctx.Done():
			return
		case <-time.After(renewInterval):
		}
		l.mu.Lock()
		control, _ = l.connect(ctx, l.own) // a proxy that is down is tried again
		l.mu.Unlock()
	}
}

func (l *Lease) release() {
	if l.stop != nil {
		l.stop()
	}
}

// Close makes the proxy forget the values. Requests that need them are refused
// from then on, until Forget.
func (l *Lease) Close() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.release()
	l.own = spec.OwnCredentials{}
}
