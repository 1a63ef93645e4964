package resources

import (
	"context"
	"crypto/rand"
	"strings"

	"github.com/hashicorp/terraform-plugin-framework/diag"
	"github.com/hashicorp/terraform-plugin-framework/path"
	"github.com/hashicorp/terraform-plugin-framework/resource"
	"github.com/hashicorp/terraform-plugin-framework/resource/identityschema"
	"github.com/hashicorp/terraform-plugin-framework/tfsdk"
	"github.com/hashicorp/terraform-plugin-framework/types"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/spec"
)

type memberIdentity struct {
	Name types.String `tfsdk:"name"`
	Pool types.String `tfsdk:"pool"`
}

func (*member[M, P]) IdentitySchema(_ context.Context, _ resource.IdentitySchemaRequest, resp *resource.IdentitySchemaResponse) {
	resp.IdentitySchema.Attributes = map[string]identityschema.Attribute{
		"name": identityschema.StringAttribute{RequiredForImport: true, Description: "The resource's name."},
		"pool": identityschema.StringAttribute{OptionalForImport: true, Description: "The pool's name. An import takes the pool from the configuration."},
	}
}

// setMemberIdentity derives the identity from a plan or state.
func setMemberIdentity(ctx context.Context, from tfsdk.State, identity *tfsdk.ResourceIdentity, diags *diag.Diagnostics) {
	var id memberIdentity
	diags.Append(from.GetAttribute(ctx, path.Root("name"), &id.Name)...)
	if pool := rawFields(from.Raw)["pool"]; !pool.IsNull() {
		id.Pool = types.StringValue(stringsIn(rawFields(pool)["name"])[0])
	}
	diags.Append(identity.Set(ctx, id)...)
}

// ImportState takes the name. The next apply fills in the pool, and adopts what
// the hosts have if it matches.
func (r *member[M, P]) ImportState(ctx context.Context, req resource.ImportStateRequest, resp *resource.ImportStateResponse) {
	diags, name := &resp.Diagnostics, req.ID
	if name == "" && req.Identity != nil {
		diags.Append(req.Identity.GetAttribute(ctx, path.Root("name"), &name)...)
	}
	name = strings.TrimSpace(name)
	if err := spec.CheckName(name); err != nil {
		diags.AddError("Invalid import ID", "Import this resource by its name. "+sentence(err))
		return
	}
	diags.Append(resp.State.SetAttribute(ctx, path.Root("name"), name)...)
	diags.Append(resp.State.SetAttribute(ctx, path.Root("id"), rand.Text())...)
	setMemberIdentity(ctx, resp.State, resp.Identity, diags)
}
