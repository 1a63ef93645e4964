//go:build linux

package sandbox

import (
	"context"
	"errors"
	"io/fs"
	"log/slog"
	"time"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/sandbox/control"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/sandbox/ledger"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/spec"
)

const (
	// verdictTimeout bounds how long a start or a report waits for a trial
	// sandbox. After that it goes by what was known before.
	verdictTimeout = 15 * time.Second
	// The pause before another trial of a profile that has failed grows between these.
	firstRetry = time.Second
	lastRetry  = 30 * time.Second
	// trustPeriod is how long a trial that passed puts off the next one. A caller
	// can make its own starts fail, and must not hold up everyone else's that way.
	trustPeriod = 10 * time.Second
)

// health says whether the host can start a profile. The daemon runs a trial
// sandbox of each after a boot and after a failed start, and keeps trying one
// that fails, so the host recovers by itself once the cause is gone.
type health struct {
	fault
	// suspected is when a trial was asked for, and zero once it is over.
	suspected time.Time
	// due is when to run a trial that holds back no start, or zero.
	due    time.Time
	retry  time.Duration
	passed time.Time
}

// faultOf forgets the fault of an earlier apply, since the later one was proved.
func (f fault) faultOf(recipe ledger.Recipe) string {
	if f.Proved.Equal(recipe.Proved) {
		return f.Cause
	}
	return ""
}

// hostFaultLocked is the fault of one recipe if all have one, and otherwise empty.
func (d *Daemon) hostFaultLocked(recipes []ledger.Recipe) (cause string) {
	for _, recipe := range recipes {
		if cause = d.profileLocked(recipe.Name).faultOf(recipe); cause == "" {
			break
		}
	}
	return cause
}

// restoreHealth takes over the last daemon's verdicts. There are none after a
// boot, and then every profile is tried.
func (d *Daemon) restoreHealth() {
	saved, err := readVerdicts()
	recipes, _ := readRecipes() // the first sweep reports the error
	d.mu.Lock()
	defer d.mu.Unlock()
	for _, recipe := range recipes {
		profile := d.profileLocked(recipe.Name)
		if profile.fault = saved.Faults[recipe.Name]; err != nil || !saved.Suspected[recipe.Name].IsZero() {
			profile.suspected = time.Now()
		} else if profile.Cause != "" {
			profile.due = time.Now()
		}
	}
	d.saveHealthLocked()
}

func (d *Daemon) suspectLocked(profile *profileState) {
	if trusted := profile.passed.Add(trustPeriod); time.Now().Before(trusted) {
		profile.due = trusted
	} else if profile.suspected.IsZero() {
		profile.suspected = time.Now()
		d.saveHealthLocked()
	}
}

// awaitVerdictLocked holds a start back while its profile is on trial, so that
// the caller is told to try another host instead of failing on this one.
func (d *Daemon) awaitVerdictLocked(ctx context.Context, name string) {
	profile := d.profileLocked(name)
	d.awaitLocked(ctx, time.Until(profile.suspected.Add(verdictTimeout)), func() bool { return profile.suspected.IsZero() })
}

func (d *Daemon) saveHealthLocked() {
	saved := verdicts{Format: verdictsFormat, Faults: map[string]fault{}, Suspected: map[string]time.Time{}}
	for name, profile := range d.profiles {
		if profile.Cause != "" {
			saved.Faults[name] = profile.fault
		}
		if !profile.suspected.IsZero() {
			saved.Suspected[name] = profile.suspected
		}
	}
	if err := saved.write(); err != nil {
		slog.Warn("could not save the profiles' health", "error", err)
	}
	d.announceLocked()
}

// checkHealth runs the trials that are due, one at a time.
func (d *Daemon) checkHealth(ctx context.Context) {
	for ctx.Err() == nil {
		var name string
		d.mu.Lock()
		due := func() bool {
			for candidate, profile := range d.profiles {
				if name = candidate; !profile.suspected.IsZero() || !profile.due.IsZero() && time.Now().After(profile.due) {
					return true
				}
			}
			return false
		}
		found := d.awaitLocked(ctx, firstRetry, due)
		d.mu.Unlock()
		if found {
			d.try(ctx, name)
		}
	}
}

func (d *Daemon) try(ctx context.Context, name string) {
	recipe, pins, err := pinRecipe(name, rights{member: true})
	defer unpin(pins)
	var found fault
	if err == nil {
		if err = d.host.prove(ctx, recipe); err != nil {
			found = fault{Proved: recipe.Proved, Cause: spec.Printable(err.Error())}
		}
	}
	if ctx.Err() != nil {
		return
	}
	// A trial that finds no room, or is stopped from outside, shows no fault.
	room, roomErr := d.measure()
	d.mu.Lock()
	defer d.mu.Unlock()
	need, free := needs(recipe), d.roster.free(room.total(d.roster), (*tracked).present)
	crowded := roomErr == nil && (free[links] < need[links] || free[places] < need[places])
	if crowded || errors.Is(roomErr, fs.ErrNotExist) || control.ResultOf(err).Outcome == control.Killed {
		found = fault{}
	}
	profile := d.profileLocked(name)
	switch {
	case found.Cause != "":
		if profile.Cause == "" {
			slog.Error("the host cannot start a profile", "profile", name, "cause", found.Cause)
		}
		retry := min(max(2*profile.retry, firstRetry), lastRetry)
		profile.health = health{fault: found, retry: retry, due: time.Now().Add(retry)}
	case profile.Cause != "":
		slog.Info("the host can start a profile again", "profile", name)
		profile.health, profile.warmAfter = health{passed: time.Now()}, time.Time{}
	default:
		profile.health = health{passed: time.Now()}
	}
	d.saveHealthLocked()
	d.nudge()
}
