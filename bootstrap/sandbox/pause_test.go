//go:build linux

package sandbox

import (
	"cmp"
	"os"
	"path/filepath"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/host/layout"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/host/store"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/sandbox/control"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/sandbox/ledger"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/sandbox/snapshot"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/spec"
)

// save writes a real snapshot of one MiB, as a supervisor would.
func (s *fakeSupervisor) save(conn control.Conn, request control.Save) {
	pass(&s.host.saves)
	record, kind := snapshot.Record{Snapshot: request.Snapshot, ForFork: request.ForFork}, snapshot.Saved
	dir, err := snapshot.Stage(s.entry.ID)
	s.host.set(func() { err, s.host.refusal = cmp.Or(s.host.refusal, err), nil })
	if err == nil {
		err = os.WriteFile(filepath.Join(dir, "memory"), []byte("saved"), 0o600)
	}
	if err == nil {
		record.Entry, err = ledger.Read(s.entry.ID)
	}
	if err == nil {
		record.Owner, record.Profile, record.Created, record.Entry.From = record.Entry.Claim.Owner, s.entry.Recipe.Name, time.Now(), ""
		err = record.Seal()
	}
	if request.Cause != "" {
		kind = snapshot.Paused
	}
	if err == nil && request.TooLarge != nil && record.SizeMiB > request.MaxMiB {
		err = request.TooLarge
	}
	if err == nil {
		err = kind.Commit(record)
	}
	if err != nil {
		conn.Answer(control.Reply{Result: control.ResultOf(err)})
		return
	}
	conn.Answer(control.Reply{Result: control.Done(), Snapshots: []control.Snapshot{record.Snapshot}})
	if kind == snapshot.Paused {
		s.end(control.Endf(control.Interrupted, "paused").Because(control.ReasonPaused))
	}
}

func on(op control.Op, target string) control.Request { return control.Request{Op: op, Target: target} }

func TestAPausedSandboxHoldsNoRoomAndWakesThroughAdmission(t *testing.T) {
	r := newRig(t)
	r.profile("small", nil)
	id := r.create(member, start("small"))
	before := r.info(id)
	r.ask(member, on(control.OpPause, id))
	equal(r, "a second pause", r.ask(member, on(control.OpPause, id)).Result.Reason, control.ReasonPaused)
	_, others := r.rush(10, member, func(int) control.Request { return start("small") })
	equal(r, "sandboxes admitted beside it", len(others), 10)
	r.denied(member, on(control.OpUse, id), control.ReasonFull, "stays paused")

	r.restart()
	equal(r, "its state after a restart", r.info(id).State, control.Paused)
	for other := range others {
		r.ask(member, on(control.OpKill, other))
	}
	r.set(func() { r.broken = os.ErrInvalid })
	r.denied(member, on(control.OpResume, id), "", "stays paused")
	r.set(func() { r.broken = nil })
	r.eventually("the profile is healthy", func() bool { return r.load().Profiles["small"].Fault == "" })

	reasons, _ := r.rush(20, member, func(int) control.Request { return on(control.OpUse, id) })
	equal(r, "callers served by one wake", reasons[""], 20)
	after := r.info(id)
	equal(r, "its state", after.State, control.Running)
	if moved := after.Deadline.Sub(before.Deadline); moved <= 0 || (moved-after.TimePaused).Abs() > time.Millisecond {
		t.Errorf("the deadline moved by %s for a pause of %s", moved, after.TimePaused)
	}
}

func TestAKillDuringAPauseLeavesNothing(t *testing.T) {
	r := newRig(t)
	r.profile("small", nil)
	id := r.create(member, start("small"))
	r.exits.Lock()
	go r.send(member, on(control.OpPause, id))
	r.eventually("the snapshot is written", func() bool { return snapshot.Paused.Has(id) })
	killed := make(chan control.Reply)
	go func() {
		reply, _ := r.send(member, on(control.OpKill, id))
		killed <- reply
	}()
	r.await(1, ending)
	r.exits.Unlock()
	r.must((<-killed).Result.Err())
	equal(r, "its snapshot is there", snapshot.Paused.Has(id), false)
	r.denied(member, on(control.OpResume, id), control.ReasonEnded, "killed")
}

func TestAKillThatLeavesFilesFails(t *testing.T) {
	r := newRig(t)
	r.profile("small", nil)
	id := r.create(member, start("small"))
	r.ask(member, on(control.OpPause, id))
	// A link to itself cannot be opened, and so cannot be locked for its removal.
	dir := filepath.Join(layout.Snapshots, string(snapshot.Paused), id)
	r.must(os.Symlink(id, dir+".loop"))
	r.must(unix.Renameat2(unix.AT_FDCWD, dir+".loop", unix.AT_FDCWD, dir, unix.RENAME_EXCHANGE))
	r.denied(member, on(control.OpKill, id), "", "still on this host's disk")
}

