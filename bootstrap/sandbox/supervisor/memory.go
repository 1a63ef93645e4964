//go:build linux

package supervisor

import (
	"context"
	"time"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/guest/wire"
)

// Where the guest has no memory limit of its own, as under gVisor, reaching the
// host's limit kills the whole sandbox. guardMemory gets there first if it can.
// It polls, because a cgroup's notifications count the cache of files, and so
// never stop firing in a sandbox that has used its disk.
const (
	// fastestGrowth is about the bytes a second that a guest can fill on one CPU.
	fastestGrowth = 1 << 30
	// reactionTime is about how long the guest takes to find and kill a process.
	reactionTime = 50 * time.Millisecond
	// minMargin is what the guest needs to do that. A margin for fast growth comes
	// on top, of at most the limit divided by maxMarginShare.
	minMargin      = 6 << 20
	maxMarginShare = 8
	// A process is killed only if it holds the limit divided by minVictimShare.
	minVictimShare = 16

	pollWhileGrowing = 2 * time.Millisecond
	pollWhileSteady  = 20 * time.Millisecond
	slowestPoll      = time.Second
)

// guardMemory has the guest kill its largest process just before the host's
// kernel would kill the sandbox. It returns when the sandbox ends.
func (s *supervisor) guardMemory() {
	g := &s.guest
	if limiter := g.machine.Traits().Cgroup; limiter == wire.CgroupV2 || limiter == wire.CgroupHost || g.client.Version() < 2 {
		return
	}
	limit := g.config.Limits.MemoryMiB << 20
	fastest := fastestGrowth * max(g.limits.CPUs(), 0.5)
	held, at := g.enclosure.HeldMemory(), time.Now()
	var checked uint64 // the count of tasks when the guest was last asked for its processes
	for pause := time.Duration(0); sleep(s.life, pause); {
		if tasks, running, lastUsed := s.activity.read(); running == 0 && tasks != checked && time.Since(lastUsed) > slowestPoll {
			checked = tasks
			if usage, err := g.client.Usage(s.life); err == nil && usage.Processes == 0 {
				s.activity.awaitTaskAfter(s.life, tasks) // an empty sandbox costs nothing
			}
		}
		before, elapsed := held, time.Since(at)
		held, at = g.enclosure.HeldMemory(), time.Now()
		growth := max(float64(held-before)/max(elapsed, pollWhileGrowing).Seconds(), 0)
		room := limit - minMargin - held
		switch {
		case room > min(int64(growth*reactionTime.Seconds()), limit/maxMarginShare):
			pause = time.Duration(float64(room-limit/maxMarginShare) / fastest * float64(time.Second))
			if pause = min(max(pause, pollWhileGrowing), slowestPoll); held-before < 1<<18 {
				pause = max(pause, pollWhileSteady)
			}
		case s.freeMemory(s.life, limit/minVictimShare):
			awaitRelease(s.life, g.enclosure, held-limit/minVictimShare/2)
			pause = pollWhileGrowing
		default: // no one process is to blame
			pause = slowestPoll / 4
		}
	}
}

func (s *supervisor) freeMemory(ctx context.Context, atLeast int64) bool {
	killed, _ := s.guest.client.FreeMemory(ctx, atLeast) // a guest that is gone is noticed elsewhere
	if killed {
		s.note("killed the largest process, at the memory limit")
	}
	return killed
}

// awaitRelease gives the runtime time to return a dead process's memory to the
// host, so that no second process is killed for it.
func awaitRelease(ctx context.Context, enclosure Enclosure, below int64) {
	for end := time.Now().Add(slowestPoll); enclosure.HeldMemory() > below && time.Now().Before(end) && sleep(ctx, pollWhileGrowing); {
	}
}
