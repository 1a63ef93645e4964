//go:build linux

package control

import (
	"context"
	"errors"
	"sync"
	"time"
)

// The operations on paused sandboxes and snapshots. OpUse wakes a paused sandbox,
// and OpStart takes a snapshot as From.
const (
	OpPause  Op = "pause"  // Target is a sandbox; one that was paused already gives ReasonPaused, and no error
	OpResume Op = "resume" // Target is a sandbox, paused or not, which gets at least Lifetime; answered like OpInfo
	// OpSnapshot saves the sandbox Target as Name, and answers with that in Snapshots.
	OpSnapshot       Op = "snapshot"
	OpSnapshots      Op = "snapshots"       // answered with the caller's Snapshots, oldest first
	OpRemoveSnapshot Op = "remove_snapshot" // Target is a snapshot
)

// The states of a sandbox that is paused or on its way there.
const (
	Pausing State = "pausing"
	Paused  State = "paused"
)

// Interrupted is the outcome of a task that a pause or a snapshot cut short.
const Interrupted Outcome = "interrupted"

// The reasons that come with pauses and snapshots.
const (
	ReasonPaused      Reason = "paused"      // the sandbox is paused
	ReasonSecrets     Reason = "secrets"     // its memory holds secrets, and the caller has not let them onto the disk
	ReasonUnsupported Reason = "unsupported" // its runtime cannot save that
	ReasonDamaged     Reason = "damaged"     // the snapshot is not as it was written
)

// Saving is the part of a Request that is about pauses and snapshots.
type Saving struct {
	// From is the snapshot that OpStart starts from, by ID or name. Without a
	// Target, the profile is that of the sandbox that it was made from.
	From string `json:"from,omitempty"`
	// Export has OpStart run no workload from the snapshot, but only TaskExport.
	Export bool `json:"export,omitempty"`
	// FilesOnly leaves memory and processes out of an OpSnapshot, an OpPause, or
	// the pauses of PauseAtDeadline.
	FilesOnly bool `json:"files_only,omitempty"`
	// ForFork has OpSnapshot make one that is not listed and soon expires. Sandboxes
	// that start from it inherit the labels and the network rules.
	ForFork bool `json:"for_fork,omitempty"`
	// SecretsOnDisk lets the memory of a sandbox with secrets be saved: once, or
	// with OpStart for all of its life.
	SecretsOnDisk bool `json:"secrets_on_disk,omitempty"`
	// PauseAtDeadline has the sandbox of OpStart pause when its Lifetime is over.
	// Each wake gives it that long again, within max_lifetime.
	PauseAtDeadline bool `json:"pause_at_deadline,omitempty"`
	// StayPaused has OpUse fail with ReasonPaused instead of waking a sandbox that
	// its owner or its deadline paused. It still wakes one that the host paused.
	StayPaused bool `json:"stay_paused,omitempty"`
	// PauseAll has OpDrain pause the sandboxes too.
	PauseAll bool `json:"pause_all,omitempty"`
}

// A PauseCause says why a sandbox was paused.
type PauseCause string

// The causes. After the last two, the host wakes the sandbox as soon as it can.
const (
	PausedOnRequest  PauseCause = "request"
	PausedAtDeadline PauseCause = "deadline"
	PausedWhenIdle   PauseCause = "idle"
	PausedByDrain    PauseCause = "drain"
	PausedByShutdown PauseCause = "shutdown"
)

// A Snapshot describes a saved sandbox to its owner.
type Snapshot struct {
	// ID is the sandbox's own if that is paused.
	ID   string `json:"id"`
	Name string `json:"name,omitempty"`
	Owner
	// Sandbox, PublicID and Profile say what it was made from.
	Sandbox   string `json:"sandbox,omitempty"`
	PublicID  string `json:"public_id,omitempty"`
	Profile   string `json:"profile,omitempty"`
	FilesOnly bool   `json:"files_only,omitempty"`
	// Cause is set only for a paused sandbox.
	Cause   PauseCause `json:"cause,omitempty"`
	Created time.Time  `json:"created"`
	// Expires is zero for one that is kept until it is removed.
	Expires time.Time `json:"expires,omitzero"`
	SizeMiB int64     `json:"size_mib"`
	// Damage says why its record cannot be read.
	Damage string `json:"damage,omitempty"`
}

// OrderSave has a supervisor carry out Order.Save, and is answered with a Reply.
// It needs Protocol 2.
const OrderSave OrderKind = "save"

// A Save asks a supervisor for a snapshot. With a Cause it is a pause, and the
// supervisor exits once the snapshot is on disk.
type Save struct {
	Snapshot
	ForFork       bool `json:"for_fork,omitempty"`
	SecretsOnDisk bool `json:"secrets_on_disk,omitempty"`
	// TooLarge is the answer if the snapshot takes more than MaxMiB. Nil is no bound.
	MaxMiB   int64   `json:"max_mib,omitempty"`
	TooLarge *Result `json:"too_large,omitempty"`
	// Dir asks for only the machine's files, there. An apply prepares profiles with it.
	Dir string `json:"dir,omitempty"`
}

// A Clone is one outcome of Fork. The Result has its ID, and is nil if no answer came.
type Clone struct {
	Result *Result
	Err    error
}

// forkWidth bounds the clones of one Fork that start at once.
const forkWidth = 8

// Fork starts copies of the sandbox that source names as its Target, one for each
// of the start requests, which need only what is their own, such as a name.
func Fork(ctx context.Context, source Request, starts []Request) ([]Clone, error) {
	source.Op, source.ForFork = OpSnapshot, true
	reply, _, err := Ask(ctx, source)
	if err != nil {
		return nil, err
	}
	if len(reply.Snapshots) != 1 {
		return nil, errors.New("the agent's answer has no snapshot")
	}
	id, clones := reply.Snapshots[0].ID, make([]Clone, len(starts))
	var group sync.WaitGroup
	turns := make(chan struct{}, forkWidth)
	for i, start := range starts {
		start.Auth, start.Tenant, start.From = source.Auth, source.Tenant, id
		turns <- struct{}{}
		group.Go(func() {
			clones[i].Result, clones[i].Err = Create(ctx, start, Task{})
			<-turns
		})
	}
	group.Wait()
	// If this fails, the snapshot expires.
	_, _, _ = Ask(context.WithoutCancel(ctx), Request{Op: OpRemoveSnapshot, Target: id, Auth: source.Auth, Tenant: source.Tenant})
	return clones, nil
}
