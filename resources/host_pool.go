package resources

import (
	"context"
	"crypto/rand"
	"fmt"

	"github.com/hashicorp/terraform-plugin-framework-timeouts/resource/timeouts"
	"github.com/hashicorp/terraform-plugin-framework/diag"
	"github.com/hashicorp/terraform-plugin-framework/resource"
	"github.com/hashicorp/terraform-plugin-framework/types"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/fleet"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/spec"
)

type hostPool struct{ configured }

func newHostPool() resource.Resource { return &hostPool{} }

// poolModel keeps framework values throughout, because a plan has to cope with
// any part of it being unknown.
type poolModel struct {
	Name            types.String   `tfsdk:"name"`
	Hosts           types.Map      `tfsdk:"hosts"`
	Bastion         types.Object   `tfsdk:"bastion"`
	TrustOnFirstUse types.Bool     `tfsdk:"trust_on_first_use"`
	Require         types.Object   `tfsdk:"require"`
	Reserve         types.Object   `tfsdk:"reserve"`
	Rollout         types.Object   `tfsdk:"rollout"`
	Access          types.Object   `tfsdk:"access"`
	Network         types.Object   `tfsdk:"network"`
	Delivery        types.String   `tfsdk:"delivery"`
	Proxy           types.String   `tfsdk:"proxy"`
	CACertificates  types.String   `tfsdk:"ca_certificates"`
	Timeouts        timeouts.Value `tfsdk:"timeouts"`

	ID       types.String `tfsdk:"id"`
	Ref      types.Object `tfsdk:"ref"`
	Status   types.Map    `tfsdk:"status"`
	Facts    types.Map    `tfsdk:"facts"`
	Capacity types.Object `tfsdk:"capacity"`
}

func (m *poolModel) label() string { return fmt.Sprintf("pool %q", m.Name.ValueString()) }

func (m *poolModel) reserve(ctx context.Context, diags *diag.Diagnostics) spec.Shape {
	return or(decode[*shapeModel](ctx, m.Reserve, diags), shapeModel{}).shape(defaultReserve)
}

// specs returns what each host should have, leaving out those for which that is
// not known yet.
func (m *poolModel) specs(ctx context.Context, diags *diag.Diagnostics) map[string]spec.Pool {
	specs := map[string]spec.Pool{}
	if !known(m.Require, m.Reserve, m.Access, m.Proxy, m.CACertificates) {
		return specs
	}
	type requireModel struct {
		shapeModel
		KVM          *bool   `tfsdk:"kvm"`
		Architecture *string `tfsdk:"architecture"`
	}
	require, access := or(decode[*requireModel](ctx, m.Require, diags), requireModel{}), fields(ctx, m.Access)
	pool := spec.Pool{
		Require: spec.Require{KVM: or(require.KVM, false), Architecture: or(require.Architecture, ""), Shape: require.shape(spec.Shape{})},
		Reserve: m.reserve(ctx, diags),
		Access:  spec.Access{Group: text(access["group"]), ReadOnlyGroup: text(access["read_only_group"])},
		Download: spec.Download{
			Proxy:          clean(spec.ParseURL, m.Proxy.ValueStringPointer()),
			CACertificates: clean(spec.ParseCertificates, m.CACertificates.ValueStringPointer()),
		},
	}
	for name, value := range m.Hosts.Elements() {
		if host := fields(ctx, value); known(host["labels"], host["drain"]) {
			pool.Host, pool.Drain, pool.Labels = name, isTrue(host["drain"]), map[string]string{}
			for key, label := range elements(host["labels"]) {
				pool.Labels[key] = text(label)
			}
			specs[name] = pool
		}
	}
	return specs
}

func (m *poolModel) membership(ctx context.Context, memory poolMemory, diags *diag.Diagnostics) fleet.Membership {
	return fleet.Membership{Pool: readPool(ctx, m.Ref, diags), Specs: m.specs(ctx, diags), Adopt: memory.Imported, Orphans: memory.Orphans}
}

func (*hostPool) Metadata(_ context.Context, req resource.MetadataRequest, resp *resource.MetadataResponse) {
	resp.TypeName = req.ProviderTypeName + "_host_pool"
	resp.ResourceBehavior.MutableIdentity = true // hosts come and go
}

// Create saves no state if it fails, as for every resource. Its hosts stay
// unfinished, so that the next try can adopt them.
func (r *hostPool) Create(ctx context.Context, req resource.CreateRequest, resp *resource.CreateResponse) {
	diags := &resp.Diagnostics
	var m poolModel
	if diags.Append(req.Plan.Get(ctx, &m)...); diags.HasError() {
		return
	}
	ctx, cancel := within(ctx, m.Timeouts.Create, changeTimeout, diags)
	defer cancel()
	m.ID = types.StringValue(rand.Text())
	m.planRef(ctx, &poolModel{Ref: types.ObjectNull(refType.AttrTypes)}, diags) // the plan has hidden the hosts
	if pool := r.join(ctx, &m, fleet.Pool{}, poolMemory{}, diags); !diags.HasError() {
		r.shared.Fleet.Finish(ctx, pool, pool.Names())
		diags.Append(resp.State.Set(ctx, &m)...)
		resp.State.Raw = withoutUnknowns(resp.State.Raw)
		m.setIdentity(ctx, resp.Identity, diags)
	}
}

