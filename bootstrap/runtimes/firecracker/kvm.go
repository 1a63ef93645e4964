//go:build linux

package firecracker

import (
	"fmt"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/host/capacity"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/spec"
)

// checkKVM adds the remedy for a host without KVM.
func checkKVM(device string) error {
	if err := capacity.CheckKVM(device); err != nil {
		return spec.Fail("use KVM", fmt.Errorf("this host has no working KVM: %w", err),
			"Firecracker needs bare metal with virtualisation enabled in its firmware, or a virtual machine with nested virtualisation. "+
				"On other hosts use sandfleet_gvisor_runtime, which needs no KVM.")
	}
	return nil
}
