//go:build linux

package sandbox

import (
	"context"
	"errors"
	"net"
	"os"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/egress"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/egress/eventlog"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/host/access"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/host/capacity"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/host/cgroup"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/sandbox/ledger"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/spec"
)

// host is all that the daemon needs of the machine besides its files, which
// follow package layout. Tests replace it, to run the daemon without root.
type host interface {
	identify(net.Conn) (access.Caller, error)
	measure() (measures, error)
	// prove runs a trial sandbox.
	prove(context.Context, ledger.Recipe) error

	// start runs a supervisor that listens on socket, and does not wait for it.
	start(ctx context.Context, entry ledger.Entry, socket *os.File) error
	// reap kills and removes whatever is left of a sandbox.
	reap(context.Context, ledger.ID) error
	usage(ledger.ID) spec.Usage
	close()

	// attached says whether a sandbox has its link to the egress gateway.
	attached(ledger.ID) bool
	egressEvents(context.Context, eventlog.Query, func(eventlog.Event) error) error
}

// measures are a host's resources at one moment.
type measures struct {
	// shape is all that the host has.
	shape       spec.Shape
	freeDiskMiB int64
	scarce      spec.Scarcity
	// links is how many the gateway's subnet has, and linked lists those who hold
	// one, the containers of engines included.
	links  int
	linked []string
}

// linuxHost is the machine that the daemon runs on.
type linuxHost struct{ units }

func (*linuxHost) identify(conn net.Conn) (access.Caller, error) { return access.Identify(conn) }

func (*linuxHost) measure() (m measures, err error) {
	var diskErr error
	m.shape, err = capacity.Shape()
	_, m.freeDiskMiB, diskErr = capacity.Disk()
	m.scarce = capacity.Scarcest()
	m.links, m.linked = egress.LinkCapacity(), egress.AttachedIDs()
	return m, errors.Join(err, diskErr)
}

func (*linuxHost) prove(ctx context.Context, recipe ledger.Recipe) error {
	return ProveRecipe(ctx, recipe)
}

func (*linuxHost) usage(id ledger.ID) spec.Usage { return cgroup.ServiceUsage(id.Unit()) }

func (*linuxHost) attached(id ledger.ID) bool { return egress.IsAttached(string(id)) }

func (*linuxHost) egressEvents(ctx context.Context, query eventlog.Query, each func(eventlog.Event) error) error {
	return egress.Events(ctx, query, each)
}
