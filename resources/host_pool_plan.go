package resources

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/hashicorp/terraform-plugin-framework/attr"
	"github.com/hashicorp/terraform-plugin-framework/diag"
	"github.com/hashicorp/terraform-plugin-framework/path"
	"github.com/hashicorp/terraform-plugin-framework/resource"
	"github.com/hashicorp/terraform-plugin-framework/types"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/fleet"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/spec"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/transport"
)

// place is where a host is. A host keeps its place when it is renamed.
type place struct {
	address string
	port    int
}

func placeOf(host fleet.Member) place { return place{strings.ToLower(host.Address), host.Port} }

// hostsByPlace returns the name of the host in each place that is known.
func hostsByPlace(ctx context.Context, hosts types.Map, diags *diag.Diagnostics) map[place]string {
	names, entries := map[place]string{}, hosts.Elements()
	for _, name := range slices.Sorted(maps.Keys(entries)) {
		host := fields(ctx, entries[name])
		if !known(host["address"], host["port"]) {
			continue
		}
		at := placeOf(fleet.Member{Endpoint: readEndpoint(host)})
		if twin, taken := names[at]; taken {
			diags.AddAttributeError(path.Root("hosts").AtMapKey(name).AtName("address"), "Duplicate host",
				fmt.Sprintf("Hosts %q and %q have the same address and port. List the machine once.", twin, name))
		}
		names[at] = name
	}
	return names
}

// ModifyPlan builds the ref, so that other resources see exactly which hosts
// change, and marks the hosts that the apply will touch.
func (r *hostPool) ModifyPlan(ctx context.Context, req resource.ModifyPlanRequest, resp *resource.ModifyPlanResponse) {
	if req.Plan.Raw.IsNull() {
		return
	}
	diags := &resp.Diagnostics
	var m poolModel
	prior := poolModel{ID: types.StringUnknown(), Ref: types.ObjectNull(refType.AttrTypes)}
	if !req.State.Raw.IsNull() {
		diags.Append(req.State.Get(ctx, &prior)...)
	}
	if diags.Append(req.Plan.Get(ctx, &m)...); diags.HasError() {
		return
	}
	m.ID = prior.ID
	m.planRef(ctx, &prior, diags)

	specs, priorSpecs := m.specs(ctx, diags), map[string]spec.Pool{}
	if !req.State.Raw.IsNull() {
		priorSpecs = prior.specs(ctx, diags)
	}
	sameWay := sameFields(ctx, m.Ref, prior.Ref, "name", "bastion")
	hosts, _ := fields(ctx, m.Ref)["hosts"].(types.Map)
	m.Status = planStatus(ctx, m.Ref, prior.Ref, hosts, prior.Status, func(name string) bool {
		want, ok := specs[name]
		return !sameWay || !ok || spec.Hash(want) != spec.Hash(priorSpecs[name])
	})
	m.sumCapacity(ctx, diags)
	if len(loadPoolMemory(ctx, req.Private, diags).Leaving) > 0 { // an unknown value forces the update that cleans those hosts
		m.Capacity = types.ObjectUnknown(totalType.AttrTypes)
	}
	if req.State.Raw.IsNull() {
		r.hideNewHosts(ctx, &m)
	} else {
		m.hideChangedSettings(ctx, prior.Ref)
	}
	diags.Append(resp.Plan.Set(ctx, &m)...)
}

// hideNewHosts keeps the first plan from printing the hosts again for every
// resource. Selectors are checked against a copy, unless two new pools share a name.
func (r *hostPool) hideNewHosts(ctx context.Context, m *poolModel) {
	ref, unknown := fields(ctx, m.Ref), types.MapUnknown(refHostType)
	if other, taken := r.shared.newPools.LoadOrStore(m.Name.ValueString(), ref["hosts"]); taken {
		if hosts, _ := other.(attr.Value); !ref["hosts"].Equal(hosts) {
			r.shared.newPools.Store(m.Name.ValueString(), unknown)
		}
	}
	if len(m.Hosts.Elements()) > 0 {
		ref["hosts"] = unknown
	}
	m.Ref = types.ObjectValueMust(refType.AttrTypes, ref)
}

