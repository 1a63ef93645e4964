//go:build linux

// Package machine is the contract between a sandbox's supervisor and the
// runtime that isolates it. The supervisor owns the directory, the cgroup, the
// network namespace and everything said to the guest init; a driver only turns
// a Config into a running init and a stream to it.
package machine

import (
	"context"
	"io"
	"os/exec"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/guest/wire"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/host/cgroup"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/host/netns"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/spec"
)

// A Driver boots machines of one runtime.
type Driver interface {
	// Boot starts the guest init. It may return before the init answers. ctx
	// bounds the boot only, not the machine's life.
	Boot(ctx context.Context, config Config) (Machine, error)

	// Clean removes whatever Boot left outside Config.Dir, and unmounts
	// anything inside it. It runs after every sandbox, failed boots included,
	// once the machine's processes are dead: perhaps twice, and perhaps in
	// another process. Only ID, Dir and Runtime are set.
	Clean(config Config) error
}

// Drivers maps the kind of a runtime's record to its driver.
type Drivers map[spec.Kind]Driver

// A Machine is one booted guest.
type Machine interface {
	// Stream carries the wire protocol to the guest init.
	Stream() io.ReadWriteCloser

	// Traits are what the guest init is told that it runs on.
	Traits() wire.Traits

	// Wait blocks until the machine has stopped and its evidence has been
	// delivered. The error holds the runtime's own account of an abnormal
	// end. It is called once.
	Wait() error

	// Kill stops the machine without waiting, and may be called at any time.
	// The supervisor then kills whatever remains in the cgroup.
	Kill()
}

// Config describes the machine to boot.
type Config struct {
	// ID is unique on the host: 12 lower-case hexadecimal digits.
	ID string
	// Dir is an empty directory on disk, for root only, deleted afterwards.
	// The writable layer belongs here.
	Dir string

	// Runtime is the runtime's record. Its bundles are pinned.
	Runtime spec.Record
	// ImageDir holds rootfs.ext4, rootfs.erofs and image.json.
	ImageDir string

	Limits Limits
	Mounts []Mount
	// AllowRoot needs set-user-ID programs to work in the guest.
	AllowRoot bool

	// Netns is the path of a network namespace made for this machine. It is
	// always set, and holds only a loopback interface when Link is nil.
	Netns string
	Link  *Link

	// Start starts cmd inside the machine's cgroup, in place of cmd.Start.
	// Every process of the runtime must go through it, and the runtime must
	// not change the cgroup.
	Start func(cmd *exec.Cmd) error
	// CgroupsPath names that cgroup as an OCI runtime expects, for one that
	// sizes its guest from it.
	CgroupsPath string

	// Workload is set for a runtime that shares the host's kernel.
	Workload cgroup.Workload

	// Evidence is nil unless the profile records evidence from inside. It is safe for
	// concurrent use, and bounds what it stores.
	Evidence func(Event)
}

// Limits are what the machine may use, the runtime's own overhead included.
// The cgroup enforces CPUs and MemoryMiB, the guest init PIDs, and the driver
// DiskMiB.
type Limits struct {
	CPUs      float64
	MemoryMiB int64
	DiskMiB   int64
	PIDs      int64
}

// A Mount shows a host file or directory to the guest, read-only.
type Mount struct {
	Source string
	Target string
}

// A Link is the configured interface in a machine's network namespace.
type Link = netns.Link

// A ForkCounter is a Machine whose init cannot see the process limit being hit.
type ForkCounter interface {
	// ForksRefused is how often the limit has been hit so far.
	ForksRefused() uint64
}