// Update brings hosts in before it takes any out, since an address that leaves
// may be a machine that stays.
func (r *hostPool) Update(ctx context.Context, req resource.UpdateRequest, resp *resource.UpdateResponse) {
	diags := &resp.Diagnostics
	var m, prior poolModel
	diags.Append(req.State.Get(ctx, &prior)...)
	if diags.Append(req.Plan.Get(ctx, &m)...); diags.HasError() {
		return
	}
	ctx, cancel := within(ctx, m.Timeouts.Update, changeTimeout, diags)
	defer cancel()
	m.Ref = m.refWithSettings(ctx)
	m.setIdentity(ctx, resp.Identity, diags)
	memory, before, names := loadPoolMemory(ctx, req.Private, diags), readPool(ctx, prior.Ref, diags), touched(m.Status)
	// Deletions come first, by the old addresses, and may have reached no host.
	memory.Orphans = append(memory.Orphans, r.shared.Fleet.Missed(before.UID)...)
	pool := r.join(ctx, &m, before, memory, diags)
	r.shared.Fleet.Finish(ctx, pool, names)
	// Keep the departing hosts until some other host is ready: they may be the only ones that work.
	if memory.Leaving = memory.departures(before, pool); !diags.HasError() && (len(pool.Hosts) == 0 || countSettled(m.Status) > 0) {
		memory.Leaving = r.cleanDeparted(ctx, fleet.Membership{Pool: pool, Adopt: memory.Imported, SparePods: true}, memory.Leaving, diags)
	}
	memory.Imported = memory.Imported && countSettled(m.Status) < len(pool.Hosts)

	var saving diag.Diagnostics
	memory.save(ctx, resp.Private, &saving)
	saving.Append(resp.State.Set(ctx, &m)...)
	resp.State.Raw = withoutUnknowns(resp.State.Raw)
	diags.Append(saving...)
}

// join rolls the pool out to the hosts that the plan has marked, and fills in
// what it learns of them.
func (r *hostPool) join(ctx context.Context, m *poolModel, before fleet.Pool, memory poolMemory, diags *diag.Diagnostics) fleet.Pool {
	f, members, names := r.shared.Fleet, m.membership(ctx, memory, diags), touched(m.Status)
	members.TrustOnFirstUse = m.TrustOnFirstUse.ValueBool()
	facts := m.Facts.Elements()
	for _, name := range names {
		// A host that failed to join last time is not waited for again.
		host, old := members.Hosts[name], before.Hosts[name]
		host.New = facts[name].IsUnknown() && (placeOf(host) != placeOf(old) || old.HostKey != "")
		members.Hosts[name] = host
	}
	outcome := f.Join(ctx, members, names)
	reportOutcome(m.label(), outcome, diags)
	m.Status = withStatus(m.Status, outcome.Status)
	m.learnFacts(ctx, f, members.Pool, false, diags)

	ref := fields(ctx, m.Ref)
	hosts := elements(ref["hosts"])
	for _, name := range names {
		hostKey, bastionKey := f.Host(members.Pool, name).Keys()
		hosts[name], ref["bastion"] = withKey(ctx, hosts[name], hostKey), withKey(ctx, ref["bastion"], bastionKey)
	}
	ref["hosts"] = types.MapValueMust(refHostType, hosts)
	m.Ref = types.ObjectValueMust(refType.AttrTypes, ref)
	return members.Pool
}

// Read never accepts a new key, whatever trust_on_first_use says: a plan cannot
// pin one.
func (r *hostPool) Read(ctx context.Context, req resource.ReadRequest, resp *resource.ReadResponse) {
	diags := &resp.Diagnostics
	var m poolModel
	if diags.Append(req.State.Get(ctx, &m)...); diags.HasError() {
		return
	}
	m.setIdentity(ctx, resp.Identity, diags)
	memory := loadPoolMemory(ctx, req.Private, diags)
	if memory.Imported && countSettled(m.Status) == 0 {
		return // the host keys and the bastion are in the configuration, which a refresh cannot see
	}
	ctx, cancel := within(ctx, m.Timeouts.Read, readTimeout, diags)
	defer cancel()
	f, members := r.shared.Fleet, m.membership(ctx, memory, diags)
	statuses, unread := f.SurveyMembers(ctx, &members, readStatus(m.Status))
	memory.Orphans = members.Orphans
	memory.save(ctx, resp.Private, diags)
	warnUnread(f, members.Pool, unread, diags)
	m.Status = withStatus(m.Status, statuses)
	m.learnFacts(ctx, f, members.Pool, true, diags)
	diags.Append(resp.State.Set(ctx, &m)...)
}

func (r *hostPool) Delete(ctx context.Context, req resource.DeleteRequest, resp *resource.DeleteResponse) {
	diags := &resp.Diagnostics
	var m poolModel
	if diags.Append(req.State.Get(ctx, &m)...); diags.HasError() {
		return
	}
	ctx, cancel := within(ctx, m.Timeouts.Delete, changeTimeout, diags)
	defer cancel()
	memory := loadPoolMemory(ctx, req.Private, diags)
	members := m.membership(ctx, memory, diags)
	members.DrainTimeout = 0
	r.cleanDeparted(ctx, fleet.Membership{Pool: fleet.Pool{UID: members.UID, Name: members.Name}, Adopt: memory.Imported}, memory.Leaving, diags)
	if left := r.shared.Fleet.Leave(ctx, members, fleet.Pool{}); !removalFailed(ctx, members.Pool, m.label(), left, diags) {
		warnForgotten(members.Pool, left, diags)
	}
}

func countSettled(status types.Map) int {
	settled := 0
	for _, entry := range readStatus(status) {
		if entry.Settled() {
			settled++
		}
	}
	return settled
}