// hideChangedSettings applies while a ref is partly unknown and may yet prove to
// differ only in HostSettings. The pool's resources would then keep the old ref,
// which must not contradict what their plans have shown.
func (m *poolModel) hideChangedSettings(ctx context.Context, priorRef types.Object) {
	before := elements(fields(ctx, priorRef)["hosts"])
	if known(m.Ref) || !slices.Equal(sortedKeys(m.Hosts), slices.Sorted(maps.Keys(before))) {
		return
	}
	m.Ref = editHosts(ctx, m.Ref, func(name string, host map[string]attr.Value) {
		for _, setting := range HostSettings {
			if !host[setting].Equal(fields(ctx, before[name])[setting]) {
				host[setting] = blank(ctx, refHostType.AttrTypes[setting], true)
			}
		}
	})
}

// planRef sets the ref and the facts. A machine that the prior state knows, by
// whatever name, keeps its pinned key and its facts.
func (m *poolModel) planRef(ctx context.Context, prior *poolModel, diags *diag.Diagnostics) {
	priorRef := fields(ctx, prior.Ref)
	priorHosts, priorRefHosts, priorFacts := prior.Hosts.Elements(), elements(priorRef["hosts"]), prior.Facts.Elements()
	priorNames, formerly := hostsByPlace(ctx, prior.Hosts, diags), map[string]string{}
	for at, name := range hostsByPlace(ctx, m.Hosts, diags) {
		formerly[name] = cmp.Or(priorNames[at], name)
	}
	hosts, facts := m.Hosts.Elements(), map[string]attr.Value{}
	for name, host := range hosts {
		var pinned attr.Value
		facts[name] = types.ObjectUnknown(factsType.AttrTypes)
		if old := formerly[name]; sameMachine(ctx, host, priorHosts[old]) && sameFields(ctx, host, priorHosts[old], "instance_id") {
			pinned = pinnedKey(ctx, priorRefHosts[old])
			if joined(ctx, priorFacts[old]) {
				facts[name] = priorFacts[old]
			}
		}
		hosts[name] = planEndpoint(ctx, refHostType, host, pinned)
	}
	var bastionKey attr.Value
	if !prior.Bastion.IsNull() && sameMachine(ctx, m.Bastion, prior.Bastion) {
		bastionKey = pinnedKey(ctx, priorRef["bastion"])
	}
	if bastionKey == nil && known(m.Hosts) && len(hosts) == 0 { // with no hosts, no connection will learn the bastion's key
		bastionKey = types.StringNull()
	}
	ref := map[string]attr.Value{
		"uid": m.ID, "name": m.Name, "delivery": m.Delivery, "rollout": m.Rollout, "network": m.Network,
		"hosts": types.MapValueMust(refHostType, hosts), "bastion": planEndpoint(ctx, refBastionType, m.Bastion, bastionKey),
	}
	if m.Bastion.IsUnknown() { // it may yet turn out null
		ref["bastion"] = types.ObjectUnknown(refBastionType.AttrTypes)
	}
	m.Facts = types.MapValueMust(factsType, facts)
	if m.Hosts.IsUnknown() {
		ref["hosts"], m.Facts = types.MapUnknown(refHostType), types.MapUnknown(factsType)
	}
	m.Ref = types.ObjectValueMust(refType.AttrTypes, ref)
}

// sameMachine compares two hosts, or bastions, as the configuration gives them.
// Another port is no reason to trust another key.
func sameMachine(ctx context.Context, now, before attr.Value) bool {
	if before == nil || now.IsNull() {
		return false
	}
	a, b := fields(ctx, now), fields(ctx, before)
	key := func(attributes map[string]attr.Value) string {
		return clean(transport.NormalizeHostKey, new(text(attributes["host_key"])))
	}
	return known(a["address"], a["port"], a["host_key"]) && key(a) == key(b) &&
		strings.EqualFold(readEndpoint(a).Address, readEndpoint(b).Address)
}

// pinnedKey returns the key in a part of a ref, or nil if none was learnt.
func pinnedKey(ctx context.Context, endpoint attr.Value) attr.Value {
	if key := fields(ctx, endpoint)["host_key"]; text(key) != "" {
		return key
	}
	return nil
}
