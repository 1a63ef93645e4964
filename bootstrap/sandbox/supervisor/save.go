//go:build linux

package supervisor

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"syscall"
	"time"

	sd "github.com/coreos/go-systemd/v22/daemon"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/guest/wire"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/runtimes/machine"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/sandbox/control"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/sandbox/ledger"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/sandbox/snapshot"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/spec"
)

const (
	// saveTimeout is below the daemon's, which then always hears the outcome.
	saveTimeout = 10 * time.Minute
	// forkLifetime bounds the snapshot of a fork whose caller died.
	forkLifetime = time.Hour
)

var errPaused = control.Endf(control.Interrupted, "the sandbox is paused").Because(control.ReasonPaused)

// answerSave carries out an OrderSave. The supervisor does not exit before it has answered.
func (s *supervisor) answerSave(conn control.Conn, request control.Save) {
	s.saving.Lock()
	defer s.saving.Unlock()
	saved, err := s.save(request)
	reply := control.Reply{Result: control.ResultOf(err)}
	if err == nil {
		reply.Snapshots = []control.Snapshot{saved}
	}
	conn.Answer(reply)
}

// stopForHost ends the sandbox because its unit is being stopped, as at a
// shutdown. One whose profile has idle is paused instead.
func (s *supervisor) stopForHost() {
	// One that is waking gives up its old snapshot once it has booted.
	if s.entry.Recipe.Profile.Idle != nil && (isClosed(s.kept) || s.entry.Wakes() && isClosed(s.booted)) {
		_, _ = sd.SdNotify(false, fmt.Sprint("EXTEND_TIMEOUT_USEC=", saveTimeout.Microseconds())) // without it, a small sandbox still makes it
		s.saving.Lock()
		defer s.saving.Unlock()
		request := control.Save{Snapshot: control.Snapshot{ID: string(s.entry.ID), Name: s.claim.Load().Name, Cause: control.PausedByShutdown}}
		if _, err := s.save(request); err != nil && s.life.Err() == nil {
			slog.Error("could not pause the sandbox", "sandbox", s.entry.ID, "error", err)
		}
	}
	s.end(control.Endf(control.Killed, "the host stopped the sandbox"))
}

// save makes a snapshot. After a pause the sandbox ends; after anything else,
// errors included, it runs on.
func (s *supervisor) save(request control.Save) (control.Snapshot, error) {
	ctx, cancel := context.WithTimeout(s.life, saveTimeout)
	defer cancel()
	content := machine.Memory
	if request.FilesOnly {
		content = machine.Files
	}
	if err := s.maySave(ctx, request, content); err != nil {
		return request.Snapshot, err
	}
	if content == machine.Memory || request.Cause != "" {
		interrupt, reopen := s.gate.close()
		defer reopen()
		if request.Cause == control.PausedWhenIdle && !s.activity.stillIdle() {
			return request.Snapshot, control.Endf(control.Failed, "the sandbox is in use again").Because(control.ReasonConflict)
		}
		interrupt(control.Endf(control.Interrupted, "a pause or a snapshot of the sandbox cut this short: only detached commands last through one"))
	}
	// Saving is a fixed amount of our own work, like a boot.
	_ = s.guest.enclosure.LimitCPU(max(s.guest.limits.CPUs(), bootCPUs))
	saved, err := s.write(ctx, request, content)
	switch {
	case errors.Is(err, syscall.ENOSPC) || errors.Is(err, syscall.EDQUOT):
		return saved, control.Endf(control.Refused, "this host's disk is too full for the snapshot: %v", err).Because(control.ReasonFull)
	case err == nil && request.Cause == "":
		s.note("saved as snapshot " + saved.ID)
	}
	return saved, err
}

func (s *supervisor) maySave(ctx context.Context, request control.Save, content machine.Content) error {
	if err := await(ctx, s.prepared); err != nil {
		return err
	}
	if s.toBeKept { // its create or its resume may not have finished
		if err := await(ctx, s.kept); err != nil {
			return err
		}
	}
	runtime := s.entry.Recipe.Runtime
	driver, saves := s.drivers[runtime.Kind].(machine.Snapshotter)
	switch {
	case !s.toBeKept:
		return control.Endf(control.Failed, "the sandbox ends with its command: use `sandfleet create` for one to pause or save").Because(control.ReasonInvalid)
	case !saves || content == machine.Memory && !runtime.Kind.Runtime().MemorySnapshots:
		return control.Endf(control.Failed, "%s cannot save a sandbox's %s: use --files-only, or a profile with another runtime",
			runtime.Kind.Runtime().Title, content).Because(control.ReasonUnsupported)
	case s.guest.client.Version() < 2:
		return wire.ErrOldInit
	case content == machine.Memory && len(s.secretValues) > 0 && !request.SecretsOnDisk && !s.claim.Load().SecretsOnDisk:
		return control.Endf(control.Failed, "the sandbox has --secret files, which saving its memory would write to the host's disk: "+
			"allow that with --secrets-on-disk, or take a snapshot with --files-only").Because(control.ReasonSecrets)
	case content == machine.Files && request.Cause != "" && len(s.secretValues) > 0:
		return control.Endf(control.Failed, "the sandbox has --secret files, which it would wake without: "+
			"pause it with its memory and --secrets-on-disk, or take a snapshot with --files-only").Because(control.ReasonSecrets)
	}
	return driver.CanSave(ctx, runtime, content)
}

