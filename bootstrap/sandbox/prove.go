//go:build linux

package sandbox

import (
	"context"
	"errors"
	"time"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/host/capacity"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/sandbox/control"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/sandbox/ledger"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/spec"
)

// Prove runs a real sandbox on a runtime, whose record need not have been
// saved. The sandbox holds only the init, and must reach a listener through its
// network interface.
func Prove(ctx context.Context, runtime spec.Record) error {
	limits := spec.DefaultLimits()
	limits.MemoryMiB, limits.DiskMiB = 256, 64
	if host, err := capacity.Shape(); err == nil {
		limits.MilliCPUs = min(limits.MilliCPUs, host.MilliCPUs)
	}
	return ProveRecipe(ctx, ledger.Recipe{Profile: spec.Profile{Limits: limits}, Parts: ledger.Parts{Runtime: runtime}})
}

// ProveRecipe starts a sandbox just as the daemon would, has it start a process,
// write a file and reach its gateway, and removes it. It is outside admission,
// so it works on a full or drained host, and it needs no daemon.
func ProveRecipe(ctx context.Context, recipe ledger.Recipe) error {
	return withTrial(ctx, recipe, control.Task{Kind: control.TaskProbe}, func(ledger.ID) error { return nil })
}

// withTrial starts a sandbox outside admission with its first task, calls use if
// that succeeds, and removes the sandbox.
func withTrial(ctx context.Context, recipe ledger.Recipe, first control.Task, use func(ledger.ID) error) error {
	entry := ledger.NewEntry(recipe)
	entry.Proof, entry.Claim = true, &control.Claim{Started: time.Now()}
	var u units
	defer u.close()
	err := startTrial(ctx, &u, entry, first)
	if err != nil {
		err = spec.Fail("run a trial sandbox", err, "")
	} else {
		err = use(entry.ID)
	}
	return errors.Join(err, stop(context.WithoutCancel(ctx), &u, entry.ID, control.Done()))
}

func startTrial(ctx context.Context, u *units, entry ledger.Entry, first control.Task) error {
	ours, theirs, err := control.Pair()
	if err != nil {
		return err
	}
	defer ours.Close()
	socket, err := entry.Create()
	if err == nil {
		if err = handOver(entry.ID, theirs, entry.Claim); err == nil {
			err = u.start(ctx, entry, socket)
		}
		_ = socket.Close()
	}
	if err := errors.Join(err, theirs.Close()); err != nil {
		return err
	}
	call, err := control.BeginOn(ctx, ours, &first)
	if err != nil {
		return err
	}
	reply, err := call.Finish(nil, nil, nil)
	if err != nil {
		return err
	}
	if reply.Result.Outcome == control.OutOfMemory {
		return spec.Fail("", reply.Result, "Raise limits.memory_mib: the runtime's own memory counts in it.")
	}
	return reply.Result.Err()
}
