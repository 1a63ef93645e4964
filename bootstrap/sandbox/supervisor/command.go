//go:build linux

package supervisor

import (
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/guest/wire"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/host/cgroup"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/runtimes/machine"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/sandbox/control"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/sandbox/events"
)

// killGrace is how long a killed command gets to end and deliver its last output.
const killGrace = 2 * time.Second

// performOnPipes carries out the tasks that have stdio.
func (s *supervisor) performOnPipes(ctx context.Context, c caller, task control.Task) (*control.Result, error) {
	pipes, err := c.sendPipes()
	defer func() {
		for _, pipe := range pipes {
			_ = pipe.Close()
		}
	}()
	path := string(task.Path)
	switch {
	case err != nil:
		return nil, err
	case task.Kind == control.TaskCopyIn:
		s.note("copy in to " + path)
		return control.Done(), s.guest.client.CopyIn(ctx, path, pipes[0])
	case task.Kind == control.TaskCopyOut:
		s.note("copy out of " + path)
		return control.Done(), s.guest.client.CopyOut(ctx, path, pipes[1])
	case task.Command == nil:
		return nil, errors.New("the task has no command")
	default:
		return s.run(ctx, c, *task.Command, wire.Stdio{Stdin: pipes[0], Stdout: pipes[1], Stderr: pipes[2]}), nil
	}
}

// sendPipes returns our ends of stdin, stdout and stderr. They are our pipes,
// and not the caller's own files, because root must not read or write those.
func (c caller) sendPipes() (ours []*os.File, err error) {
	var theirs []int
	defer func() {
		for _, fd := range theirs {
			_ = unix.Close(fd)
		}
	}()
	for _, ourEnd := range []int{0, 1, 1} {
		var ends [2]int
		if err := unix.Pipe2(ends[:], unix.O_CLOEXEC|unix.O_NONBLOCK); err != nil {
			return ours, fmt.Errorf("make a pipe: %w", err)
		}
		ours, theirs = append(ours, os.NewFile(uintptr(ends[ourEnd]), "pipe")), append(theirs, ends[1-ourEnd])
	}
	if c.Send(control.Reply{}, theirs...) != nil {
		return ours, errHangup
	}
	return ours, nil
}

// noteCommand records a command that is about to start, detached or not.
func (s *supervisor) noteCommand(c caller, command wire.Command) {
	event := events.About(events.Run, string(s.entry.ID), s.entry.Recipe.Name, s.claim.Load())
	event.By, event.User = &c.Caller, command.User
	for _, arg := range command.Args {
		event.Command = append(event.Command, s.secrets.Blank(arg))
	}
	events.Record(event)

	detail := "command"
	if command.User != "" {
		detail += " as " + command.User
	}
	s.record(machine.Event{Kind: machine.EventLifecycle, Detail: detail, Args: command.Args})
}

// run runs a command to its end, or kills it when ctx ends.
func (s *supervisor) run(ctx context.Context, c caller, command wire.Command, stdio wire.Stdio) *control.Result {
	s.noteCommand(c, command)
	before := s.guest.pressure()
	process, err := s.guest.client.Start(ctx, command, stdio)
	if _, refused := errors.AsType[*wire.Error](err); refused {
		return control.ResultOfStart(err)
	} else if err != nil {
		return s.explain(ctx, err)
	}
	go steer(ctx, process, c.steers)

	exit, err := process.Wait(ctx)
	result := control.ResultOfExit(exit)
	if err != nil {
		result = s.explain(ctx, err)
		grace, cancel := context.WithTimeout(s.life, killGrace)
		defer cancel()
		exit, _ = process.Wait(grace) // only for the limits that it hit
	}
	after := s.guest.pressure()
	damaged := after.OOMKills > 0 && !s.entry.Recipe.Runtime.Kind.Runtime().SharesKernel
	if damaged {
		// The kernel killed some part of the runtime, so the rest cannot be trusted to work.
		s.end(s.guest.outOfMemory())
	} else if err == nil {
		s.guest.survivedKills.Store(after.OOMKills)
	}
	if damaged || result.Outcome == control.OutOfMemory {
		result = s.guest.outOfMemory()
	}
	result.AddHits(limitsHit(exit.Hits, before, after))
	s.note("command ended: " + describe(result))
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
	p := pressure{Usage: g.enclosure.Usage()}
	if counter, ok := g.machine.(machine.ForkCounter); ok {
		p.forksRefused = counter.ForksRefused()
	}
	return p
}

// minThrottled keeps a short burst from counting as a hit of the CPU limit.
const minThrottled = 5

func limitsHit(hits wire.Hits, before, after pressure) map[string]bool {
	throttled, periods := after.Throttled-before.Throttled, after.Periods-before.Periods
	return map[string]bool{
		control.LimitMemory: hits.Memory,
		control.LimitDisk:   hits.Disk,
		control.LimitPids:   hits.Pids || after.forksRefused > before.forksRefused,
		control.LimitCPU:    throttled >= minThrottled && 2*throttled >= periods,
	}
}
