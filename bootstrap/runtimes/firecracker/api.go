//go:build linux

package firecracker

import (
	"context"
	"fmt"
	"time"

	sdk "github.com/firecracker-microvm/firecracker-go-sdk"
	"github.com/firecracker-microvm/firecracker-go-sdk/client/models"
	ops "github.com/firecracker-microvm/firecracker-go-sdk/client/operations"
)

// guestCID can be the same everywhere, as each microVM has a vsock of its own.
const guestCID = 3

// configure describes the microVM to Firecracker and starts it.
//
// It uses the SDK's Client rather than its Machine, which cannot start the
// jailer in a given cgroup, shuffles kernel arguments, and has no way to lift
// the half-second limit on each call. Here ctx alone bounds them.
func configure(ctx context.Context, socket string, d design) error {
	api := sdk.NewClient(socket, nil, false)

	size := &models.MachineConfiguration{VcpuCount: &d.vcpus, MemSizeMib: &d.guestMiB}
	if _, err := api.PutMachineConfiguration(ctx, size, boundBy[*ops.PutMachineConfigurationParams](ctx)); err != nil {
		return fmt.Errorf("set the machine's size: %w", err)
	}

	source := &models.BootSource{KernelImagePath: new(d.boot[0].name()), BootArgs: d.commandLine}
	if len(d.boot) > 1 {
		source.InitrdPath = d.boot[1].name()
	}
	if _, err := api.PutGuestBootSource(ctx, source, boundBy[*ops.PutGuestBootSourceParams](ctx)); err != nil {
		return fmt.Errorf("set the kernel: %w", err)
	}

	for i, f := range d.drives {
		id := fmt.Sprintf("vd%c", 'a'+i)
		drive := &models.Drive{DriveID: &id, PathOnHost: new(f.name()), IsReadOnly: new(!f.writable), IsRootDevice: new(false)}
		if _, err := api.PutGuestDriveByID(ctx, id, drive, boundBy[*ops.PutGuestDriveByIDParams](ctx)); err != nil {
			return fmt.Errorf("attach %s: %w", f.name(), err)
		}
	}

	if d.Link != nil {
		nic := &models.NetworkInterface{IfaceID: new("eth0"), HostDevName: new(tapName), GuestMac: d.Link.MAC}
		if _, err := api.PutGuestNetworkInterfaceByID(ctx, *nic.IfaceID, nic, boundBy[*ops.PutGuestNetworkInterfaceByIDParams](ctx)); err != nil {
			return fmt.Errorf("attach the network: %w", err)
		}
	}

	vsock := &models.Vsock{GuestCid: new(int64(guestCID)), UdsPath: new(vsockSocket)}
	if _, err := api.PutGuestVsock(ctx, vsock, boundBy[*ops.PutGuestVsockParams](ctx)); err != nil {
		return fmt.Errorf("attach vsock: %w", err)
	}

	start := &models.InstanceActionInfo{ActionType: new(models.InstanceActionInfoActionTypeInstanceStart)}
	if _, err := api.CreateSyncAction(ctx, start, boundBy[*ops.CreateSyncActionParams](ctx)); err != nil {
		return fmt.Errorf("start the guest: %w", err)
	}
	return nil
}

type call interface {
	SetContext(context.Context)
	SetTimeout(time.Duration)
}

// boundBy replaces the SDK's time limit on a call.
func boundBy[C call](ctx context.Context) func(C) {
	return func(c C) {
		c.SetContext(ctx)
		c.SetTimeout(0)
	}
}
