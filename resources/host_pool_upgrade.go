package resources

import (
	"context"

	"github.com/hashicorp/terraform-plugin-framework/attr"
	"github.com/hashicorp/terraform-plugin-framework/resource"
	"github.com/hashicorp/terraform-plugin-framework/types"
)

// poolSchemaVersion is the version of a pool's Terraform state. Version 1 has no labels in the ref.
const poolSchemaVersion = 2

func (r *hostPool) UpgradeState(ctx context.Context) map[int64]resource.StateUpgrader {
	var current resource.SchemaResponse // attributes have only been added, and those read as null
	r.Schema(ctx, resource.SchemaRequest{}, &current)
	return map[int64]resource.StateUpgrader{1: {PriorSchema: &current.Schema,
		StateUpgrader: func(ctx context.Context, req resource.UpgradeStateRequest, resp *resource.UpgradeStateResponse) {
			var m poolModel
			if resp.Diagnostics.Append(req.State.Get(ctx, &m)...); !resp.Diagnostics.HasError() {
				m.Ref = m.refWithSettings(ctx)
				resp.Diagnostics.Append(resp.State.Set(ctx, &m)...)
			}
		}}}
}

// refWithSettings returns the ref with each host's HostSettings as they are configured.
func (m *poolModel) refWithSettings(ctx context.Context) types.Object {
	configured := m.Hosts.Elements()
	return editHosts(ctx, m.Ref, func(name string, host map[string]attr.Value) {
		for _, setting := range HostSettings {
			host[setting] = fields(ctx, configured[name])[setting]
		}
	})
}
