//go:build linux

package agent

import (
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/agent/firecracker"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/agent/gvisor"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/agent/machine"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/spec"
)

// Drivers lists the runtimes that can boot a sandbox.
func Drivers() machine.Drivers {
	return machine.Drivers{spec.KindGVisor: gvisor.Driver{}, spec.KindFirecracker: firecracker.Driver{}}
}
