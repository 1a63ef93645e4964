//go:build linux

package firecracker

import (
	"fmt"
	"os"

	"golang.org/x/sys/unix"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/spec"
)

const (
	kvmDevice = "/dev/kvm"

	kvmGetAPIVersion = 0xae00
	kvmAPIVersion    = 12 // the only one there has ever been
)

// checkKVM finds the plain cases of a host without KVM. Only a boot finds the
// rest: nested virtualisation can answer every question and still not work.
func checkKVM(device string) error {
	kvm, err := os.OpenFile(device, os.O_RDWR, 0)
	if err == nil {
		defer kvm.Close()
		if version, _ := unix.IoctlRetInt(int(kvm.Fd()), kvmGetAPIVersion); version != kvmAPIVersion {
			err = fmt.Errorf("%s is not a KVM device", device)
		}
	}
	if err != nil {
		return spec.Fail("use KVM", fmt.Errorf("this host has no working KVM: %w", err),
			"Firecracker needs bare metal with virtualisation enabled in its firmware, or a virtual machine with nested virtualisation. "+
				"On other hosts use sandfleet_gvisor_runtime, which needs no KVM.")
	}
	return nil
}
