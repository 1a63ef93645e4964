//go:build linux

package supervisor

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"syscall"
	"time"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/guest/wire"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/host/cgroup"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/host/layout"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/host/store"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/runtimes/machine"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/sandbox/control"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/sandbox/ledger"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/spec"
)

const (
	// bootTimeout allows for nested virtualisation. Drivers may have a shorter one.
	bootTimeout = 15 * time.Minute
	stopTimeout = 30 * time.Second
	// lastWords is how long a machine that fell silent gets to exit and say why.
	lastWords = 5 * time.Second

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
	limits  spec.Limits
	pins    []*os.File
	group   *cgroup.Group
	network network
	machine machine.Machine
	client  *wire.Client

	// exitErr may be read once exited is closed.
	exited  chan struct{}
	exitErr error
}

// boot returns when the init is ready, but not yet under the profile's CPU
// limit. Whatever happens, stop must follow.
func (g *guest) boot(ctx context.Context, entry ledger.Entry, drivers machine.Drivers, record func(machine.Event)) error {
	ctx, cancel := context.WithTimeoutCause(ctx, bootTimeout, fmt.Errorf("the sandbox did not start within %s", bootTimeout))
	defer cancel()
	recipe := entry.Recipe
	driver, ok := drivers[recipe.Runtime.Kind]
	if !ok {
		return fmt.Errorf("this agent has no driver for %s", recipe.Runtime.Label())
	}
	config, err := g.prepare(ctx, entry)
	if err != nil {
		return err
	}
	if recipe.Profile.Evidence {
		config.Evidence = record
	}
	if g.machine, err = driver.Boot(ctx, config); err != nil {
		return g.blameMemory(spec.Fail("start the sandbox", err, ""))
	}
	g.exited = make(chan struct{})
	go func() {
		g.exitErr = g.machine.Wait()
		close(g.exited)
		_ = g.machine.Stream().Close()
	}()
	if g.client, err = wire.NewClient(g.machine.Stream()); err != nil {
		return err
	}
	if _, err = g.client.Setup(ctx, setupFor(entry, config.Link)); errors.Is(err, wire.ErrGone) {
		return g.waitForDeath()
	} else if err != nil {
		return spec.Fail("set up the sandbox", err, "")
	}
	if entry.Warm {
		return g.warmUp(ctx, recipe.Runtime.Kind)
	}
	return nil
}

// warmUp runs one process of ours, because a guest's first takes twice as long
// as any other, and then has the guest wait cheaply.
func (g *guest) warmUp(ctx context.Context, runtime spec.Kind) error {
	if err := g.client.Probe(ctx); err != nil {
		return g.blameMemory(spec.Fail("try the warm sandbox", err, ""))
	}
	if runtime.Runtime().PollsWhenIdle {
		return g.limitCPU(waitingCPUs)
	}
	return nil
}

func (g *guest) limitCPU(cpus float64) error {
	if err := g.group.LimitCPU(cpus); err != nil {
		return spec.Fail("limit the sandbox's CPU", err, "Check that limits.cpus is no more than the host has.")
	}
	return nil
}

func (g *guest) prepare(ctx context.Context, entry ledger.Entry) (machine.Config, error) {
	recipe := entry.Recipe
	g.limits = recipe.Profile.Limits
	config := configFor(entry)
	for _, bundle := range recipe.Bundles() {
		pin, err := store.Pin(bundle)
		if err != nil {
			return config, spec.Fail("open the runtime and the image", err, "Run terraform apply to repair this host.")
		}
		g.pins = append(g.pins, pin)
	}
	if err := errors.Join(os.MkdirAll(layout.Sandboxes, 0o755), os.Mkdir(config.Dir, 0o700)); err != nil {
		return config, err
	}
	if config.ImageDir == "" {
		config.ImageDir = entry.ID.ImageDir()
		if err := writeInitOnlyImage(ctx, config.ImageDir); err != nil {
			return config, fmt.Errorf("make an image for the proof: %w", err)
		}
	}
	var err error
	g.group, err = cgroup.Create(entry.ID.Unit(), cgroup.Limits{
		MemoryBytes: config.Limits.MemoryMiB << 20,
		// The guest enforces the real limit. gVisor spends up to three host
		// threads on each of its processes, and must never be refused one.
		Tasks: 512 + 4*config.Limits.PIDs,
	})
	if err != nil {
		return config, spec.Fail("limit the sandbox", err, "The host's kernel needs the cpu, memory and pids cgroup controllers.")
	}
	// Version 1 refuses more than a parent cgroup has, and then that bounds the boot.
	if err := g.group.LimitCPU(max(config.Limits.CPUs, bootCPUs)); err != nil && !errors.Is(err, syscall.EINVAL) {
		return config, fmt.Errorf("limit the sandbox's CPU: %w", err)
	}
	if err := g.network.open(ctx, entry); err != nil {
		return config, spec.Fail("connect the sandbox", err, "")
	}
	config.Netns, config.Link = g.network.path(), g.network.link
	config.Start, config.CgroupsPath = g.group.Start, g.group.OCIPath()
	return config, nil
}

func configFor(entry ledger.Entry) machine.Config {
	limits := entry.Recipe.Profile.Limits
	config := machine.Config{
		ID:       string(entry.ID),
		Dir:      entry.ID.Dir(),
		Runtime:  entry.Recipe.Runtime,
		ImageDir: entry.Recipe.ImageDir,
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

func setupFor(entry ledger.Entry, link *machine.Link) wire.Setup {
	profile := entry.Recipe.Profile
	setup := wire.Setup{Hostname: string(entry.ID), User: profile.User, Pids: int(profile.Limits.PIDs)}
	for _, name := range slices.Sorted(maps.Keys(profile.Env)) {
		setup.Env = append(setup.Env, name+"="+profile.Env[name])
	}
	if link != nil && link.Resolver.IsValid() {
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
	case <-time.After(lastWords):
	}
	return control.ResultOf(g.blameMemory(cause))
}

// blameMemory replaces err if the host's kernel has enforced the memory limit.
func (g *guest) blameMemory(err error) error {
	if g.group.Usage().OOMKills > 0 {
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
	if g.exited != nil {
		g.machine.Kill()
	}
	if g.group != nil {
		// Dying takes CPU too. If this fails, it only takes longer.
		_ = g.group.LimitCPU(max(g.limits.CPUs(), bootCPUs))
		if err := g.group.Kill(ctx); err != nil {
			return err
		}
	}
	if g.exited == nil {
		return nil
	}
	select {
	case <-g.exited:
		return nil
	case <-ctx.Done():
		return fmt.Errorf("wait for the machine: %w", ctx.Err())
	}
}
