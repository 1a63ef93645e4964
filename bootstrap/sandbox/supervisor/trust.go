//go:build linux

package supervisor

import (
	"context"
	"errors"
	"log/slog"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/egress/credential"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/sandbox/control"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/spec"
)

// trustInterval is how soon the programs that are running see a change of the
// policy's requests. A command that starts sees it at once.
const trustInterval = 2 * time.Second

// trust is the sandbox's side of its policy's requests.
type trust struct {
	// lease holds the credentials that its callers brought.
	lease credential.Lease

	mu sync.Mutex
	// given is what the guest has.
	given credential.Setup
	// taken has the variables that the first caller set, which no placeholder
	// replaces: each NAME=value under its name.
	taken map[string]string
}

// take notes variables that a caller has set.
func (t *trust) take(env []string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.taken == nil {
		t.taken = map[string]string{}
	}
	for _, entry := range env {
		name, _, _ := strings.Cut(entry, "=")
		t.taken[name] = entry
	}
}

// callerEnv returns what take has noted.
func (t *trust) callerEnv() []string {
	t.mu.Lock()
	defer t.mu.Unlock()
	return slices.Sorted(maps.Values(t.taken))
}

// startTrust comes before the machine starts.
func (s *supervisor) startTrust() {
	s.trust.lease.Sandbox = string(s.entry.ID)
	context.AfterFunc(s.life, s.trust.lease.Close)
	policy := s.entry.Recipe.Profile.Policy
	if policy == nil {
		return
	}
	s.trust.lease.Policy = policy.Name
	go func() {
		for await(s.life, s.prepared) == nil && sleep(s.life, trustInterval) {
			// The gate is closed while the guest is being saved.
			if ctx, leave, err := s.gate.enter(s.life); err == nil {
				s.followPolicy(ctx)
				leave()
			}
		}
	}()
}

// claimTrust takes the first caller's credentials. Its variables may name roots of
// its own, which the guest adds to the bundle when it is written again.
func (s *supervisor) claimTrust(ctx context.Context, task control.Task) error {
	s.trust.take(task.Env)
	if err := s.setCredentials(ctx, task.Credentials); err != nil {
		return err
	}
	return s.updateTrust(ctx, len(task.Env) > 0)
}

// followPolicy lets the sandbox go on if it fails: its clients then refuse the
// proxy's certificates, and the egress log says so.
func (s *supervisor) followPolicy(ctx context.Context) {
	if err := s.updateTrust(ctx, false); err != nil && ctx.Err() == nil {
		slog.Debug("the sandbox does not follow its policy's requests", "sandbox", s.entry.ID, "cause", err)
	}
}

func (s *supervisor) updateTrust(ctx context.Context, again bool) error {
	t := &s.trust
	if t.lease.Policy == "" {
		return nil
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	setup, err := credential.SetupFor(t.lease.Policy)
	if err != nil || setup.Equal(t.given) && (!again || setup.Authority == "") {
		return err
	}
	var env []string
	for name, placeholder := range setup.Placeholders {
		if _, inProfile := s.entry.Recipe.Profile.Env[name]; !inProfile && t.taken[name] == "" && t.given.Placeholders[name] != placeholder {
			env = append(env, name+"="+placeholder)
		}
	}
	if err = s.guest.client.Trust(ctx, []byte(setup.Authority)); err == nil && len(env) > 0 {
		err = s.guest.client.SetEnv(ctx, env)
	}
	if err != nil {
		return spec.Fail("have the sandbox trust the host's authority", err, "")
	}
	t.given = setup
	return nil
}

func (s *supervisor) setCredentials(ctx context.Context, own *spec.OwnCredentials) error {
	if own == nil {
		return nil
	}
	err := s.trust.lease.Update(ctx, *own)
	if errors.Is(err, credential.ErrInvalid) {
		return control.ResultOf(err).Because(control.ReasonInvalid)
	}
	return err
}
