//go:build linux

// Package firecracker installs Firecracker and runs sandboxes in its microVMs.
//
// A microVM always runs under the jailer, with Firecracker's own seccomp filter
// and a uid that no other has. It boots the shared image read-only, and the
// guest init lays a private scratch disk over it and connects back over vsock.
package firecracker

import (
	"cmp"
	"context"
	"errors"
	"net"
	"strconv"
	"time"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/guest/wire"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/host/capacity"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/runtimes/machine"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/spec"
)

const bootRemedy = "Check that the kernel is uncompressed and that it, or its initrd, has the drivers that the Firecracker guide lists. " +
	"A guest that prints nothing means that KVM does not work on this host, as in many virtual machines, or is slow enough to need a longer boot_timeout."

// killPatience bounds the wait for a vCPU that is stuck in a broken KVM.
const killPatience = 10 * time.Second

// Driver boots microVMs.
type Driver struct{}

// Boot returns once the guest init has connected.
func (Driver) Boot(ctx context.Context, config machine.Config) (machine.Machine, error) {
	return launch(ctx, config, machine.Snapshot{})
}

// launch starts a microVM from a snapshot, or from the image if that is zero.
func launch(ctx context.Context, config machine.Config, from machine.Snapshot) (machine.Machine, error) {
	installed, err := spec.Decode[spec.Firecracker](config.Runtime)
	if err != nil {
		return nil, err
	}
	if err := checkKVM(capacity.KVMDevice); err != nil {
		return nil, err
	}
	if err := writeDisks(ctx, config, from); err != nil {
		return nil, err
	}
	d := newDesign(config, installed, from)
	ctx, cancel := d.withBootTimeout(ctx)
	defer cancel()
	vm, err := startJailed(d)
	if err != nil {
		return nil, spec.Fail("start the jailer", err, "")
	}
	err = vm.connect(ctx, func(ctx context.Context) (err error) {
		if vm.api, err = vm.jail.awaitAPI(ctx); err != nil {
			return err
		}
		if from.Content == machine.Memory {
			return vm.call(ctx, loadSnapshotRequest())
		}
		return vm.call(ctx, bootRequests(d)...)
	})
	if err == nil {
		return vm, nil
	}
	vm.Kill()
	defer vm.release()
	select {
	case <-vm.exited:
		err = vm.explain(err)
	case <-time.After(killPatience):
	}
	if from.Content == machine.Memory {
		return nil, spec.Fail("restore a microVM", err, "A snapshot with memory needs the processor model that it was made on, and a like host kernel.")
	}
	return nil, spec.Fail("boot a microVM", err, bootRemedy)
}

// Clean has nothing to do: the jail and its mounts exist only in the microVM's
// mount namespace, and the tap device in its network namespace.
func (Driver) Clean(machine.Config) error { return nil }

// connect has start set the guest running, and waits for its init to connect.
func (vm *microVM) connect(ctx context.Context, start func(context.Context) error) error {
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
	// connection is taken, and the init makes it while no workload runs.
	listener, err := vm.jail.listen(vsockSocket + "_" + strconv.Itoa(wire.VsockPort))
	if err != nil {
		return err
	}
	defer listener.Close()
	defer context.AfterFunc(ctx, func() { _ = listener.Close() })()

	var stream net.Conn
	if err = start(ctx); err == nil {
		stream, err = listener.Accept()
	}
	if err != nil {
		return cmp.Or(context.Cause(ctx), err)
	}
	vm.stream.Store(&stream)
	return nil
}
