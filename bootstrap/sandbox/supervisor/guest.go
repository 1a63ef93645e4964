//go:build linux

package supervisor

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync/atomic"
	"time"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/guest/wire"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/runtimes/machine"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/sandbox/control"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/sandbox/ledger"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/spec"
)

const (
	// bootTimeout allows for nested virtualisation. Drivers may have a shorter one.
	bootTimeout = 15 * time.Minute
	stopTimeout = 30 * time.Second
	// exitPatience is how long a machine that stopped answering gets to exit and say why.
	exitPatience = 5 * time.Second

	// bootCPUs is the least that a boot may use. It is a fixed amount of our own
	// work, which a tenth of a CPU would stretch to seconds. The profile's limit
	// is in force before any of the workload runs.
	bootCPUs = 2
	// waitingCPUs is the limit of a warm sandbox whose runtime polls even
	// when idle, and would spend several times as much.
	waitingCPUs = 0.01

	// ownMemoryMiB is the supervisor's share of the sandbox's memory limit.
	ownMemoryMiB = 6
)

// guest is a machine, and everything that was set up for it.
type guest struct {
	limits    spec.Limits
	config    machine.Config
	enclosure Enclosure
	machine   machine.Machine
	client    *wire.Client

	// survivedKills counts the kills for memory that ended only a command.
	survivedKills atomic.Uint64
	// exitErr may be read once exited is closed.
	exited  chan struct{}
	exitErr error
}

// boot returns when the sandbox is ready to be handed over, but not yet under
// the profile's CPU limit. Whatever happens, stop must follow.
func (s *supervisor) boot() (err error) {
	ctx, cancel := context.WithTimeoutCause(s.life, bootTimeout, fmt.Errorf("the sandbox did not start within %s", bootTimeout))
	defer cancel()
	g, recipe := &s.guest, s.entry.Recipe
	driver, ok := s.drivers[recipe.Runtime.Kind]
	if !ok {
		return fmt.Errorf("this agent has no driver for %s", recipe.Runtime.Label())
	}
	g.limits, g.config = recipe.Profile.Limits, configFor(s.entry)
	if g.enclosure, err = s.host.Enclose(ctx, s.entry, &g.config); err != nil {
		return err
	}
	if recipe.InsideEvidence() {
		g.config.Evidence = s.record
	}
	if s.entry.Export {
		return nil
	}
	s.startTrust()
	from, release, err := s.openSource()
	if err != nil {
		return err
	}
	defer release()
	started, err := g.start(ctx, driver, from)
	if err != nil {
		return g.blameMemory(spec.Fail("start the sandbox", err, ""))
	}
	if err := g.connect(started); err != nil {
		return err
	}
	if from.Content == machine.Memory {
		err = errors.Join(g.client.Resume(ctx, g.resumeFor(s.entry)), g.limitCPU(g.limits.CPUs()))
	} else {
		_, err = g.client.Setup(ctx, g.setupFor(s.entry))
	}
	if errors.Is(err, wire.ErrGone) {
		return g.waitForDeath()
	} else if err != nil {
		return spec.Fail("set up the sandbox", err, "")
	}
	if err := s.updateTrust(ctx, false); err != nil {
		return err
	}
	if service := recipe.Profile.Service; service != nil && from.Content != machine.Memory {
		if err := g.startService(ctx, *service); err != nil {
			return g.blameMemory(err)
		}
	}
	if s.entry.Warm {
		return g.warmUp(ctx, recipe.Runtime.Kind.Runtime())
	}
	return nil
}

// connect takes over a machine that a driver has started.
func (g *guest) connect(started machine.Machine) (err error) {
	g.machine, g.exited = started, make(chan struct{})
	go func() {
		g.exitErr = started.Wait()
		close(g.exited)
		_ = started.Stream().Close()
	}()
	g.client, err = wire.NewClient(started.Stream())
	return err
}

// warmUp runs one process of ours, because a guest's first takes twice as long
// as any other, and then has the guest wait cheaply.
func (g *guest) warmUp(ctx context.Context, runtime spec.Runtime) error {
	if err := g.client.Probe(ctx); err != nil {
		return g.blameMemory(spec.Fail("try the warm sandbox", err, ""))
	}
	if runtime.PollsWhenIdle {
		return g.limitCPU(waitingCPUs)
	}
	return nil
}

func (g *guest) limitCPU(cpus float64) error {
	if err := g.enclosure.LimitCPU(cpus); err != nil {
		return spec.Fail("limit the sandbox's CPU", err, "Check that limits.cpus is no more than the host has.")
	}
	return nil
}

func configFor(entry ledger.Entry) machine.Config {
	limits := entry.Recipe.Profile.Limits
	config := machine.Config{
		ID:        string(entry.ID),
		Dir:       entry.ID.Dir(),
		Runtime:   entry.Recipe.Runtime,
		ImageDir:  entry.Recipe.ImageDir,
		AllowRoot: entry.Recipe.Profile.AllowRoot,
		Limits: machine.Limits{
			CPUs:      limits.CPUs(),
			MemoryMiB: limits.MemoryMiB - ownMemoryMiB,
			DiskMiB:   limits.DiskMiB,
			PIDs:      limits.PIDs,
		},
	}
	for _, mount := range entry.Recipe.Profile.Mounts {
		config.Mounts = append(config.Mounts, machine.Mount(mount))
	}
	return config
}

func (g *guest) setupFor(entry ledger.Entry) wire.Setup {
	profile := entry.Recipe.Profile
	setup := wire.Setup{
		Hostname: string(entry.ID), User: profile.User, Pids: int(profile.Limits.PIDs),
		Traits: new(g.machine.Traits()), AllowRoot: profile.AllowRoot,
	}
	for _, name := range slices.Sorted(maps.Keys(profile.Env)) {
		setup.Env = append(setup.Env, name+"="+profile.Env[name])
	}
	if link := g.config.Link; link != nil && link.Resolver.IsValid() {
		setup.Resolver = link.Resolver.String()
	}
	return setup
}

// waitForDeath blocks until the guest stops answering, and says why it did.
func (g *guest) waitForDeath() *control.Result {
	<-g.client.Done()
	cause := wire.ErrGone
	select {
	case <-g.exited:
		if g.exitErr != nil {
			cause = fmt.Errorf("the sandbox stopped: %s", spec.Printable(g.exitErr.Error()))
		}
	case <-time.After(exitPatience):
	}
	return control.ResultOf(g.blameMemory(cause))
}

// blameMemory replaces err if the host's kernel has enforced the memory limit.
func (g *guest) blameMemory(err error) error {
	if g.enclosure.Usage().OOMKills > g.survivedKills.Load() {
		return g.outOfMemory()
	}
	return err
}

func (g *guest) outOfMemory() *control.Result {
	return control.Endf(control.OutOfMemory, "the sandbox ran out of memory at its limit of %d MiB", g.limits.MemoryMiB)
}

// stop returns when none of the machine's processes is left.
func (g *guest) stop(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, stopTimeout)
	defer cancel()
	if g.machine != nil {
		g.machine.Kill()
	}
	if g.enclosure != nil {
		// Exiting takes CPU too. If this fails, it only takes longer.
		_ = g.enclosure.LimitCPU(max(g.limits.CPUs(), bootCPUs))
		if err := g.enclosure.Kill(ctx); err != nil {
			return err
		}
	}
	if g.machine == nil {
		return nil
	}
	select {
	case <-g.exited:
		return nil
	case <-ctx.Done():
		return fmt.Errorf("wait for the machine: %w", ctx.Err())
	}
}
