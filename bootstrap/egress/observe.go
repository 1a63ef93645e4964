//go:build linux

package egress

import (
	"context"
	"slices"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/egress/credential"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/egress/filter"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/egress/gateway"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/egress/service"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/egress/uplink"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/host/subject"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/spec"
)

// observation is what all the policies of a pool have in common on a host.
type observation struct {
	differences []string
	// served and loaded are the policies' hashes in the service and in the
	// filter. Each is nil if differences says why it is unknown.
	served, loaded map[string]string
	lockedFirewall error
}

// Observe implements subject.Subject.
func (Subject) Observe(ctx context.Context, record spec.Record) []string {
	want, addresses, err := decode(record)
	if err != nil {
		return []string{err.Error()}
	}
	host := subject.Shared(ctx, spec.Hash(want.Network), func() observation { return observeHost(ctx, addresses, want.Network) })
	hash, differences := spec.Hash(want), slices.Clone(host.differences)
	if stored, err := policies().Get(record.Name); err != nil || spec.Hash(stored) != hash {
		differences = append(differences, "the policy's file is missing or has changed")
	}
	if host.served != nil && host.served[record.Name] != hash {
		differences = append(differences, Unit+" does not have this version of the policy")
	}
	if host.loaded != nil && host.loaded[record.Name] != hash {
		differences = append(differences, "the gateway's nftables rules are not for this version of the policy")
	}
	if len(want.Requests) > 0 {
		differences = append(differences, credential.Differences(ctx, record.Name)...)
	}
	if host.lockedFirewall != nil && needsForwarding(want) {
		differences = append(differences, spec.AsFailure(host.lockedFirewall).Cause)
	}
	return differences
}

// needsForwarding reports whether some of a policy's traffic stays in the
// kernel, and so crosses the host's firewall as forwarded packets.
func needsForwarding(p spec.EgressPolicy) bool {
	return p.Audit || slices.ContainsFunc(p.Allow, func(rule spec.EgressRule) bool { return len(rule.Domains) == 0 })
}

func observeHost(ctx context.Context, addresses gateway.AddressPlan, network spec.Network) observation {
	o := observation{differences: unit().Differences()}
	if status, err := ask(ctx, service.Report, reportTimeout); err != nil {
		o.add(Unit + ": " + err.Error())
	} else if o.served = status.Policies; status.Outdated {
		o.add(Unit + " still runs an earlier agent")
	}
	if err := checkProxy(ctx, network); err != nil {
		o.add(spec.AsFailure(err).Cause)
	}
	if err := uplink.CheckSubnets(addresses); err != nil {
		o.add(err.Error())
	}
	if current, err := theGateway().AddressPlan(); err != nil || current != addresses {
		o.add("the gateway for " + addresses.Subnet.String() + " is missing")
	} else if err := o.observeKernel(ctx, addresses); err != nil {
		o.add(err.Error())
	}
	return o
}

func (o *observation) add(differences ...string) {
	o.differences = append(o.differences, differences...)
}

func (o *observation) observeKernel(ctx context.Context, addresses gateway.AddressPlan) error {
	host, err := uplink.HostAddresses()
	if err != nil {
		return err
	}
	f, err := filter.Open(theGateway())
	if err != nil {
		return err
	}
	defer f.Close()
	if loaded, intact := readLoaded(f); !intact {
		o.add("the gateway's nftables rules are missing or have changed")
	} else if o.loaded = loaded.Policies; !f.HasHost(host) {
		o.add("the gateway's list of the host's addresses is out of date")
	}
	if !gateway.Connected(addresses) {
		o.add("the link " + gateway.UplinkName + " to the gateway is missing or down")
	}
	o.add(slices.Concat(theUplink().Differences(addresses, host), uplink.LegacyDifferences(ctx))...)
	o.lockedFirewall = uplink.CheckLockedFirewalls()
	return nil
}
