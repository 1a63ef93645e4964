//go:build linux

package gvisor

import (
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/spec"
)

// Advise implements subject.Advisor.
func (Subject) Advise(record spec.Record) []string {
	settings, _ := spec.Decode[spec.GVisor](record) // Observe reports the error
	if pods := offered(record, settings).UnfilteredPods(); len(pods) > 0 {
		return []string{"pods that started before it had an egress policy stay unfiltered until they are deleted: " + spec.ListPods(pods)}
	}
	return nil
}
