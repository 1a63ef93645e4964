//go:build linux

package sandbox

import (
	"context"
	"errors"
	"net"
	"os"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/sandbox/control"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/sandbox/ledger"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/spec"
)

func use(target string) control.Request { return control.Request{Op: control.OpUse, Target: target} }

func TestRestartKeepsSandboxes(t *testing.T) {
	r := newRig(t)
	r.profile("p", func(p *spec.Profile) { p.Warm = 1 })
	kept, crashed, ended := r.create(root, start("p")), r.create(root, start("p")), r.create(root, start("p"))
	spare := r.await(1, warm)[0]
	r.stop()
	r.supervisor(crashed).crash()
	r.supervisor(ended).end(control.Done())
	r.eventually("the supervisor exits", func() bool { return r.supervisor(ended) == nil })
	r.startDaemon()

	r.ask(root, use(kept))
	r.denied(root, use(crashed), control.ReasonEnded, "supervisor died")
	r.eventually("the remains go", func() bool { return !ledger.ID(crashed).Exists() })
	equal(r, "the warm sandbox", r.await(1, warm)[0], spare)
	r.eventually("the missed end is recorded", func() bool {
		return strings.Contains(r.lines(root, control.Request{Op: control.OpEvents, Target: ended}), "while the agent was not running")
	})
	equal(r, "ends of the one that runs", strings.Count(r.lines(root, control.Request{Op: control.OpEvents, Target: kept}), `"end"`), 0)
}

// The entry is as the first release wrote it.
func (r *rig) released(id, claim string) {
	recipe, err := readRecipe("p", rights{member: true})
	r.must(err)
	entry := ledger.Entry{ID: ledger.ID(id)}
	socket, err := entry.Create()
	r.must(err)
	defer socket.Close()
	r.must(os.WriteFile(strings.TrimSuffix(entry.ID.Socket(), "socket")+"entry.json", []byte(`{"format":1,"id":"`+id+`","created":"2026-12-01T10:00:00Z",
		"recipe":{"name":"p","profile":{"limits":{"millicpus":100,"memory_mib":100,"disk_mib":100,"pids":100,"max_lifetime_ns":3600000000000}},
		"proved":"`+recipe.Proved.Format(time.RFC3339Nano)+`"},"warm":true`+claim+`}`), 0o600))
	r.must(r.start(r.ctx, entry, socket))
}

func TestReleasedSupervisorsGetNothingThatTheyWouldIgnore(t *testing.T) {
	const claimed, spare = "aaaaaaaaaaaa", "bbbbbbbbbbbb"
	r := newRig(t)
	r.stop()
	r.profile("p", func(p *spec.Profile) { p.Warm = 1 })
	now := time.Now()
	r.released(claimed, `,"claim":{"name":"old","owner_uid":1,"started":"`+now.Format(time.RFC3339)+`","deadline":"`+now.Add(time.Hour).Format(time.RFC3339)+`"}`)
	r.released(spare, "")
	r.startDaemon()

	if id := r.create(root, start("p")); id == spare {
		t.Error("a caller got a warm sandbox of the released agent")
	}
	r.ask(member, use("old"))
	r.denied(member, control.Request{Op: control.OpUse, Target: "old", Protocol: control.Protocol}, control.ReasonTooOld, "before the agent's upgrade")
	r.denied(member, control.Request{Op: control.OpExtend, Target: "old", Lifetime: time.Minute}, control.ReasonTooOld, "before the agent's upgrade")
	equal(r, "deadline orders", len(r.supervisor(claimed).received(control.OrderDeadline)), 0)
	r.ask(member, control.Request{Op: control.OpKill, Target: "old"})
}

func TestBusySupervisorIsNotDead(t *testing.T) {
	r := newRig(t)
	r.profile("p", nil)
	r.stop()
	entry := ledger.NewEntry(ledger.Recipe{Name: "p", Profile: smallProfile()})
	entry.Claim = &control.Claim{}
	socket, err := entry.Create()
	r.must(err)
	defer socket.Close()
	// With its queue full, the socket fails a dial without refusing it.
	r.must(syscall.Listen(int(socket.Fd()), 0))
	filler, err := net.Dial("unix", entry.ID.Socket())
	r.must(err)
	r.startDaemon()

	r.denied(root, use(string(entry.ID)), control.ReasonBusy, "too busy")
	filler.Close()
	r.must(r.start(r.ctx, entry, socket))
	r.await(1, running)
}

