//go:build linux

// Package agent is the Linux side of sandfleet. This package only joins the
// parts: the subjects to the engine, and the engine to the two processes that
// run it, a provider's session and the daemon.
package agent

import (
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/agent/api"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/agent/egress"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/agent/engine"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/agent/engines"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/agent/firecracker"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/agent/gvisor"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/agent/machine"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/agent/pool"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/agent/profile"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/agent/rootfs"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/agent/sandbox"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/agent/subject"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/spec"
)

// NewEngine returns an engine with every subject.
func NewEngine() *engine.Engine {
	return &engine.Engine{
		Subjects: map[spec.Kind]subject.Subject{
			spec.KindPool:        pool.Subject{},
			spec.KindGVisor:      gvisor.Subject{Prove: sandbox.Prove},
			spec.KindFirecracker: firecracker.Subject{Prove: sandbox.Prove},
			spec.KindImage:       rootfs.Subject{},
			spec.KindPolicy:      egress.Subject{},
			spec.KindProfile:     profile.Subject{},
		},
		StopSandboxes:  sandbox.StopAll,
		StopContainers: engines.StopAll,
		Load:           api.Daemon().Load,
	}
}

// Drivers lists the runtimes that can boot a sandbox.
func Drivers() machine.Drivers {
	return machine.Drivers{spec.KindGVisor: gvisor.Driver{}, spec.KindFirecracker: firecracker.Driver{}}
}
