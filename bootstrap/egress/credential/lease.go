//go:build linux

package credential

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/egress/catalog"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/egress/inspect"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/host/layout"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/host/store"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/policy"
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
	// The note comes first: without it, a lost value would give way to the resource's.
	if err := store.WriteJSON(noteFile(l.Sandbox), note{spec.Format, namesOnly(own)}, 0o644); err != nil {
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

// clean checks an update against the policy, and gives it its one spelling.
func clean(policyName string, update spec.OwnCredentials) (own spec.OwnCredentials, err error) {
	if policyName == "" {
		return own, errors.New("the profile has no egress policy, so its sandboxes send no requests")
	}
	text, err := catalog.Catalog{Dir: layout.Policies}.Get(policyName)
	if err != nil {
		return own, err
	}
	rules, err := policy.Compile(spec.EgressPolicy{Requests: text.Requests})
	if err != nil {
		return own, err
	}
	own.Values = map[string]string{}
	for name, value := range update.Values {
		if used := rules.Credentials(""); !slices.Contains(used, name) {
			return own, fmt.Errorf("the egress policy %q uses no credential of that name, only %q", policyName, used)
		}
		if own.Values[name], err = spec.ParseCredentialValue(value); err != nil {
			return own, fmt.Errorf("%s: %w", name, err)
		}
	}
	if update.Headers != nil {
		own.Headers = map[string]map[string]string{}
	}
	for domain, headers := range update.Headers {
		name, ok := policy.CleanName(domain)
		if !ok || !rules.Inspects(name) {
			return own, fmt.Errorf("%q is not one name in the requests of the egress policy %q, so its headers cannot be set", domain, policyName)
		}
		if own.Headers[name], err = cleanHeaders(headers); err != nil {
			return own, fmt.Errorf("a header for %s: %w", name, err)
		}
	}
	return own, nil
}

func cleanHeaders(headers map[string]string) (map[string]string, error) {
	cleaned := map[string]string{}
	for text, value := range headers {
		name, err := spec.ParseHeaderName(text)
		if err == nil {
			cleaned[name], err = spec.ParseCredentialValue(value)
		}
		if err != nil {
			return nil, err
		}
	}
	return cleaned, nil
}

// groups lists every map of names to secrets in own.
func groups(own spec.OwnCredentials) []map[string]string {
	return append(slices.Collect(maps.Values(own.Headers)), own.Values)
}

func size(own spec.OwnCredentials) (bytes int) {
	for _, group := range groups(own) {
		for name, value := range group {
			bytes += len(name) + len(value)
		}
	}
	return bytes
}

func namesOnly(own spec.OwnCredentials) spec.OwnCredentials {
	names := spec.OwnCredentials{Values: maps.Clone(own.Values), Headers: map[string]map[string]string{}}
	for domain, headers := range own.Headers {
		names.Headers[domain] = maps.Clone(headers)
	}
	for _, group := range groups(names) {
		for name := range group {
			group[name] = ""
		}
	}
	return names
}

// note records which credentials a sandbox has brought, without their values.
type note struct {
	Format int `json:"format"`
	spec.OwnCredentials
}

func noteFile(sandbox string) string {
	return filepath.Join(layout.InspectionRun, "brought", sandbox+".json")
}

func brought(sandbox string) (spec.OwnCredentials, error) {
	var n note
	if err := store.ReadJSON(noteFile(sandbox), &n); !errors.Is(err, fs.ErrNotExist) {
		return n.OwnCredentials, err
	}
	return n.OwnCredentials, nil
}