func TestAPauseOutlastsTheDaemon(t *testing.T) {
	r := newRig(t)
	r.profile("small", nil)
	id := r.create(member, start("small"))
	r.saves.Lock()
	go r.send(member, on(control.OpPause, id))
	r.eventually("the order arrives", func() bool { return len(r.supervisor(id).received(control.OrderSave)) == 1 })
	r.restart()
	r.await(1, running)
	r.saves.Unlock()
	r.await(1, paused)
	r.ask(member, on(control.OpUse, id))
}

func TestADeadlineMayPause(t *testing.T) {
	r := newRig(t)
	r.profileWith("small", smallProfile(), ledger.Parts{Runtime: spec.Record{Ref: spec.Ref{Kind: spec.KindGVisor}}})
	request := start("small")
	request.Lifetime, request.PauseAtDeadline = time.Millisecond, true
	id := r.create(member, request)
	r.await(1, paused)
	use := on(control.OpUse, id)
	use.StayPaused = true
	r.denied(member, use, control.ReasonPaused, "is paused")
	resume := on(control.OpResume, id)
	resume.Lifetime = 2 * time.Hour
	woken := r.ask(member, resume).Sandboxes[0]
	equal(r, "its whole lifetime", woken.Deadline.Sub(woken.Started.Add(woken.TimePaused)).Round(time.Second), time.Hour)
}

func TestARuntimeWithoutMemorySnapshotsPausesOnlyFilesAtTheDeadline(t *testing.T) {
	r := newRig(t)
	r.profileWith("small", smallProfile(), ledger.Parts{Runtime: spec.Record{Ref: spec.Ref{Kind: spec.KindBubblewrap}}})
	request := start("small")
	request.Lifetime, request.PauseAtDeadline = time.Millisecond, true
	r.denied(member, request, control.ReasonInvalid, "only without its memory")
	request.FilesOnly = true
	id := r.create(member, request)
	r.await(1, paused)
	equal(r, "files only", snapshot.Paused.Read(id).FilesOnly, true)
}

func TestADeadlineThatMeetsARefusedIdlePauseStillPauses(t *testing.T) {
	r := newRig(t)
	r.profileWith("small", smallProfile(), ledger.Parts{Runtime: spec.Record{Ref: spec.Ref{Kind: spec.KindGVisor}}})
	request := start("small")
	request.Lifetime, request.PauseAtDeadline = time.Second, true
	r.saves.Lock()
	id := r.create(member, request)
	deadline := r.info(id).Deadline
	r.supervisor(id).publish(control.Status{Idle: true})
	r.eventually("a pause is ordered", func() bool { return len(r.supervisor(id).received(control.OrderSave)) > 0 })
	// On a slow machine the deadline comes first, and its pause must not be refused.
	if r.supervisor(id).received(control.OrderSave)[0].Save.Cause == control.PausedWhenIdle {
		r.set(func() { r.refusal = control.Endf(control.Failed, "in use again").Because(control.ReasonConflict) })
	}
	time.Sleep(time.Until(deadline) + 100*time.Millisecond)
	r.saves.Unlock()
	r.await(1, paused)
	equal(r, "the cause", snapshot.Paused.Read(id).Cause, control.PausedAtDeadline)
}

func TestASandboxWakesAfterItsCleanUpFailed(t *testing.T) {
	r := newRig(t)
	r.profile("small", nil)
	id := r.create(member, start("small"))
	r.exits.Lock()
	go r.send(member, on(control.OpPause, id))
	r.eventually("the sandbox is ending", ledger.ID(id).Ending)
	r.set(func() { r.stuck = os.ErrPermission })
	r.supervisor(id).crash()
	r.exits.Unlock()
	r.await(1, paused)
	r.denied(member, on(control.OpResume, id), "", "stays paused")
	r.set(func() { r.stuck = nil })
	equal(r, "its state", r.ask(member, on(control.OpResume, id)).Sandboxes[0].State, control.Running)
}

func TestSnapshotsAreTheirTenantsAndWithinItsQuota(t *testing.T) {
	r := newRig(t)
	r.profile("small", nil)
	r.tenant("a", spec.Tenant{Profiles: []string{"small"}, Quota: spec.Quota{SnapshotMiB: new(int64(3))}})
	r.tenant("b", spec.Tenant{Profiles: []string{"small"}})
	id, sleeper := r.create(ann, start("small")), r.create(ann, start("small"))
	r.ask(amy, on(control.OpPause, sleeper))
	reasons, _ := r.rush(10, ann, func(int) control.Request { return on(control.OpSnapshot, id) })
	equal(r, "snapshots made", reasons[""], 2)
	equal(r, "snapshots refused", reasons[control.ReasonQuota], 8)
	r.denied(ann, on(control.OpPause, id), control.ReasonQuota, "snapshot_mib")
	equal(r, "its state", r.info(id).State, control.Running)
	equal(r, "on disk", r.load().Tenants["a"].OnDisk, spec.OnDisk{Paused: 1, Snapshots: 2})

	saved := r.ask(amy, on(control.OpSnapshots, "")).Snapshots[0].ID
	from := start("small")
	from.From = saved
	r.create(amy, from)
	equal(r, "snapshots that another sees", len(r.ask(bob, on(control.OpSnapshots, "")).Snapshots), 0)
	for _, request := range []control.Request{
		from, on(control.OpRemoveSnapshot, saved), on(control.OpSnapshot, id), on(control.OpPause, id), on(control.OpResume, sleeper),
	} {
		r.denied(bob, request, control.ReasonNotFound, "you have no")
	}
}

