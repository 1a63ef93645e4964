package resources

import (
	"context"
	"crypto/rand"
	"strconv"

	"github.com/hashicorp/terraform-plugin-framework/diag"
	"github.com/hashicorp/terraform-plugin-framework/path"
	"github.com/hashicorp/terraform-plugin-framework/resource"
	"github.com/hashicorp/terraform-plugin-framework/tfsdk"
	"github.com/hashicorp/terraform-plugin-framework/types"
	"github.com/hashicorp/terraform-plugin-go/tftypes"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/spec"
)

// ModifyPlan works out the ref, and from it and the last refresh the hosts that
// the apply will touch.
func (r *member[M, P]) ModifyPlan(ctx context.Context, req resource.ModifyPlanRequest, resp *resource.ModifyPlanResponse) {
	diags := &resp.Diagnostics
	prior := r.prior(ctx, req.State, diags)
	before := common{Pool: types.ObjectNull(refType.AttrTypes)}
	if prior != nil {
		before = *P(prior).Common()
	}
	if req.Plan.Raw.IsNull() {
		r.warnOfPaused(ctx, before, types.MapNull(refHostType), diags)
		return
	}
	var now common
	for name, into := range map[string]any{"pool": &now.Pool, "name": &now.Name, "selector": &now.Selector} {
		diags.Append(req.Plan.GetAttribute(ctx, path.Root(name), into)...)
	}
	pool := fields(ctx, now.Pool)
	r.claimName(ctx, text(pool["uid"]), now.Name, req, resp)
	hosts := r.selectHosts(ctx, &now, req.Config, diags)
	r.warnOfPaused(ctx, before, hosts, diags)
	status := func(changed bool) types.Map {
		return planStatus(ctx, now.Pool, before.Pool, hosts, before.Status, func(string) bool { return changed })
	}

	decidable := argumentsKnown(req.Config) && known(pool["network"])
	resp.Plan.Raw = seedComputed(req, decidable && prior != nil)
	if decidable {
		s := &step{ctx: ctx, diags: diags, Shared: r.shared, config: req.Config, private: resp.Private, exists: !req.State.Raw.IsNull()}
		s.pool.Network = readNetwork(ctx, pool["network"], diags)
		r.planModel(s, &resp.Plan, prior, status)
	} else {
		diags.Append(resp.Plan.SetAttribute(ctx, path.Root("status"), status(true))...)
	}
	// Terraform lets a provider keep an argument's old value if the new one means the
	// same. An apply reads the pool from the configuration, and so is never out of date.
	if !now.Pool.Equal(before.Pool) && known(now.Pool) && withoutHostSettings(ctx, now.Pool).Equal(withoutHostSettings(ctx, before.Pool)) {
		planned := rawFields(resp.Plan.Raw)
		planned["pool"] = rawFields(req.State.Raw)["pool"]
		resp.Plan.Raw = tftypes.NewValue(resp.Plan.Raw.Type(), planned)
	}
}

// selectHosts returns the hosts of the pool's ref that get the resource, and
// reports what is wrong with that choice.
func (r *member[M, P]) selectHosts(ctx context.Context, now *common, config tfsdk.Config, diags *diag.Diagnostics) types.Map {
	if !known(now.Selector) {
		return types.MapUnknown(refHostType)
	}
	pool, own := fields(ctx, now.Pool), readSelector(now.Selector)
	if known(now.Name) {
		ref := spec.Ref{Kind: r.kind, Name: now.Name.ValueString()}
		checkSelection(ctx, ref.Label(), own, r.shared.plannedHosts(pool), config.Raw, diags)
		if len(own) > 0 {
			unknownRefs(ctx).Own = own.refText(ref)
		}
	}
	return own.hosts(ctx, pool["hosts"])
}

