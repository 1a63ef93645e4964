//go:build linux

package supervisor

import (
	"context"
	"errors"
	"fmt"
	"os"
	"syscall"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/egress"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/egress/credential"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/host/cgroup"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/host/layout"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/host/store"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/runtimes/machine"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/sandbox/control"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/sandbox/ledger"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/spec"
)

// A Host is the part of a supervisor's work that needs root. Tests replace it.
type Host interface {
	// Enclose makes the directory, the cgroup and the network of a machine, and
	// adds them to config. Even with an error it may return an Enclosure.
	Enclose(ctx context.Context, entry ledger.Entry, config *machine.Config) (Enclosure, error)
	// Disconnect takes a stopped sandbox out of the host's filter. It may be
	// called twice, and for a sandbox that was never enclosed.
	Disconnect(ctx context.Context, entry ledger.Entry) error
}

// An Enclosure is what a Host has put around one machine.
type Enclosure interface {
	// These are the methods of its cgroup.
	LimitCPU(cpus float64) error
	Usage() cgroup.Usage
	HeldMemory() int64
	Kill(ctx context.Context) error

	// ProbeAddresses lists listeners of ours that the guest must be able to reach.
	ProbeAddresses() []string
}

type realHost struct{}

// enclosure holds files open for as long as the supervisor's process lives.
type enclosure struct {
	*cgroup.Group
	pins    []*os.File
	network network
}

func (e *enclosure) ProbeAddresses() []string { return e.network.probe }

func (realHost) Enclose(ctx context.Context, entry ledger.Entry, config *machine.Config) (Enclosure, error) {
	e := &enclosure{}
	if err := e.prepareFiles(ctx, entry, config); err != nil {
		return nil, err
	}
	var err error
	e.Group, err = cgroup.Create(entry.ID.Unit(), cgroup.Limits{
		MemoryBytes: config.Limits.MemoryMiB << 20,
		// The guest enforces the real limit. gVisor spends up to three host
		// threads on each of its processes, and must never be refused one.
		Tasks: 512 + 4*config.Limits.PIDs,
	})
	if err == nil && entry.Recipe.Runtime.Kind.Runtime().SharesKernel {
		config.Workload, err = e.AddWorkload(config.Limits.PIDs)
	}
	if err != nil {
		return nil, spec.Fail("limit the sandbox", err, "The host's kernel needs the cpu, memory and pids cgroup controllers.")
	}
	// cgroup v1 rejects a CPU quota above the parent's, so the boot then runs at the parent's quota.
	if err := e.LimitCPU(max(config.Limits.CPUs, bootCPUs)); err != nil && !errors.Is(err, syscall.EINVAL) {
		return e, fmt.Errorf("limit the sandbox's CPU: %w", err)
	}
	if err := e.network.open(ctx, entry); errors.Is(err, egress.ErrNoLink) {
		return e, control.Endf(control.Refused, "this host is full: %v: try another host, or later", err)
	} else if err != nil {
		return e, spec.Fail("connect the sandbox", err, "")
	}
	// A service, or a restored workload, runs before the sandbox is handed over.
	if err := EnforceNetworkRules(ctx, entry.ID, false); err != nil {
		return e, err
	}
	config.Netns, config.Link = e.network.path(), e.network.link
	config.Start, config.CgroupsPath = e.Start, e.OCIPath()
	return e, nil
}

func (e *enclosure) prepareFiles(ctx context.Context, entry ledger.Entry, config *machine.Config) error {
	for _, bundle := range entry.Recipe.Bundles() {
		pin, err := store.Pin(bundle)
		if err != nil {
			return spec.Fail("open the runtime and the image", err, "Run terraform apply to repair this host.")
		}
		e.pins = append(e.pins, pin)
	}
	if err := errors.Join(os.MkdirAll(layout.Sandboxes, 0o755), os.Mkdir(config.Dir, 0o700)); err != nil {
		return err
	}
	if config.ImageDir == "" {
		config.ImageDir = entry.ID.ImageDir()
		if err := writeInitOnlyImage(ctx, config.ImageDir); err != nil {
			return fmt.Errorf("make an image for the proof: %w", err)
		}
	}
	return nil
}

func (realHost) Disconnect(ctx context.Context, entry ledger.Entry) error {
	if entry.Recipe.Profile.Policy == nil {
		return nil
	}
	return errors.Join(egress.Detach(ctx, string(entry.ID)), credential.Forget(string(entry.ID)))
}