func TestAnOwnersPauseOutranksTheHosts(t *testing.T) {
	r := newRig(t)
	r.profile("small", nil)
	id := r.create(member, start("small"))
	drain := on(control.OpDrain, "")
	drain.PauseAll = true
	r.ask(root, drain)
	r.ask(member, on(control.OpPause, id))
	r.restart()
	r.ask(root, on(control.OpUndrain, ""))
	use := on(control.OpUse, id)
	use.StayPaused = true
	r.denied(member, use, control.ReasonPaused, "is paused")
}

func TestAForkCannotTakeAnotherProfile(t *testing.T) {
	r := newRig(t)
	r.profile("small", nil)
	r.profile("open", nil)
	save := on(control.OpSnapshot, r.create(member, start("small")))
	save.ForFork = true
	clone := start("open")
	clone.From = r.ask(member, save).Snapshots[0].ID
	equal(r, "the clone's profile", r.info(r.create(member, clone)).Profile, "small")
}

func TestAForkKeepsNoRightThatItsProfileHasLost(t *testing.T) {
	r := newRig(t)
	r.profile("small", func(p *spec.Profile) { p.AllowRoot = true })
	source := r.create(member, start("small"))
	r.profile("small", nil)
	fork := func(filesOnly bool) control.Request {
		save, clone := on(control.OpSnapshot, source), start("")
		save.ForFork, save.FilesOnly = true, filesOnly
		clone.From = r.ask(member, save).Snapshots[0].ID
		return clone
	}
	r.denied(member, fork(false), control.ReasonInvalid, "allow_root")
	equal(r, "the clone allows root", r.supervisor(r.create(member, fork(true))).entry.Recipe.Profile.AllowRoot, false)
}

func TestExtendAddsItsTimeToAPausedSandboxOnce(t *testing.T) {
	r := newRig(t)
	r.profile("small", nil)
	request := start("small")
	request.Lifetime = 10 * time.Minute
	id := r.create(member, request)
	before := r.info(id).Deadline
	r.ask(member, on(control.OpPause, id))
	extend := on(control.OpExtend, id)
	extend.Lifetime, extend.Add = 20*time.Minute, true
	r.ask(member, extend)
	after := r.info(id)
	equal(r, "the time added", (after.Deadline.Sub(before) - after.TimePaused).Round(time.Second), extend.Lifetime)
}

func TestASandboxWithoutItsProfileIsNotPausedWhenIdle(t *testing.T) {
	r := newRig(t)
	r.profile("small", nil)
	id := r.create(member, start("small"))
	r.await(1, running)
	r.must(store.Forget(spec.Record{Ref: spec.Ref{Kind: spec.KindProfile, Name: "small"}}))
	r.d.mu.Lock()
	idle := r.d.roster[0]
	r.d.mu.Unlock()
	r.d.pauseUnasked(t.Context(), idle, control.PausedWhenIdle)
	equal(r, "its state", r.info(id).State, control.Running)
}

func TestTheSweepPassesOverASnapshotInUse(t *testing.T) {
	r := newRig(t)
	r.profile("small", nil)
	id := r.ask(member, on(control.OpSnapshot, r.create(member, start("small")))).Snapshots[0].ID
	record, _, release, err := snapshot.Saved.Open(id)
	r.must(err)
	record.Expires = time.Now()
	r.must(snapshot.Saved.Rewrite(record))
	r.must(sweepSnapshots())
	equal(r, "it is there while in use", snapshot.Saved.Has(id), true)
	release()
	r.must(sweepSnapshots())
	equal(r, "it is there afterwards", snapshot.Saved.Has(id), false)
}

func TestAPausedSandboxComesBackWithItsRecord(t *testing.T) {
	r := newRig(t)
	r.profile("small", nil)
	id := r.create(member, start("small"))
	r.ask(member, on(control.OpPause, id))
	record := filepath.Join(layout.Snapshots, string(snapshot.Paused), id, "snapshot.json")
	r.must(os.Rename(record, record+".backup"))
	r.restart()
	r.denied(root, on(control.OpResume, id), control.ReasonDamaged, "restore its files")
	r.must(os.Rename(record+".backup", record))
	r.d.nudge()
	r.eventually("its owner can resume it", func() bool {
		reply, _ := r.send(member, on(control.OpResume, id))
		return reply.Result.Err() == nil
	})
}
