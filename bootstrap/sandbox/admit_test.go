//go:build linux

package sandbox

import (
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/host/layout"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/host/store"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/sandbox/control"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/sandbox/ledger"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/spec"
	_ "github.com/sandfleet/terraform-provider-sandfleet/test/seeded"
)

// Each resource lasts for three sandboxes, which warm ones hold at first.
func TestEachResourceRunsOut(t *testing.T) {
	for message, limit := range map[string]func(*measures){
		"needs 0.1 CPUs":          func(m *measures) { m.shape.MilliCPUs = 350 },
		"needs 100 MiB of memory": func(m *measures) { m.shape.MemoryMiB = 350 },
		"needs 100 MiB of disk":   func(m *measures) { m.freeDiskMiB = 350 },
		"all 5 links":             func(m *measures) { m.links, m.linked = 5, []string{"container-1", "container-2"} },
	} {
		t.Run(message, func(t *testing.T) {
			r := newRig(t)
			r.set(func() { limit(&r.measures) })
			r.profile("warm", func(p *spec.Profile) { p.Policy, p.Warm = &spec.Ref{}, 5 })
			r.profile("cold", func(p *spec.Profile) { p.Policy = &spec.Ref{} })
			r.await(3, warm)
			equal(r, "room before", r.load().Profiles["cold"].Fits, 3)

			reasons, ids := r.rush(100, root, func(int) control.Request { return start("cold") })
			equal(r, "admitted", len(ids), 3)
			equal(r, "refused", reasons[control.ReasonFull], 97)
			equal(r, "most at once", read(r.fakeHost, &r.peak), 3)
			r.denied(root, start("warm"), control.ReasonFull, message)
			load := r.load()
			equal(r, "room after", load.Profiles["cold"].Fits+load.Capacity.Fits(smallProfile().Limits.Shape), 0)
			equal(r, "refusals", load.Profiles["cold"].Refusals["full"], 97)
		})
	}
}

func TestWarmSandboxesGiveWayWhenRunIsFull(t *testing.T) {
	r := newRig(t)
	r.profile("warm", func(p *spec.Profile) { p.Warm = 1 })
	r.profile("cold", nil)
	r.await(1, warm)
	// The measure is of what is left, so it does not count the warm sandbox.
	r.set(func() { r.measures.scarce.Sandboxes = 0 })
	for range 2 { // the second is taken only after a refill with the earlier measure has ended
		r.d.wake <- struct{}{}
	}
	r.create(root, start("cold"))
	equal(r, "most at once", read(r.fakeHost, &r.peak), 1)
	r.await(1, running)
	r.denied(root, start("cold"), control.ReasonFull, "short of space in /run")
	equal(r, "scarce", *r.load().Capacity.Scarce, spec.Scarcity{What: "space in /run"})
}

func TestSandboxWithNoNetworkNeedsNoLink(t *testing.T) {
	r := newRig(t)
	r.set(func() { r.measures.links = 0 })
	r.profile("offline", nil)
	r.create(root, start("offline"))
}

func TestLimitsThatNeverFit(t *testing.T) {
	r := newRig(t)
	r.profile("huge", func(p *spec.Profile) { p.Limits.MilliCPUs = 64_000 })
	refused := r.denied(root, start("huge"), control.ReasonNever, "never fit on this host: one sandbox needs 64 CPUs, and the host has 4 CPUs")
	equal(r, "exit code", refused.ExitCode, control.ExitRefused)
	smaller := start("huge")
	smaller.Limits.MilliCPUs = 1000
	r.create(root, smaller)
}

func TestReserveOvercommitsOnlyCPU(t *testing.T) {
	r := newRig(t)
	r.profile("p", func(p *spec.Profile) { p.Limits.MilliCPUs, p.ReserveMilliCPUs = 4000, 100 })
	_, ids := r.rush(20, root, func(int) control.Request { return start("p") })
	equal(r, "admitted", len(ids), 10)
	equal(r, "used", r.load().Capacity.Used, spec.Shape{MilliCPUs: 1000, MemoryMiB: 1000, DiskMiB: 1000})
}

func TestStartWaitsForTheRoomOfAnEndingSandbox(t *testing.T) {
	r := newRig(t)
	r.profile("all", func(p *spec.Profile) { p.Limits.MemoryMiB = 1000 })
	first := r.create(root, start("all"))
	r.exits.Lock()
	r.supervisor(first).end(control.Done())
	answers := make(chan *control.Result)
	startNext := func() {
		reply, _ := r.send(root, start("all"))
		answers <- reply.Result
	}

	go startNext()
	r.ask(root, control.Request{Op: control.OpKill, Target: r.await(1, queued)[0]})
	equal(r, "the start that was killed in the queue", (<-answers).Outcome, control.Killed)

	go startNext()
	r.await(1, queued)
	r.exits.Unlock()
	r.must((<-answers).Err())
	equal(r, "most at once", read(r.fakeHost, &r.peak), 1)
}

