//go:build linux

package supervisor

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/egress"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/egress/eventlog"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/runtimes/machine"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/sandbox/control"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/sandbox/evidence"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/sandbox/ledger"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/sandbox/snapshot"
)

// flushInterval copies verdicts before their feed can fill.
const flushInterval = 30 * time.Second

// openEvidence starts recording. What came before is the init's own set-up.
func (s *supervisor) openEvidence() error {
	recipe, claim := s.entry.Recipe, s.claim.Load()
	if !recipe.Profile.Evidence || s.entry.Proof {
		return nil
	}
	header := evidence.Header{
		ID: string(s.entry.ID), Name: claim.Name, Owner: claim.UID, Tenant: claim.Tenant,
		Profile: recipe.Name, Runtime: string(recipe.Runtime.Kind),
		Recorded: []machine.EventKind{machine.EventLifecycle, machine.EventEgress},
	}
	if recipe.InsideEvidence() {
		header.Recorded = append(header.Recorded, machine.EventExec, machine.EventOpen, machine.EventConnect)
	}
	began := "woke from its pause"
	recorder, err := evidence.Host().Reopen(header.ID, s.secretValues)
	if errors.Is(err, fs.ErrNotExist) {
		if began = "started from image " + recipe.Profile.Image.Name; s.entry.From != "" {
			began = "started from snapshot " + s.entry.From
		}
		recorder, err = evidence.Host().Create(header, s.secretValues)
	}
	if err != nil {
		return err
	}
	s.recorder.Store(recorder)
	s.note(began)
	go func() {
		for sleep(s.life, flushInterval) {
			s.flushEvidence(s.life)
		}
	}()
	return nil
}

func (s *supervisor) record(event machine.Event) {
	if recorder := s.recorder.Load(); recorder != nil {
		recorder.Record(event)
	}
}

func (s *supervisor) note(detail string) {
	s.record(machine.Event{Kind: machine.EventLifecycle, Detail: detail})
}

func (s *supervisor) flushEvidence(ctx context.Context) {
	recorder := s.recorder.Load()
	if recorder == nil {
		return
	}
	if s.entry.Recipe.Profile.Policy != nil {
		if err := s.verdicts.copy(ctx, recorder); err != nil {
			s.note("egress verdicts may be missing: " + err.Error())
		}
	}
	recorder.Flush()
}

func (s *supervisor) closeEvidence(ctx context.Context, result *control.Result) error {
	s.flushEvidence(ctx)
	if recorder := s.recorder.Swap(nil); recorder != nil {
		if snapshot.Paused.Has(string(s.entry.ID)) {
			return recorder.Pause()
		}
		return recorder.Close(describe(result))
	}
	return nil
}

func describe(result *control.Result) string {
	if len(result.LimitsHit) == 0 {
		return result.Error()
	}
	return fmt.Sprintf("%s (limits hit: %s)", result, strings.Join(result.LimitsHit, ", "))
}

// verdicts copies the sandbox's events from the gateway. Detach ends the feed.
type verdicts struct {
	mu   sync.Mutex
	feed *egress.Feed
	// err says why there is no feed.
	err error
}

// open comes before the boot, because a service or a restored workload uses the
// network before its evidence starts.
func (v *verdicts) open(entry ledger.Entry) {
	if profile := entry.Recipe.Profile; profile.Evidence && profile.Policy != nil && !entry.Proof {
		v.feed, v.err = egress.OpenFeed(string(entry.ID))
	}
}

func (v *verdicts) copy(ctx context.Context, recorder *evidence.Recorder) error {
	v.mu.Lock()
	defer v.mu.Unlock()
	if v.err != nil {
		return v.err
	}
	return v.feed.Read(ctx, func(e eventlog.Event) { recorder.Record(verdictEvent(e)) })
}

func verdictEvent(e eventlog.Event) machine.Event {
	if e.Kind == eventlog.Dropped {
		return machine.Event{Time: e.Time, Kind: machine.EventDropped, Count: e.Count, Detail: cmp.Or(e.Reason, "over the egress log's rate")}
	}
	event := machine.Event{Time: e.Time, Kind: machine.EventEgress, Verdict: string(e.Verdict), Address: e.Name}
	event.Detail = fmt.Sprintf("%s %s", e.Protocol, e.Kind)
	if e.Kind == eventlog.Request {
		event.Address = e.Destination().String()
	}
	if e.Kind == eventlog.Connection {
		event.Address = net.JoinHostPort(cmp.Or(e.Name, e.Address.String()), strconv.Itoa(int(e.Port)))
		if e.Name != "" {
			event.Detail += " to " + e.Address.String()
		}
	}
	if why := cmp.Or(e.Reason, e.Rule); why != "" {
		event.Detail += ": " + why
	}
	return event
}
