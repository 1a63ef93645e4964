//go:build linux

package supervisor

import (
	"context"
	"errors"
	"slices"
	"syscall"
	"time"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/guest/wire"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/host/cgroup"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/runtimes/machine"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/sandbox/control"
)

// killGrace is how long a killed command gets to end and deliver its last output.
const killGrace = 2 * time.Second

// run runs a command to its end, or kills it when ctx ends.
func (s *supervisor) run(ctx context.Context, task control.Task, stdio wire.Stdio, steers <-chan control.Steer) *control.Result {
	s.record(machine.Event{Kind: machine.EventLifecycle, Detail: "command", Args: task.Command.Args})
	before := s.guest.pressure()
	process, err := s.guest.client.Start(ctx, *task.Command, stdio)
	if refusal, ok := errors.AsType[*wire.Error](err); ok {
		return notStarted(refusal)
	} else if err != nil {
		return s.explain(ctx, err)
	}
	go steer(ctx, process, steers)

	exit, err := process.Wait(ctx)
	var result *control.Result
	if err != nil {
		result = s.explain(ctx, err)
		grace, cancel := context.WithTimeout(s.life, killGrace)
		defer cancel()
		exit, _ = process.Wait(grace) // only for the limits that it hit
	} else {
		result = s.ownEnd(exit)
	}
	after := s.guest.pressure()
	if after.OOMKills > 0 {
		// The kernel killed some part of the runtime, so the rest cannot be trusted to work.
		s.end(s.guest.outOfMemory())
		result = s.guest.outOfMemory()
	}
	result.LimitsHit = slices.Concat(result.LimitsHit, limitsHit(exit.Hits, before, after))
	slices.Sort(result.LimitsHit)
	result.LimitsHit = slices.Compact(result.LimitsHit)
	s.note("command ended: " + describe(result))
	return result
}

func notStarted(refusal *wire.Error) *control.Result {
	result := control.Endf(control.NotStarted, "%s", refusal.Message)
	if refusal.Code == wire.NotFound {
		result.ExitCode = control.ExitNotFound
	}
	return result
}

func (s *supervisor) ownEnd(exit wire.Exit) *control.Result {
	if exit.Hits.Memory && exit.Code == 128+int(syscall.SIGKILL) {
		return s.guest.outOfMemory()
	}
	result := control.Done()
	result.ExitCode, result.Signal = exit.Code, exit.Signal
	if exit.Signal != 0 {
		result.Outcome = control.Signaled
	}
	return result
}

func steer(ctx context.Context, process *wire.Process, steers <-chan control.Steer) {
	for {
		select {
		case <-ctx.Done():
			return
		case steer := <-steers:
			// A guest that is gone is noticed by whoever waits for the process.
			if steer.Resize != nil {
				_ = process.Resize(ctx, *steer.Resize)
			} else {
				_ = process.Signal(ctx, steer.Signal)
			}
		}
	}
}

// pressure counts the limits that are seen from the host.
type pressure struct {
	cgroup.Usage
	forksRefused uint64
}

func (g *guest) pressure() pressure {
	p := pressure{Usage: g.group.Usage()}
	if counter, ok := g.machine.(machine.ForkCounter); ok {
		p.forksRefused = counter.ForksRefused()
	}
	return p
}

// minThrottled keeps a short burst from counting as a hit of the CPU limit.
const minThrottled = 5

func limitsHit(hits wire.Hits, before, after pressure) []string {
	throttled, periods := after.Throttled-before.Throttled, after.Periods-before.Periods
	var limits []string
	for limit, hit := range map[string]bool{
		control.LimitMemory: hits.Memory,
		control.LimitDisk:   hits.Disk,
		control.LimitPids:   hits.Pids || after.forksRefused > before.forksRefused,
		control.LimitCPU:    throttled >= minThrottled && 2*throttled >= periods,
	} {
		if hit {
			limits = append(limits, limit)
		}
	}
	return limits
}
