//go:build linux

package supervisor

import (
	"context"
	"os"

	"github.com/vishvananda/netlink"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/egress"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/host/netns"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/runtimes/machine"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/sandbox/ledger"
)

const loopbackIndex = 1

// network is a sandbox's network namespace. An open file holds it, not a mount,
// so it cannot outlive the sandbox's processes.
type network struct {
	namespace *os.File
	// link is nil for a sandbox with no network.
	link *machine.Link
	// probe lists listeners of ours that the guest must be able to reach.
	probe []string
}

func (n *network) open(ctx context.Context, entry ledger.Entry) (err error) {
	if n.namespace, err = newNamespace(); err != nil {
		return err
	}
	policy := entry.Recipe.Profile.Policy
	switch {
	case policy != nil:
		link, err := egress.Attach(ctx, egress.Attachment{ID: string(entry.ID), Policy: policy.Name, Netns: n.path()})
		if err != nil {
			return err
		}
		n.link, n.probe = &link, []string{egress.ProbeAddress(link).String()}
	case entry.Recipe.ImageDir == "" || entry.DeadEnd:
		return n.connectToOwnListener()
	}
	return nil
}

func (n *network) path() string { return netns.Path(n.namespace) }

func newNamespace() (*os.File, error) {
	return netns.New(func() error {
		return netlink.LinkSetUp(&netlink.Device{LinkAttrs: netlink.LinkAttrs{Index: loopbackIndex}})
	})
}
