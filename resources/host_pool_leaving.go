package resources

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"sync"

	"github.com/hashicorp/terraform-plugin-framework/diag"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/fleet"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/spec"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/transport"
)

// poolMemory is a pool's private state: work that outlasts one apply.
type poolMemory struct {
	// Imported holds until every host has been taken over.
	Imported bool `json:"imported,omitempty"`
	// Leaving lists hosts that are no longer in the pool, and still to be cleaned.
	Leaving []departure `json:"leaving,omitempty"`
	// Orphans carries fleet.Membership.Orphans from a refresh to its apply, which
	// does not connect to the hosts that knew of them.
	Orphans []string `json:"orphans,omitempty"`
}

type departure struct {
	Name    string              `json:"name"`
	Host    transport.Endpoint  `json:"host"`
	Bastion *transport.Endpoint `json:"bastion,omitempty"`
}

const memoryKey = "memory_v1"

// privateState is the framework's, whose type is not exported.
type privateState interface {
	GetKey(ctx context.Context, key string) ([]byte, diag.Diagnostics)
	SetKey(ctx context.Context, key string, value []byte) diag.Diagnostics
}

func loadPoolMemory(ctx context.Context, private privateState, diags *diag.Diagnostics) (memory poolMemory) {
	data, problems := private.GetKey(ctx, memoryKey)
	if diags.Append(problems...); len(data) > 0 {
		if err := json.Unmarshal(data, &memory); err != nil {
			diags.AddError("Cannot read the pool's private state", sentence(err))
		}
	}
	return memory
}

func (m poolMemory) save(ctx context.Context, private privateState, diags *diag.Diagnostics) {
	data, _ := json.Marshal(m) // plain data
	diags.Append(private.SetKey(ctx, memoryKey, data)...)
}

// departures lists the hosts whose place is no longer in the pool.
func (m poolMemory) departures(before, now fleet.Pool) []departure {
	all := slices.Clone(m.Leaving)
	for _, name := range before.Names() {
		all = append(all, departure{Name: name, Host: before.Hosts[name].Endpoint, Bastion: before.Bastion})
	}
	kept := map[place]bool{}
	for _, host := range now.Hosts {
		kept[placeOf(host)] = true
	}
	return slices.DeleteFunc(all, func(d departure) bool { return kept[placeOf(fleet.Member{Endpoint: d.Host})] })
}

// cleanDeparted cleans the hosts that have left a pool, and returns those that have to
// wait for a later apply. A host that cannot be cleaned is forgotten.
func (r *hostPool) cleanDeparted(ctx context.Context, staying fleet.Membership, leaving []departure, diags *diag.Diagnostics) (waiting []departure) {
	f, pool, results := r.shared.Fleet, staying.Pool, make([]fleet.Failures, len(leaving))
	var wg sync.WaitGroup
	for i, d := range leaving {
		departing := staying
		departing.Pool = d.pool(pool)
		wg.Go(func() { results[i] = f.Leave(ctx, departing, pool) })
	}
	wg.Wait()
	// A refused login is blamed on the host only if the same credentials work on another.
	credentialsWork := sync.OnceValue(func() bool { return f.HasRoot(ctx, pool) })
	forgotten, retried := fleet.Failures{}, fleet.Failures{}
	for i, d := range leaving {
		switch failure := results[i][d.Name]; {
		case failure == nil:
		case failure.Code == spec.Waiting:
			waiting = append(waiting, d)
		case failure.Code == spec.Busy || failure.Code == spec.TooNew || failure.Code == spec.HasPods || ctx.Err() != nil,
			failure.Code == spec.Denied && len(pool.Hosts) > 0 && !credentialsWork():
			retried[d.Name], waiting = failure, append(waiting, d)
		default:
			forgotten[d.Name] = failure
		}
	}
	if len(retried) > 0 {
		diags.AddError(fmt.Sprintf("Could not remove %s from pool %q", countHosts(len(retried)), pool.Name), retried.String()+"\n\nThe next apply tries again.")
	}
	warnForgotten(pool, forgotten, diags)
	return waiting
}

// pool returns a pool that has only the departing host.
func (d departure) pool(of fleet.Pool) fleet.Pool {
	of.Hosts, of.Bastion, of.TrustOnFirstUse = map[string]fleet.Member{d.Name: {Endpoint: d.Host}}, d.Bastion, false
	return of
}
