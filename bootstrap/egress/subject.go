//go:build linux

package egress

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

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

// Apply implements subject.Subject.
func (Subject) Apply(ctx context.Context, job *subject.Job) (spec.Result, error) {
	name := job.Record.Name
	want, addresses, err := decode(job.Record)
	if err != nil {
		return spec.Result{}, err
	}
	overlap := uplink.CheckSubnets(addresses)
	if overlap != nil {
		overlap = spec.Fail("choose the sandboxes' addresses", overlap, "Set network.subnet on the pool to a range that its hosts do not use.")
		// A route that has appeared since must not keep new rules from the sandboxes that are running.
		if stored, _ := storedSubnet(); stored != addresses.Subnet {
			return spec.Result{}, overlap
		}
	}
	if err := checkLoadable(name, want); err != nil {
		return spec.Result{}, spec.Fail("check the policy", err, "")
	}
	if err := errors.Join(policies().Save(name, want), storeSubnet(addresses.Subnet)); err != nil {
		return spec.Result{}, spec.Fail("store the policy", err, "")
	}
	job.Progress("loading the filter")
	// The proxy is ready before the service hands it a connection. If it fails, the rules still take effect.
	inspection := syncInspection(ctx, want)
	if err := cmp.Or(enforce(ctx), inspection, overlap); err != nil {
		return spec.Result{}, err
	}
	return resultOf(want), checkWayOut(ctx, job, want)
}

// checkWayOut fails if what a policy allows would not get through, or what it refuses would.
func checkWayOut(ctx context.Context, job *subject.Job, want spec.EgressPolicy) error {
	// The kernel and the service have both confirmed the policy, so a host that is full needs no more proof.
	if err := prove(ctx, job.Record.Name); errors.Is(err, ErrNoLink) || store.IsFull(err) {
		job.Progress("no room for a test namespace: %v", err)
	} else if err != nil {
		return spec.Fail("prove the policy", err, "Read `journalctl -u "+Unit+"` on the host.")
	}
	if needsForwarding(want) {
		if err := uplink.CheckLockedFirewalls(); err != nil {
			return err
		}
	}
	return logInToProxy(ctx, want.Network, job.Secrets)
}

// Restricts implements subject.Restrictor.
func (Subject) Restricts(job *subject.Job) bool {
	if job.Previous == nil {
		return false
	}
	var compiled [2]*policy.Policy
	for i, record := range []spec.Record{*job.Previous, job.Record} {
		text, err := spec.Decode[spec.EgressPolicy](record)
		if err == nil {
			compiled[i], err = policy.Compile(text)
		}
		if err != nil {
			return false
		}
	}
	return len(compiled[0].Gains(compiled[1])) > 0
}

// Remove implements subject.Subject.
func (Subject) Remove(ctx context.Context, record spec.Record) error {
	if err := policies().Remove(record.Name); err != nil {
		return err
	}
	inspection := syncInspection(ctx, spec.EgressPolicy{})
	remaining, err := policies().All()
	if err != nil {
		return err
	}
	if len(remaining) == 0 {
		return errors.Join(inspection, uninstall(ctx))
	}
	return errors.Join(inspection, enforce(ctx))
}

// Sweep implements subject.Sweeper.
func (Subject) Sweep(ctx context.Context) error { return uninstall(ctx) }

// enforce returns once the kernel and the service both follow the catalog.
func enforce(ctx context.Context) error {
	outdated := awaitQuiet(ctx)
	if err := install(ctx); err != nil {
		return spec.Fail("set up the gateway", err, "")
	}
	if err := unit().Install(ctx, outdated); err != nil {
		return err
	}
	if _, err := ask(ctx, service.Reload, reloadTimeout); err == nil {
		return nil
	}
	if err := unit().Install(ctx, true); err != nil {
		return err
	}
	if _, err := ask(ctx, service.Reload, reloadTimeout); err != nil {
		return spec.Fail("reload "+Unit, err, "")
	}
	return nil
}

func ask(ctx context.Context, request service.Request, timeout time.Duration) (service.Status, error) {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	return service.Ask(ctx, theGateway(), request, service.Arguments{})
}

func decode(record spec.Record) (spec.EgressPolicy, gateway.AddressPlan, error) {
	want, err := spec.Decode[spec.EgressPolicy](record)
	if err != nil {
		return want, gateway.AddressPlan{}, err
	}
	addresses, err := chooseAddresses(want.Network)
	return want, addresses, err
}

// checkLoadable keeps a policy out of the catalog that would harm the others there.
func checkLoadable(name string, want spec.EgressPolicy) error {
	others, err := policies().All()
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
