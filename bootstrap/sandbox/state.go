//go:build linux

package sandbox

import (
	"log/slog"
	"os"
	"slices"
	"time"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/sandbox/control"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/sandbox/events"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/sandbox/ledger"
)

// A state is a stage in a sandbox's life, as the daemon sees it.
type state string

const (
	unlisted state = ""         // not on the roster yet
	queued   state = "queued"   // admitted, and waiting for others to give up their room
	starting state = "starting" // claimed, and booting
	warming  state = "warming"  // unclaimed, and booting
	warm     state = "warm"     // unclaimed, and ready
	running  state = "running"  // claimed, and ready
	pausing  state = "pausing"  // being saved, after which its supervisor exits
	paused   state = "paused"   // claimed, and only on disk
	ending   state = "ending"   // being taken down
	gone     state = "gone"     // nothing is left of it
)

// traits say what a state means. Everything else asks these, so a new state
// needs only a row in the table.
type traits struct {
	shown control.State
	// inUse: a caller has it, and it counts against the host's room and its
	// tenant's quota.
	inUse bool
	// spare: it waits in a warm pool, and gives way to a caller.
	spare bool
	// present: it has a supervisor, and so really holds memory and a link.
	present bool
	// booting: it may not yet have taken all that it needs.
	booting bool
	next    []state
}

var states = map[state]traits{
	unlisted: {next: []state{queued, starting, warming, pausing, paused, ending}},
	queued:   {shown: control.Starting, inUse: true, booting: true, next: []state{starting, paused, gone}},
	starting: {shown: control.Starting, inUse: true, present: true, booting: true, next: []state{running, pausing, ending}},
	warming:  {shown: control.Warming, spare: true, present: true, booting: true, next: []state{warm, starting, ending}},
	warm:     {shown: control.Warm, spare: true, present: true, next: []state{running, ending}},
	running:  {shown: control.Running, inUse: true, present: true, next: []state{pausing, ending}},
	pausing:  {shown: control.Pausing, inUse: true, present: true, next: []state{running, paused, ending}},
	paused:   {shown: control.Paused, next: []state{queued, gone}},
	ending:   {shown: control.Ending, present: true, next: []state{paused, gone}},
	gone:     {shown: control.Ending},
}

// maxEnded bounds how many sandboxes the daemon remembers after their end.
const maxEnded = 1024

// tracked is the daemon's view of one sandbox. The daemon's lock guards all but
// its ID and its recipe. A Claim is replaced and never changed, so it may be
// read after the lock has been given up.
type tracked struct {
	ledger.Entry
	state state
	// started says that its start succeeded, and stopping that the daemon has told
	// its supervisor to stop. Both matter only once it is ending.
	started, stopping bool
	// startedWarm says that its caller did not wait for a boot.
	startedWarm bool
	// end is why it ended, and endedBy who asked for that, if anyone did.
	end     *control.Result
	endedBy *control.Caller
	// cpuSeconds is its CPU time when that was last read.
	cpuSeconds float64
	// pins keep its image and runtime from being collected, until the supervisor
	// has pinned them too.
	pins     []*os.File
	backstop *time.Timer

	// paused describes its last pause, and pauses counts them.
	paused *control.Snapshot
	pauses int
	// pauseDue says that the host is about to pause it unasked.
	pauseDue bool
	// wakeFailure is why it is still paused after a try, and the host does not try
	// again by itself before wakeAfter.
	wakeFailure *control.Result
	wakeAfter   time.Time
}

func (t *tracked) inUse() bool   { return states[t.state].inUse }
func (t *tracked) spare() bool   { return states[t.state].spare }
func (t *tracked) present() bool { return states[t.state].present }
func (t *tracked) staying() bool { return t.inUse() || t.spare() }
func (t *tracked) over() bool    { return t.state == ending || t.state == gone }

// setStateLocked is the only function that changes a sandbox's state. It also
// keeps the roster, and wakes whoever waits for a change.
func (d *Daemon) setStateLocked(t *tracked, next state) {
	if !slices.Contains(states[t.state].next, next) {
		slog.Error("refused a change of state", "sandbox", t.ID, "from", t.state, "to", next)
		return
	}
	if t.state == unlisted {
		d.roster = append(d.roster, t)
	}
	if t.state = next; !states[next].booting {
		unpin(t.pins)
		t.pins = nil
	}
	if next == gone {
		d.forgetLocked(t)
	}
	d.announceLocked()
	d.nudge()
}

func (d *Daemon) forgetLocked(t *tracked) {
	d.roster = slices.DeleteFunc(d.roster, func(other *tracked) bool { return other == t })
	if t.backstop != nil {
		t.backstop.Stop()
	}
	d.pruned = d.pruned && !t.Recipe.Profile.Evidence
	// A sandbox that could not be removed is adopted, and ends, a second time.
	if t.Claim == nil || t.Proof || slices.ContainsFunc(d.ended, func(other *tracked) bool { return other.ID == t.ID }) {
		return
	}
	d.spentCPU[t.Claim.Tenant] += t.cpuSeconds
	event := t.event(events.End, t.endedBy)
	event.Outcome, event.ExitCode, event.Message, event.CPUSeconds = t.end.Outcome, &t.end.ExitCode, t.end.Message, t.cpuSeconds
	events.Record(event)
	claim := *t.Claim
	claim.Labels = nil // they may be large
	remembered := &tracked{Entry: ledger.Entry{ID: t.ID, Recipe: ledger.Recipe{Name: t.Recipe.Name}, Claim: &claim, Tokens: t.Tokens}, state: gone, end: t.end}
	d.ended = append(d.ended[max(len(d.ended)-maxEnded+1, 0):], remembered)
}

func (t *tracked) event(kind events.Kind, by *control.Caller) events.Event {
	event := events.About(kind, string(t.ID), t.Recipe.Name, t.Claim)
	event.By = by
	return event
}

func (t *tracked) describe() control.Sandbox {
	sandbox := control.Sandbox{ID: string(t.ID), Profile: t.Recipe.Name, State: states[t.state].shown, Claim: t.Claim, Limits: t.Recipe.Profile.Limits}
	if t.state == paused {
		sandbox.Paused = t.paused
	}
	return sandbox
}
