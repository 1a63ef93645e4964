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
	if req.Plan.Raw.IsNull() {
		return
	}
	diags := &resp.Diagnostics
	prior := r.prior(ctx, req.State, diags)
	before := common{Pool: types.ObjectNull(refType.AttrTypes)}
	if prior != nil {
		before = *P(prior).Common()
	}
	var pool types.Object
	diags.Append(req.Plan.GetAttribute(ctx, path.Root("pool"), &pool)...)
	network := fields(ctx, pool)["network"]
	r.claimName(ctx, text(fields(ctx, pool)["uid"]), req, resp)

	decidable := argumentsKnown(req.Config) && known(network)
	resp.Plan.Raw = seedComputed(req, decidable && prior != nil)
	if !decidable {
		diags.Append(resp.Plan.SetAttribute(ctx, path.Root("status"), planStatus(ctx, pool, before.Pool, before.Status, everyHost))...)
		return
	}
	planned := P(new(M))
	if diags.Append(resp.Plan.Get(ctx, planned)...); diags.HasError() {
		return
	}
	s := &step{ctx: ctx, diags: diags, Shared: r.shared, exists: !req.State.Raw.IsNull()}
	s.pool.Network = readNetwork(ctx, network, diags)
	now := planned.Common()
	now.Ref = types.StringUnknown()
	if identity := planned.Plan(s, prior); identity != nil && !s.postponed {
		now.Ref = types.StringValue(r.ref(now, identity).String())
	}
	changed := now.Ref.IsUnknown() || !now.Ref.Equal(before.Ref)
	now.Status = planStatus(ctx, pool, before.Pool, before.Status, func(string) bool { return changed })
	if outputs, ok := any(planned).(reporter); ok && (changed || !known(now.Status)) {
		outputs.expect(changed)
	}
	resp.Plan.Raw = withComputed(ctx, tfsdk.State(resp.Plan), planned, diags)
}

// claimName keeps two resources from taking turns at one record, which could
// put a lax policy in a strict one's place. Terraform plans a replacement twice,
// and hands the first plan's private state to the second.
func (r *member[M, P]) claimName(ctx context.Context, uid string, req resource.ModifyPlanRequest, resp *resource.ModifyPlanResponse) {
	const key = "claimant"
	diags := &resp.Diagnostics
	var name types.String
	diags.Append(req.Plan.GetAttribute(ctx, path.Root("name"), &name)...)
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

func everyHost(string) bool { return true }

func (r *member[M, P]) ref(c *common, identity any) spec.Ref {
	return spec.Ref{Kind: r.kind, Name: c.Name.ValueString(), Hash: spec.Hash(identity)}
}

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

// seedComputed gives the computed attributes their prior values, or makes them
// unknown. The token always stays.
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
