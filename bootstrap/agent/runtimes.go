//go:build linux

package agent

import (
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/host/subject"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/runtimes/bubblewrap"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/runtimes/firecracker"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/runtimes/gvisor"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/runtimes/machine"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/sandbox"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/spec"
)

// runtimes gives each row of spec's table of runtimes its code: the subject
// that installs it and the driver that boots sandboxes with it. The table
// cannot hold them itself, because the provider reads it on any system.
var runtimes = map[spec.Kind]struct {
	subject subject.Subject
	driver  machine.Driver
}{
	spec.KindGVisor:      {gvisor.Subject{Prove: sandbox.Prove}, gvisor.Driver{}},
	spec.KindFirecracker: {firecracker.Subject{Prove: sandbox.Prove}, firecracker.Driver{}},
	spec.KindBubblewrap:  {bubblewrap.Subject{Prove: sandbox.Prove}, bubblewrap.Driver{}},
}

// Drivers returns the driver of every runtime.
func Drivers() machine.Drivers {
	drivers := machine.Drivers{}
	for kind, runtime := range runtimes {
		drivers[kind] = runtime.driver
	}
	return drivers
}

// withRuntimes adds the subject of every runtime to the other subjects.
func withRuntimes(subjects map[spec.Kind]subject.Subject) map[spec.Kind]subject.Subject {
	for kind, runtime := range runtimes {
		subjects[kind] = runtime.subject
	}
	return subjects
}
