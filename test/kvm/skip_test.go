//go:build !kvm

package kvm

import "testing"

func TestFirecracker(t *testing.T) {
	t.Skip(`left out: real Firecracker needs KVM; run "make test-kvm"`)
}
