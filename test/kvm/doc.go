// Package kvm tests real Firecracker, and gVisor under cgroup v2, on a host with
// KVM. The tests take many minutes, so they are behind the build tag "kvm":
// run "make test-kvm". CONTRIBUTING.md lists their settings.
package kvm