// planModel sets the computed attributes of a plan whose arguments are known.
func (r *member[M, P]) planModel(s *step, plan *tfsdk.Plan, prior *M, status func(changed bool) types.Map) {
	planned := P(new(M))
	if s.diags.Append(plan.Get(s.ctx, planned)...); s.diags.HasError() {
		return
	}
	now, changed := planned.Common(), true
	now.Ref = types.StringUnknown()
	if identity := planned.Plan(s, prior); identity != nil && !s.postponed {
		now.Ref = r.refValue(now, identity)
		changed = prior == nil || now.parsedRef() != P(prior).Common().parsedRef()
	}
	now.Status = status(changed)
	if outputs, ok := any(planned).(reporter); ok && (changed || !known(now.Status)) {
		outputs.expect(changed)
	}
	plan.Raw = withComputed(s.ctx, tfsdk.State(*plan), planned, s.diags)
}

// claimName keeps two resources from overwriting one record on the hosts, which could
// put a lax policy in a strict one's place. Terraform plans a replacement twice,
// and hands the first plan's private state to the second.
func (r *member[M, P]) claimName(ctx context.Context, uid string, name types.String, req resource.ModifyPlanRequest, resp *resource.ModifyPlanResponse) {
	const key = "claimant"
	diags := &resp.Diagnostics
	claimant, problems := req.Private.GetKey(ctx, key)
	if diags.Append(problems...); claimant == nil {
		claimant = strconv.AppendQuote(nil, rand.Text())
		diags.Append(resp.Private.SetKey(ctx, key, claimant)...)
	}
	if uid != "" && known(name) && !r.shared.Fleet.Claim(uid, r.kind, name.ValueString(), string(claimant)) {
		diags.AddAttributeError(path.Root("name"), "Duplicate name", "Another resource of this pool is also "+
			spec.Ref{Kind: r.kind, Name: name.ValueString()}.Label()+", and a host keeps only one of them. Give each its own name.")
	}
}

func (r *member[M, P]) refValue(c *common, identity any) types.String {
	return types.StringValue(readSelector(c.Selector).refText(spec.Ref{Kind: r.kind, Name: c.Name.ValueString(), Hash: spec.Hash(identity)}))
}

func (c *common) parsedRef() spec.Ref { return clean(spec.ParseRef, c.Ref.ValueStringPointer()) }

// prior returns the model in a state, or nil if there is none or it holds only
// what an import knows.
func (r *member[M, P]) prior(ctx context.Context, state tfsdk.State, diags *diag.Diagnostics) *M {
	if state.Raw.IsNull() || rawFields(state.Raw)["pool"].IsNull() {
		return nil
	}
	prior := new(M)
	if diags.Append(state.Get(ctx, prior)...); diags.HasError() {
		return nil
	}
	return prior
}

// argumentsKnown leaves out the pool, whose unknown parts concern single hosts.
func argumentsKnown(config tfsdk.Config) bool {
	for name, value := range rawFields(config.Raw) {
		if name != "pool" && name != "timeouts" && !value.IsFullyKnown() {
			return false
		}
	}
	return true
}

// seedComputed gives the computed attributes their prior values, or makes them unknown. An
// existing resource always keeps its id.
func seedComputed(req resource.ModifyPlanRequest, keep bool) tftypes.Value {
	planned, prior := rawFields(req.Plan.Raw), rawFields(req.State.Raw)
	for name, attribute := range req.Plan.Schema.GetAttributes() {
		switch {
		case !attribute.IsComputed() || attribute.IsOptional():
		case keep || name == "id" && !req.State.Raw.IsNull():
			planned[name] = prior[name]
		default:
			planned[name] = tftypes.NewValue(planned[name].Type(), tftypes.UnknownValue)
		}
	}
	return tftypes.NewValue(req.Plan.Raw.Type(), planned)
}

// withComputed returns a plan or state with the computed attributes of a model.
// Arguments keep their own spelling, which Terraform insists on.
func withComputed(ctx context.Context, base tfsdk.State, model any, diags *diag.Diagnostics) tftypes.Value {
	result := rawFields(base.Raw)
	diags.Append(base.Set(ctx, model)...)
	fromModel := rawFields(base.Raw)
	for name, attribute := range base.Schema.GetAttributes() {
		if attribute.IsComputed() && !attribute.IsOptional() {
			result[name] = fromModel[name]
		}
	}
	return tftypes.NewValue(base.Raw.Type(), result)
}
