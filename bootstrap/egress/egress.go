//go:build linux

// Package egress puts network namespaces under egress policies.
//
// Each namespace gets one link, to a gateway (package gateway) where nftables
// refuses whatever the policy does not open (filter). A service (service)
// resolves names and checks the name in each connection, keeps the host's side
// of the way out in repair (uplink), and writes the log (eventlog).
package egress

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"math"
	"net/netip"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"time"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/egress/eventlog"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/egress/filter"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/egress/gateway"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/egress/service"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/host/netns"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/host/store"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/spec"
)

const (
	// Unit runs the gateway's service.
	Unit = "sandfleet-egress.service"

	// bootWait is how long Attach waits for a gateway that is still starting.
	bootWait = 20 * time.Second
)

var idPattern = regexp.MustCompile(`^\w[\w.-]*$`)

// Attachment is a namespace under a policy. Callers set ID, Policy, Netns and, for a pod, ClusterDNS.
type Attachment = gateway.Attachment

// ProbeAddress is a listener in the gateway that accepts TCP connections from
// the link under any policy.
func ProbeAddress(link netns.Link) netip.AddrPort {
	return netip.AddrPortFrom(link.Resolver, filter.ResolverPort)
}

// Attach leaves a configured interface in the namespace, and brings up its
// loopback. It needs root, and does not need the service to be running.
func Attach(ctx context.Context, a Attachment) (netns.Link, error) {
	if err := errors.Join(checkID(a.ID), checkInstalled(a.Policy)); err != nil {
		return netns.Link{}, err
	}
	addresses, err := awaitGateway(ctx)
	if err != nil {
		return netns.Link{}, spec.Fail("reach the egress gateway", err, "See why with `systemctl status "+Unit+"`, or apply again.")
	}
	attached, err := theGateway().Attach(a)
	if err != nil {
		return netns.Link{}, spec.Fail("attach "+a.Netns, err, "")
	}
	link := netns.Link{Interface: gateway.InterfaceName, MAC: attached.MAC().String(), MTU: gateway.MTU, Addresses: addresses.Inner(attached.Slot)}
	for _, outer := range addresses.Outer(attached.Slot) {
		link.Gateways = append(link.Gateways, outer.Addr())
	}
	link.Resolver = link.Gateways[0]
	return link, nil
}

func awaitGateway(ctx context.Context) (gateway.AddressPlan, error) {
	ctx, cancel := context.WithTimeout(ctx, bootWait)
	defer cancel()
	for {
		addresses, err := theGateway().AddressPlan()
		if !errors.Is(err, fs.ErrNotExist) {
			return addresses, err
		}
		select {
		case <-ctx.Done():
			return addresses, errors.New("it has not started")
		case <-time.After(50 * time.Millisecond):
		}
	}
}

// Detach removes the interface. It succeeds if there is none.
func Detach(ctx context.Context, id string) error {
	if err := checkID(id); err != nil {
		return err
	}
	feed := filepath.Join(feedDir(), id)
	if _, err := os.Lstat(feed); err == nil {
		// The feed's reader keeps the file open, and still needs the last count of
		// dropped events. If the service is down, that reader finds out by itself.
		_, _ = ask(ctx, service.AccountAll, reportTimeout)
	}
	return errors.Join(theGateway().Detach(id), store.Remove(feed))
}

// ErrNoLink means that Attach found every link in use.
var ErrNoLink = gateway.ErrNoLink

// LinkCapacity is how many namespaces can be attached at once. It is
// math.MaxInt while the host has no gateway.
func LinkCapacity() int {
	addresses, err := theGateway().AddressPlan()
	if err != nil {
		return math.MaxInt
	}
	return addresses.Links()
}

// IsAttached turns false when the gateway is rebuilt, which cuts every link.
func IsAttached(id string) bool { return checkID(id) == nil && theGateway().Has(id) }

// Attached lists the attachments.
func Attached() ([]Attachment, error) { return theGateway().Attachments() }

// Events passes the selected part of the log to each, oldest first. It needs root.
func Events(ctx context.Context, q eventlog.Query, each func(eventlog.Event) error) error {
	return eventlog.Read(ctx, logDir(), q, each)
}

// Counters returns each policy's totals of allowed and refused traffic.
func Counters() (eventlog.Counters, error) { return eventlog.ReadCounters(logDir()) }

func checkID(id string) error {
	if len(id) > 128 || !idPattern.MatchString(id) {
		return fmt.Errorf("%q is not a valid ID: use up to 128 letters, digits, '_', '.' and '-', starting with a letter or digit", id)
	}
	return nil
}

func checkInstalled(name string) error {
	if !policies().Has(name) {
		return spec.Fail("find the egress policy", fmt.Errorf("this host has none named %q", name), "`sandfleet status` lists those that it has.")
	}
	return nil
}

// CheckKnown accepts the name of a policy that is installed, or that appears in the log.
func CheckKnown(name string) error {
	counters, _ := Counters() // if they cannot be read, only the catalog is checked
	if _, logged := counters.Policies[name]; logged {
		return nil
	}
	return checkInstalled(name)
}

// Policies lists the names of this host's policies.
func Policies() []string {
	all, _ := policies().All()
	return slices.Sorted(maps.Keys(all))
}
