//go:build linux

package egress

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/egress/filter"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/egress/gateway"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/egress/service"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/egress/uplink"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/host/store"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/host/subject"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/policy"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/spec"
)

// How long the service has to answer before it counts as stuck.
const (
	reportTimeout = 5 * time.Second
	reloadTimeout = 30 * time.Second
)

// Subject manages egress policies. The gateway comes with the first and goes with the last.
type Subject struct{}

// Observe implements subject.Subject.
func (Subject) Observe(ctx context.Context, record spec.Record) []string {
	want, addresses, err := decode(record)
	if err != nil {
		return []string{err.Error()}
	}
	hash, differences := spec.Hash(want), unit.Differences()
	if stored, err := policies.Get(record.Name); err != nil || spec.Hash(stored) != hash {
		differences = append(differences, "the policy's file is missing or has changed")
	}
	if serving, err := ask(ctx, service.Report, reportTimeout); err != nil {
		differences = append(differences, Unit+": "+err.Error())
	} else if serving[record.Name] != hash {
		differences = append(differences, Unit+" does not have this version of the policy")
	}
	if err := uplink.CheckSubnets(addresses); err != nil {
		differences = append(differences, err.Error())
	}
	if current, err := theGateway.AddressPlan(); err != nil || current != addresses {
		return append(differences, "the gateway for "+addresses.Subnet.String()+" is missing")
	}
	return append(differences, observeKernel(ctx, addresses, record.Name, hash)...)
}

func observeKernel(ctx context.Context, addresses gateway.AddressPlan, name, hash string) (differences []string) {
	host, err := uplink.HostAddresses()
	if err != nil {
		return []string{err.Error()}
	}
	f, err := filter.Open(theGateway)
	if err != nil {
		return []string{err.Error()}
	}
	defer f.Close()
	switch loaded, intact := readLoaded(f); {
	case !intact:
		differences = append(differences, "the gateway's nftables rules are missing or have changed")
	case loaded.Policies[name] != hash:
		differences = append(differences, "the gateway's nftables rules are not for this version of the policy")
	case !f.HasHost(host):
		differences = append(differences, "the gateway's list of the host's addresses is out of date")
	}
	if !gateway.Connected(addresses) {
		differences = append(differences, "the link "+gateway.UplinkName+" to the gateway is missing or down")
	}
	return slices.Concat(differences, uplink.Differences(addresses, host), uplink.LegacyDifferences(ctx))
}

// Apply implements subject.Subject.
func (Subject) Apply(ctx context.Context, job *subject.Job) (spec.Result, error) {
	name := job.Record.Name
	want, addresses, err := decode(job.Record)
	if err != nil {
		return spec.Result{}, err
	}
	if err := uplink.CheckSubnets(addresses); err != nil {
		return spec.Result{}, spec.Fail("choose the sandboxes' addresses", err, "Set network.subnet on the pool to a range that its hosts do not use.")
	}
	if err := checkLoadable(name, want); err != nil {
		return spec.Result{}, spec.Fail("check the policy", err, "")
	}
	if err := errors.Join(policies.Save(name, want), store.WriteJSON(networkFile, network{spec.Format, addresses.Subnet}, 0o644)); err != nil {
		return spec.Result{}, spec.Fail("store the policy", err, "")
	}
	job.Progress("loading the filter")
	if err := enforce(ctx); err != nil {
		return spec.Result{}, err
	}
	if err := prove(ctx, name); err != nil {
		return spec.Result{}, spec.Fail("prove the policy", err, "Read `journalctl -u "+Unit+"` on the host.")
	}
	return spec.Result{}, nil
}

// Remove implements subject.Subject.
func (Subject) Remove(ctx context.Context, record spec.Record) error {
	if err := policies.Remove(record.Name); err != nil {
		return err
	}
	remaining, err := policies.All()
	if err != nil {
		return err
	}
	if len(remaining) == 0 {
		return uninstall(ctx)
	}
	return enforce(ctx)
}

// Sweep implements subject.Sweeper.
func (Subject) Sweep(ctx context.Context) error { return uninstall(ctx) }

// enforce returns once the kernel and the service both follow the catalog.
func enforce(ctx context.Context) error {
	if err := install(ctx); err != nil {
		return spec.Fail("set up the gateway", err, "")
	}
	if err := unit.Install(ctx, false); err != nil {
		return err
	}
	if _, err := ask(ctx, service.Reload, reloadTimeout); err == nil {
		return nil
	}
	if err := unit.Install(ctx, true); err != nil {
		return err
	}
	if _, err := ask(ctx, service.Reload, reloadTimeout); err != nil {
		return spec.Fail("reload "+Unit, err, "")
	}
	return nil
}

func ask(ctx context.Context, request service.Request, timeout time.Duration) (map[string]string, error) {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	return service.Ask(ctx, theGateway, request)
}

func decode(record spec.Record) (spec.EgressPolicy, gateway.AddressPlan, error) {
	want, err := spec.Decode[spec.EgressPolicy](record)
	if err != nil {
		return want, gateway.AddressPlan{}, err
	}
	subnet, err := spec.ParseSubnet(want.Network.Subnet)
	return want, addressPlanFor(subnet), err
}

// checkLoadable keeps a policy out of the catalog that would harm the others there.
func checkLoadable(name string, want spec.EgressPolicy) error {
	others, err := policies.All()
	if err != nil {
		return err
	}
	for other := range others {
		if other != name && gateway.Group(other) == gateway.Group(name) {
			return fmt.Errorf("its name has the same hash as %q: rename one of them", other)
		}
	}
	compiled, err := policy.Compile(want)
	if err == nil {
		_, err = compiled.Table()
	}
	return err
}
