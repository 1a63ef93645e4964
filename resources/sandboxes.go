package resources

import (
	"context"

	"github.com/hashicorp/terraform-plugin-framework/attr"
	"github.com/hashicorp/terraform-plugin-framework/datasource"
	"github.com/hashicorp/terraform-plugin-framework/datasource/schema"
	"github.com/hashicorp/terraform-plugin-framework/path"
	"github.com/hashicorp/terraform-plugin-framework/types"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/fleet"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/spec"
)

type sandboxesSource struct{ configuredSource }

func newSandboxes() datasource.DataSource { return &sandboxesSource{} }

type sandboxesModel struct {
	Pool     types.Object `tfsdk:"pool"`
	Selector types.Map    `tfsdk:"selector"`
	sandboxCounts
	Hosts map[string]hostSandboxes `tfsdk:"hosts"`
}

type hostSandboxes struct {
	fleet.Status
	sandboxCounts
}

// sandboxCounts is what runs on one host, or on all.
type sandboxCounts struct {
	Running  int64                    `tfsdk:"running"`
	Warm     int64                    `tfsdk:"warm"`
	Profiles map[string]profileCounts `tfsdk:"profiles"`
	Tenants  map[string]tenantCounts  `tfsdk:"tenants"`
}

type profileCounts struct {
	Running int64 `tfsdk:"running"`
	Warm    int64 `tfsdk:"warm"`
}

type tenantCounts struct {
	Running int64 `tfsdk:"running"`
	amounts
}

func newSandboxCounts() sandboxCounts {
	return sandboxCounts{Profiles: map[string]profileCounts{}, Tenants: map[string]tenantCounts{}}
}

// add leaves out any name that no resource could have, since a host is not
// trusted. That includes the "" under which it counts the sandboxes of Unix users.
func (c *sandboxCounts) add(load spec.Load) {
	count := func(n int) int64 { return int64(min(max(n, 0), maxAmount)) }
	for name, profile := range load.Profiles {
		if sum := c.Profiles[name]; spec.CheckName(name) == nil {
			c.Profiles[name] = profileCounts{sum.Running + count(profile.Running), sum.Warm + count(profile.Warm)}
			c.Running, c.Warm = c.Running+count(profile.Running), c.Warm+count(profile.Warm)
		}
	}
	for name, tenant := range load.Tenants {
		if sum := c.Tenants[name]; spec.CheckName(name) == nil {
			reserved := spec.Shape{MilliCPUs: spec.MilliCPUs(sum.CPUs), MemoryMiB: sum.MemoryMiB, DiskMiB: sum.DiskMiB}
			c.Tenants[name] = tenantCounts{sum.Running + count(tenant.Running), amountsOf(reserved.Plus(tenant.Reserved))}
		}
	}
}

func (*sandboxesSource) Metadata(_ context.Context, req datasource.MetadataRequest, resp *datasource.MetadataResponse) {
	resp.TypeName = req.ProviderTypeName + "_sandboxes"
}

func countAttributes() map[string]schema.Attribute {
	mapOf := func(description string, attributes map[string]attr.Type) schema.Attribute {
		attributes["running"] = types.Int64Type
		return schema.MapAttribute{Computed: true, ElementType: types.ObjectType{AttrTypes: attributes}, MarkdownDescription: description}
	}
	return map[string]schema.Attribute{
		"running":  schema.Int64Attribute{Computed: true, MarkdownDescription: "How many sandboxes are in use."},
		"warm":     schema.Int64Attribute{Computed: true, MarkdownDescription: "How many unused sandboxes are kept ready."},
		"profiles": mapOf("The same counts for each profile.", map[string]attr.Type{"warm": types.Int64Type}),
		"tenants": mapOf("For each tenant, how many sandboxes it runs and what they reserve.",
			map[string]attr.Type{"cpus": types.Float64Type, "memory_mib": types.Int64Type, "disk_mib": types.Int64Type}),
	}
}

func (*sandboxesSource) Schema(_ context.Context, _ datasource.SchemaRequest, resp *datasource.SchemaResponse) {
	host, attributes := countAttributes(), countAttributes()
	host["state"], host["reason"] = liveStateAttribute, liveReasonAttribute
	attributes["pool"] = schema.ObjectAttribute{Required: true, AttributeTypes: refType.AttrTypes, MarkdownDescription: poolDescription}
	attributes["selector"] = selectorArgument()
	attributes["hosts"] = schema.MapNestedAttribute{Computed: true, NestedObject: schema.NestedAttributeObject{Attributes: host},
		MarkdownDescription: "The same for each host. One that cannot be asked counts nothing, so check its `state` before you trust a zero."}
	resp.Schema = schema.Schema{Attributes: attributes,
		MarkdownDescription: "What runs in a pool now, by host, profile and tenant. A login in the pool's `read_only_group` is enough."}
}

func (d *sandboxesSource) Read(ctx context.Context, req datasource.ReadRequest, resp *datasource.ReadResponse) {
	diags, m := &resp.Diagnostics, sandboxesModel{sandboxCounts: newSandboxCounts(), Hosts: map[string]hostSandboxes{}}
	diags.Append(req.Config.GetAttribute(ctx, path.Root("pool"), &m.Pool)...)
	if diags.Append(req.Config.GetAttribute(ctx, path.Root("selector"), &m.Selector)...); diags.HasError() {
		return
	}
	pool := readSelected(ctx, m.Pool, m.Selector, diags)
	rooms, unread := d.shared.Fleet.Rooms(ctx, pool)
	warnUnread(d.shared.Fleet, pool, unread, diags)
	for name, room := range rooms {
		host := hostSandboxes{room.Status, newSandboxCounts()}
		host.add(room.Load)
		m.add(room.Load)
		m.Hosts[name] = host
	}
	diags.Append(resp.State.Set(ctx, &m)...)
}