// write has the machine saved, and commits that.
func (s *supervisor) write(ctx context.Context, request control.Save, content machine.Content) (_ control.Snapshot, err error) {
	record, dir := snapshot.Record{Snapshot: request.Snapshot, ForFork: request.ForFork}, request.Dir
	if dir == "" {
		defer snapshot.Discard(s.entry.ID) //nolint:errcheck // the daemon's sweep tries again
		if dir, err = snapshot.Stage(s.entry.ID); err != nil {
			return record.Snapshot, err
		}
	}
	runOn, err := s.freezeInto(ctx, dir, content)
	// A pause keeps the machine frozen until its snapshot is safe. Room is made
	// first for one that must run on, since the disk may be what failed.
	defer func() {
		if err != nil {
			_ = snapshot.Discard(s.entry.ID)
		}
		runOn()
	}()
	if err != nil || request.Dir != "" {
		return record.Snapshot, err
	}
	if request.Cause == "" {
		runOn()
	}
	if err := errors.Join(s.describeIn(&record, content), record.Seal()); err != nil {
		return record.Snapshot, err
	}
	if request.TooLarge != nil && record.SizeMiB > request.MaxMiB {
		return record.Snapshot, request.TooLarge
	}
	if request.Cause == "" {
		return record.Snapshot, snapshot.Saved.Commit(record)
	}
	if err := snapshot.Paused.Commit(record); err != nil {
		return record.Snapshot, err
	}
	s.end(errPaused)
	return record.Snapshot, nil
}

// freezeInto saves the machine. Even with an error it returns the function that
// lets the machine run on, which acts once, and not on a sandbox that has ended.
func (s *supervisor) freezeInto(ctx context.Context, dir string, content machine.Content) (runOn func(), err error) {
	g := &s.guest
	saver, _ := g.machine.(machine.Saver) // a Snapshotter's machines are
	if content == machine.Memory {
		err = g.client.Suspend(ctx)
	} else {
		err = g.client.Sync(ctx)
	}
	frozen := err == nil
	if frozen {
		err = saver.Save(ctx, dir, content)
	}
	return sync.OnceFunc(func() {
		if s.life.Err() != nil {
			return
		}
		ctx, cancel := context.WithTimeout(s.life, saveTimeout)
		defer cancel()
		err := g.limitCPU(g.limits.CPUs())
		if err == nil && frozen {
			if err = saver.Thaw(ctx); err == nil && content == machine.Memory {
				err = g.client.Reconnect(g.machine.Stream())
			}
		}
		if err == nil && content == machine.Memory {
			err = g.client.Resume(ctx, g.resumeFor(s.entry))
		}
		if err != nil {
			s.end(control.ResultOf(g.blameMemory(spec.Fail("continue the sandbox after a snapshot", err, ""))))
		}
	}), err
}

// describeIn reads the entry anew, since the daemon keeps the claim in it current.
func (s *supervisor) describeIn(r *snapshot.Record, content machine.Content) error {
	now, err := ledger.Read(s.entry.ID)
	if r.Entry = s.entry; err != nil {
		return err
	}
	r.Entry.Claim, r.Entry.From, r.Entry.DeadEnd, r.Entry.Tokens = now.Claim, "", false, control.Tokens{}
	r.Entry.Recipe.SetupDir, r.Entry.Recipe.ServiceDir = "", ""
	r.Owner, r.Sandbox, r.Profile, r.Network = now.Claim.Owner, string(now.ID), now.Recipe.Name, s.guest.config.Link != nil
	if public := now.Claim.Public; public != nil {
		r.PublicID = public.ID
	}
	if r.Cause != "" {
		r.Entry.Tokens = now.Tokens
	}
	if content == machine.Memory {
		r.Secrets = s.secretValues
	}
	if content == machine.Memory || r.Cause != "" {
		r.Env = s.trust.callerEnv()
	}
	r.Created, r.Credentials = time.Now(), s.trust.lease.Names()
	if r.Expires = now.Recipe.Profile.Expiry(r.Created); r.ForFork {
		r.Expires = r.Created.Add(forkLifetime)
	}
	return nil
}
