// Package cgroupv2 tests gVisor on an emulated host with cgroup v2, since the
// lab's other hosts have whichever version this machine has. The test takes
// minutes, so it is behind the build tag "cgroupv2": run "make test-cgroupv2".
package cgroupv2
