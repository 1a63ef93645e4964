package resources

import (
	"context"
	"fmt"

	"github.com/hashicorp/terraform-plugin-framework-validators/float64validator"
	"github.com/hashicorp/terraform-plugin-framework/datasource"
	"github.com/hashicorp/terraform-plugin-framework/datasource/schema"
	"github.com/hashicorp/terraform-plugin-framework/path"
	"github.com/hashicorp/terraform-plugin-framework/schema/validator"
	"github.com/hashicorp/terraform-plugin-framework/types"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/fleet"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/spec"
)

type capacitySource struct{ configuredSource }

func newCapacity() datasource.DataSource { return &capacitySource{} }

type capacityModel struct {
	Pool     types.Object `tfsdk:"pool"`
	Selector types.Map    `tfsdk:"selector"`
	shapeModel
	SpareHosts *int                    `tfsdk:"spare_hosts"`
	Fits       *int64                  `tfsdk:"fits"`
	Free       *amounts                `tfsdk:"free"`
	Hosts      map[string]hostCapacity `tfsdk:"hosts"`
}

type hostCapacity struct {
	fleet.Status
	Fits int64   `tfsdk:"fits"`
	Free amounts `tfsdk:"free"`
}

// A data source reports these of each host.
var (
	liveStateAttribute  = schema.StringAttribute{Computed: true, MarkdownDescription: "`ready`, `drained`, `pending`, `failed` or `unreachable`, at this moment."}
	liveReasonAttribute = schema.StringAttribute{Computed: true, MarkdownDescription: "Why the host could not be asked."}
)

func (*capacitySource) Metadata(_ context.Context, req datasource.MetadataRequest, resp *datasource.MetadataResponse) {
	resp.TypeName = req.ProviderTypeName + "_capacity"
}

func (*capacitySource) Schema(_ context.Context, _ datasource.SchemaRequest, resp *datasource.SchemaResponse) {
	defaults := spec.DefaultLimits()
	amount := func(description string, least, fallback int64) schema.Attribute {
		a := amountAttribute(description, least, fallback)
		return schema.Int64Attribute{Optional: true, Validators: a.Validators, MarkdownDescription: a.MarkdownDescription}
	}
	free := schema.ObjectAttribute{Computed: true, AttributeTypes: amountsType.AttrTypes, MarkdownDescription: "What is left for new sandboxes."}
	resp.Schema = schema.Schema{
		MarkdownDescription: "How many sandboxes of a shape fit in a pool now. Hosts use the same calculation as when they admit a sandbox, " +
			"so it respects cgroup limits, `reserve`, drained hosts and running sandboxes. What a running sandbox has written to disk counts on top of its limit. The shape's defaults are those of a profile's `limits`.",
		Attributes: map[string]schema.Attribute{
			"pool":     schema.ObjectAttribute{Required: true, AttributeTypes: refType.AttrTypes, MarkdownDescription: poolDescription},
			"selector": selectorArgument(),
			"cpus": schema.Float64Attribute{Optional: true, Validators: []validator.Float64{float64validator.Between(spec.MinMilliCPUs/1000.0, maxAmount)},
				MarkdownDescription: fmt.Sprintf("CPUs of one sandbox. Defaults to `%g`.", defaults.CPUs())},
			"memory_mib":  amount("Memory of one sandbox in MiB.", 1, defaults.MemoryMiB),
			"disk_mib":    amount("Disk space of one sandbox in MiB.", 1, defaults.DiskMiB),
			"spare_hosts": amount("How many hosts, those with the most room, `fits` leaves out.", 0, 0),
			"fits":        schema.Int64Attribute{Computed: true, MarkdownDescription: "How many such sandboxes fit with the spare hosts down."},
			"free":        free,
			"hosts": schema.MapNestedAttribute{Computed: true, MarkdownDescription: "The same for each host. One that cannot be asked has no room.",
				NestedObject: schema.NestedAttributeObject{Attributes: map[string]schema.Attribute{
					"state":  liveStateAttribute,
					"reason": liveReasonAttribute,
					"fits":   schema.Int64Attribute{Computed: true, MarkdownDescription: "How many such sandboxes fit on the host."},
					"free":   free,
				}}},
		},
	}
}

// selectorArgument is selectorAttribute for a data source.
func selectorArgument() schema.Attribute {
	a := selectorAttribute()
	return schema.MapAttribute{Optional: true, ElementType: a.ElementType, Validators: a.Validators, MarkdownDescription: a.MarkdownDescription}
}

func (d *capacitySource) Read(ctx context.Context, req datasource.ReadRequest, resp *datasource.ReadResponse) {
	diags := &resp.Diagnostics
	var m capacityModel
	if diags.Append(req.Config.Get(ctx, &m)...); diags.HasError() {
		return
	}
	pool, shape := readSelected(ctx, m.Pool, m.Selector, diags), m.shape(spec.DefaultLimits().Shape)
	rooms, unread := d.shared.Fleet.Rooms(ctx, pool)
	warnUnread(d.shared.Fleet, pool, unread, diags)
	var free spec.Shape
	hosts := map[string]hostCapacity{}
	for name, room := range rooms {
		hosts[name] = hostCapacity{Status: room.Status, Fits: room.Fits(shape), Free: amountsOf(room.Free())}
		free = free.Plus(room.Free())
	}
	resp.State.Raw = req.Config.Raw
	diags.Append(resp.State.SetAttribute(ctx, path.Root("fits"), fleet.Fits(rooms, shape, or(m.SpareHosts, 0)))...)
	diags.Append(resp.State.SetAttribute(ctx, path.Root("free"), amountsOf(free))...)
	diags.Append(resp.State.SetAttribute(ctx, path.Root("hosts"), hosts)...)
}
