//go:build linux

// Package fakemachine runs supervisors inside a test, without root. Its guests
// are the real init's server, which runs commands on this machine and isolates
// nothing. It never replaces a test on a real runtime.
package fakemachine

import (
	"context"
	"errors"
	"io"
	"net"
	"os"
	"sync"
	"sync/atomic"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/guest"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/guest/wire"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/host/cgroup"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/runtimes/machine"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/sandbox/ledger"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/sandbox/supervisor"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/spec"
)

// The guests' tools are the test's own program, under the init's name.
func init() { //nolint:gochecknoinits // it must run before the test's main
	if os.Args[0] == wire.InitPath {
		os.Exit(guest.Main(os.Args[1:]))
	}
}

// A Step is a point at which a test can hold up or fail a supervisor.
type Step string

// The steps, in the order of a sandbox's life.
const (
	Enclose    Step = "enclose"
	Boot       Step = "boot"
	LimitCPU   Step = "limit CPU"
	Kill       Step = "kill"
	Disconnect Step = "disconnect"
	Clean      Step = "clean"
)

// Host is a supervisor.Host, and the driver of every runtime. The zero value works.
type Host struct {
	// Before runs ahead of each step of each sandbox, and its error fails the step.
	Before func(ctx context.Context, id ledger.ID, step Step) error
	// Init replaces the guests' init.
	Init func(host io.ReadWriteCloser, dir string) error

	machines sync.Map
}

// Supervise is what `sandfleet agent supervise` does. It closes socket.
func (h *Host) Supervise(ctx context.Context, id ledger.ID, socket *os.File) error {
	defer socket.Close()
	drivers := machine.Drivers{}
	for _, kind := range spec.RuntimeKinds() {
		drivers[kind] = h
	}
	return supervisor.Serve(ctx, id, socket, drivers, h)
}

// Machine returns a sandbox's machine, which need not have booted.
func (h *Host) Machine(id ledger.ID) *Machine {
	m, _ := h.machines.LoadOrStore(id, &Machine{host: h, id: id, exit: make(chan error, 1)})
	return m.(*Machine) //nolint:forcetypeassert // nothing else is stored
}

func (h *Host) step(ctx context.Context, id ledger.ID, step Step) error {
	if h.Before == nil {
		return nil
	}
	return h.Before(ctx, id, step)
}

// Enclose implements supervisor.Host.
func (h *Host) Enclose(ctx context.Context, entry ledger.Entry, config *machine.Config) (supervisor.Enclosure, error) {
	return enclosure{h.Machine(entry.ID)}, errors.Join(os.MkdirAll(config.Dir, 0o700), h.step(ctx, entry.ID, Enclose))
}

// Disconnect implements supervisor.Host.
func (h *Host) Disconnect(ctx context.Context, entry ledger.Entry) error {
	return h.step(ctx, entry.ID, Disconnect)
}

// Boot implements machine.Driver.
func (h *Host) Boot(ctx context.Context, config machine.Config) (machine.Machine, error) {
	m := h.Machine(ledger.ID(config.ID))
	if err := h.step(ctx, m.id, Boot); err != nil {
		return nil, err
	}
	serve := h.Init
	if serve == nil {
		serve = guest.ServeUnconfined
	}
	ours, theirs := net.Pipe()
	m.stream = ours
	go func() { m.Crash(serve(theirs, config.Dir)) }()
	return m, nil
}

// Clean implements machine.Driver.
func (h *Host) Clean(config machine.Config) error {
	return h.step(context.Background(), ledger.ID(config.ID), Clean)
}

// Machine is one guest, and what its cgroup would report.
type Machine struct {
	// Held is the memory in use, in bytes.
	Held atomic.Int64
	// MilliCPUs is the CPU limit that is in force.
	MilliCPUs atomic.Int64

	host     *Host
	id       ledger.ID
	stream   net.Conn
	exit     chan error
	oomKills atomic.Uint64
}

// Crash stops the machine, with the runtime's account of why.
func (m *Machine) Crash(cause error) {
	select {
	case m.exit <- cause:
	default:
	}
}

// RunOutOfMemory stops the machine as the host's kernel would at its limit.
func (m *Machine) RunOutOfMemory() {
	m.oomKills.Add(1)
	m.Crash(errors.New("signal: killed"))
}

// Stream implements machine.Machine.
func (m *Machine) Stream() io.ReadWriteCloser { return m.stream }

// Traits implements machine.Machine.
func (*Machine) Traits() wire.Traits { return wire.Traits{} }

// Wait implements machine.Machine.
func (m *Machine) Wait() error { return <-m.exit }

// Kill implements machine.Machine.
func (m *Machine) Kill() { m.Crash(nil) }

type enclosure struct{ m *Machine }

func (e enclosure) LimitCPU(cpus float64) error {
	e.m.MilliCPUs.Store(int64(cpus * 1000))
	return e.m.host.step(context.Background(), e.m.id, LimitCPU)
}

func (e enclosure) Usage() cgroup.Usage            { return cgroup.Usage{OOMKills: e.m.oomKills.Load()} }
func (e enclosure) HeldMemory() int64              { return e.m.Held.Load() }
func (e enclosure) Kill(ctx context.Context) error { return e.m.host.step(ctx, e.m.id, Kill) }
func (enclosure) ProbeAddresses() []string         { return nil }