func TestDeadlines(t *testing.T) {
	r := newRig(t)
	r.profile("p", nil)
	request := start("p")
	request.Lifetime = 10 * time.Minute
	id := r.create(root, request)
	started := r.info(id).Started
	extend := func(q control.Request) time.Duration {
		q.Op, q.Target = control.OpExtend, id
		deadline := r.ask(root, q).Sandboxes[0].Deadline
		orders := r.supervisor(id).received(control.OrderDeadline)
		if entry, err := ledger.Read(ledger.ID(id)); err != nil || !entry.Claim.Deadline.Equal(deadline) || !orders[len(orders)-1].Deadline.Equal(deadline) {
			t.Errorf("the answer has %s, the ledger %+v (%v), and the supervisor %+v", deadline, entry.Claim, err, orders)
		}
		return deadline.Sub(started).Truncate(5 * time.Minute)
	}
	equal(r, "added", extend(control.Request{Lifetime: 20 * time.Minute, Add: true}), 30*time.Minute)
	equal(r, "kept longer", extend(control.Request{Lifetime: time.Minute, KeepLonger: true}), 30*time.Minute)
	equal(r, "shortened", extend(control.Request{Lifetime: 15 * time.Minute}), 15*time.Minute)
	equal(r, "clamped", extend(control.Request{Lifetime: 9 * time.Hour, Clamp: true}), time.Hour)
	r.denied(root, control.Request{Op: control.OpExtend, Target: id, Lifetime: time.Minute, Add: true}, control.ReasonInvalid, "1m0s beyond the profile's max_lifetime")

	// The fake supervisor keeps no deadline, so this is the daemon's backstop.
	r.send(root, control.Request{Op: control.OpExtend, Target: id, Lifetime: time.Millisecond})
	r.await(0, running)
	equal(r, "outcome", r.denied(root, use(id), control.ReasonEnded, "the end of its lifetime").Outcome, control.Expired)
}

func TestHostThatCannotStartSaysSoAndRecovers(t *testing.T) {
	const cause = "the memory controller is not mounted"
	r := newRig(t)
	r.profile("p", nil)
	recipe, err := readRecipe("p", rights{member: true})
	r.must(err)
	checkBroken := func() {
		t.Helper()
		equal(r, "exit code", r.denied(root, start("p"), control.ReasonUnhealthy, cause).ExitCode, control.ExitRefused)
		load := r.load()
		equal(r, "the host's fault", load.Capacity.Fault, cause)
		equal(r, "room", load.Profiles["p"].Fits+load.Capacity.Fits(smallProfile().Limits.Shape), 0)
		equal(r, "what a plan reads", Fault(context.Background(), recipe), cause)
	}
	mend := func() {
		r.set(func() { r.broken = nil })
		r.eventually("it recovers", func() bool { return Fault(context.Background(), recipe) == "" })
		r.create(root, start("p"))
	}

	r.set(func() { r.broken = errors.New(cause) })
	r.send(root, start("p"))
	r.await(0, starting)
	r.await(0, ending)
	checkBroken()
	r.restart()
	checkBroken()
	mend()

	trials := read(r.fakeHost, &r.trials)
	r.restart()
	r.create(root, start("p"))
	equal(r, "trials after a restart of the daemon alone", read(r.fakeHost, &r.trials), trials)

	// A reboot empties /run.
	r.stop()
	r.must(os.Remove(verdictsFile()))
	r.set(func() { r.broken = errors.New(cause) })
	r.startDaemon()
	checkBroken()
	mend()
}

func TestDrain(t *testing.T) {
	r := newRig(t)
	r.profile("p", func(p *spec.Profile) { p.Warm = 1 })
	id := r.create(member, start("p"))
	r.await(1, warm)
	r.denied(member, control.Request{Op: control.OpDrain}, "", "needs root")
	r.ask(root, control.Request{Op: control.OpDrain})
	r.await(0, warm)
	r.restart()
	r.denied(root, start("p"), control.ReasonDraining, "draining")
	equal(r, "drained", r.load().Capacity.Drained, true)
	r.ask(member, use(id))
	r.ask(root, control.Request{Op: control.OpUndrain})
	r.await(1, warm)

	r.save(spec.KindPool, "pool", spec.Pool{Drain: true}, spec.Result{})
	r.denied(root, control.Request{Op: control.OpUndrain}, "", "its pool says so")
}

func TestNamesArePerOwner(t *testing.T) {
	sandbox := func(id ledger.ID, name string, owner uint32, s state) *tracked {
		return &tracked{Entry: ledger.Entry{ID: id, Claim: &control.Claim{Name: name, Owner: control.Owner{UID: owner}}}, state: s}
	}
	r := roster{
		sandbox("older", "done", 1, gone), sandbox("newer", "done", 1, gone),
		sandbox("ann", "task", 1, running), sandbox("ended", "task", 1, ending), sandbox("bob", "task", 2, running),
		sandbox("other", "mine", 1, running), sandbox("root", "mine", 0, running),
		sandbox("expired", "job", 0, gone), sandbox("member", "job", 1, running),
		sandbox("unnamed", "", 1, running), {Entry: ledger.Entry{ID: "warm"}, state: warm},
	}
	for _, c := range []struct {
		target string
		uid    uint32
		want   string
	}{
		{"task", 1, "ann"},
		{"task", 2, "bob"},
		{"done", 1, "newer"},
		{"mine", 0, "root"},
		{"job", 0, "expired"},
		{"bob", 0, "bob"},
		{"task", 0, "several users"},
		{"bob", 1, "you have no sandbox"},
		{"", 1, "you have no sandbox"},
		{"warm", 0, "you have no sandbox"},
	} {
		caller := rights{who: control.Caller{UID: c.uid}, member: true, root: c.uid == 0}
		found, err := r.named(c.target, caller).choose(c.target, caller)
		if err != nil && !strings.HasPrefix(err.Error(), c.want) || err == nil && string(found.ID) != c.want {
			t.Errorf("%q for user %d is %+v, %v; want %s", c.target, c.uid, found, err, c.want)
		}
	}
}
