//go:build linux && kvm

package kvm

import (
	"strings"
	"testing"

	"github.com/sandfleet/terraform-provider-sandfleet/test/drivertest"
)

func (f *fleet) testDriverSnapshots(t *testing.T) {
	if said := drivertest.Run(t, f.host, "firecracker/firecracker"); strings.Contains(said, "refused") {
		t.Error("Firecracker refused a snapshot")
	}
}