func TestStartIsWarmOnlyWithoutAWait(t *testing.T) {
	r := newRig(t)
	r.boots.Lock()
	r.profile("p", func(p *spec.Profile) { p.Warm = 1 })
	booting := r.await(1, warming)[0]
	go func() {
		r.await(1, starting)
		r.boots.Unlock()
	}()
	equal(r, "the sandbox", r.create(root, start("p")), booting)
	r.eventually("a cold start is counted", func() bool { return r.load().Profiles["p"].ColdStarts.Count == 1 })

	ready := r.await(1, warm)[0]
	smaller := start("p")
	smaller.Limits.MemoryMiB = 64
	narrowed := r.create(root, smaller)
	equal(r, "the limit of the boot", r.supervisor(narrowed).entry.Recipe.Profile.Limits.MemoryMiB, 64)
	smaller.Limits.MemoryMiB, smaller.Lifetime = 100, time.Minute
	equal(r, "the sandbox for the profile's own limits", r.create(root, smaller), ready)
	r.eventually("the starts are counted", func() bool {
		p := r.load().Profiles["p"]
		return p.ColdStarts.Count == 2 && p.WarmStarts.Count == 1
	})
}

func TestImageOutlastsAnApplyDuringTheBoot(t *testing.T) {
	r := newRig(t)
	image := filepath.Join(layout.Images, "old")
	r.must(os.MkdirAll(image, 0o700))
	r.profileWith("p", smallProfile(), ledger.Parts{ImageDir: image})
	r.boots.Lock()
	go r.send(root, start("p"))
	r.await(1, starting)
	r.profile("p", nil)
	collected := func() bool {
		r.must(store.Collect(layout.Images))
		_, err := os.Stat(image)
		return err != nil
	}
	equal(r, "collected during the boot", collected(), false)
	r.boots.Unlock()
	r.await(1, running)
	equal(r, "collected once the daemon has let go", collected(), true)
}

func TestBadStarts(t *testing.T) {
	r := newRig(t)
	r.profile("p", nil)
	for message, change := range map[string]func(*control.Request){
		"101 MiB of memory is above the profile's 100 MiB": func(q *control.Request) { q.Limits.MemoryMiB = 101 },
		"0.2 CPUs is above":           func(q *control.Request) { q.Limits.MilliCPUs = 200 },
		"101 processes is above":      func(q *control.Request) { q.Limits.PIDs = 101 },
		"at least 16 MiB of disk":     func(q *control.Request) { q.Limits.DiskMiB = -1 },
		"max_lifetime of 1h0m0s":      func(q *control.Request) { q.Lifetime = 2 * time.Hour },
		"lifetime must be above zero": func(q *control.Request) { q.Lifetime = -1 },
		"the limit is 16384":          func(q *control.Request) { q.Labels = map[string]string{"k": string(slices.Repeat([]byte("v"), 1<<14))} },
	} {
		request := start("p")
		change(&request)
		equal(r, message, r.denied(root, request, control.ReasonInvalid, message).ExitCode, exitUsage)
	}
	equal(r, "sandboxes", read(r.fakeHost, &r.peak), 0)
}

func TestWarmSandboxesGiveWayAndNoMore(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		draw := func(most int64) spec.Shape {
			n := rapid.Int64Range(1, most)
			return spec.Shape{MilliCPUs: n.Draw(t, "cpus"), MemoryMiB: n.Draw(t, "memory"), DiskMiB: n.Draw(t, "disk")}
		}
		total := amountOf(draw(40), rapid.Int64Range(0, 5).Draw(t, "links"), rapid.Int64Range(1, 10).Draw(t, "places"))
		var r roster
		within := func() bool {
			free := r.free(total, (*tracked).staying)
			return slices.Min(free[:]) >= 0
		}
		for range rapid.IntRange(1, 30).Draw(t, "arrivals") {
			next, competitors := &tracked{state: warm}, (*tracked).staying
			next.Recipe.Profile.Limits.Shape = draw(8)
			if rapid.Bool().Draw(t, "networked") {
				next.Recipe.Profile.Policy = &spec.Ref{}
			}
			if rapid.Bool().Draw(t, "claimed") {
				next.state, competitors = running, (*tracked).inUse
			}
			if !r.free(total, competitors).fits(needs(next.Recipe)) {
				continue
			}
			r = append(r, next)
			for _, evicted := range r.evictions(total) {
				if evicted.inUse() || within() {
					t.Fatalf("evicted a sandbox that is in use, or that fits")
				}
				evicted.state = ending
			}
			if !within() {
				t.Fatalf("sandboxes take %v of %v", r.sum((*tracked).staying), total)
			}
		}
	})
}
