//go:build linux

// Package firecracker installs Firecracker and runs sandboxes in its microVMs.
//
// A microVM always runs under the jailer, with Firecracker's own seccomp filter
// and a uid that no other has. It boots the shared image read-only, and the
// guest init lays a private scratch disk over it and connects back over vsock.
package firecracker

import (
	"context"
	"errors"
	"fmt"
	"net"
	"strconv"
	"time"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/guest/wire"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/runtimes/machine"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/spec"
)

const bootRemedy = "Check that the kernel is uncompressed and that it, or its initrd, has the drivers that the Firecracker guide lists. " +
	"A guest that prints nothing means that KVM does not work on this host, as in many virtual machines, or is slow enough to need a longer boot_timeout."

// killPatience bounds the wait for a vCPU that a broken KVM does not let go of.
const killPatience = 10 * time.Second

// Driver boots microVMs.
type Driver struct{}

// Boot returns once the guest init has connected.
func (Driver) Boot(ctx context.Context, config machine.Config) (machine.Machine, error) {
	runtime, err := spec.Decode[spec.Firecracker](config.Runtime)
	if err != nil {
		return nil, err
	}
	if err := checkKVM(kvmDevice); err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeoutCause(ctx, runtime.BootTimeout,
		fmt.Errorf("the guest did not start within the boot_timeout of %s", runtime.BootTimeout))
	defer cancel()

	plan := newPlan(config, runtime)
	if err := writeDisks(ctx, config); err != nil {
		return nil, err
	}
	vm, err := startJailed(plan)
	if err != nil {
		return nil, spec.Fail("start the jailer", err, "")
	}
	defer vm.jail.Close()
	if err := vm.boot(ctx, plan); err != nil {
		vm.Kill()
		select {
		case <-vm.exited:
			err = vm.explain(err)
		case <-time.After(killPatience):
		}
		return nil, spec.Fail("boot a microVM", err, bootRemedy)
	}
	return vm, nil
}

// Clean has nothing to do: the jail and its mounts exist only in the microVM's
// mount namespace, and the tap device in its network namespace.
func (Driver) Clean(machine.Config) error { return nil }

func (vm *microVM) boot(ctx context.Context, plan plan) error {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	go func() {
		select {
		case <-vm.exited:
			cancel(errors.New("the microVM stopped"))
		case <-ctx.Done():
		}
	}()

	// The guest connects to us, which saves polling for it. Only the first
	// connection is taken, and the init makes it before any workload runs.
	listener, err := vm.jail.listen(vsockSocket + "_" + strconv.Itoa(wire.VsockPort))
	if err != nil {
		return err
	}
	defer listener.Close()
	defer context.AfterFunc(ctx, func() { _ = listener.Close() })()

	var stream net.Conn
	if err = configure(ctx, vm.jail.path(apiSocket), plan); err == nil {
		stream, err = listener.Accept()
	}
	if err != nil && ctx.Err() != nil {
		return context.Cause(ctx)
	}
	vm.stream = stream
	return err
}
