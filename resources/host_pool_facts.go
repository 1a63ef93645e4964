package resources

import (
	"context"

	"github.com/hashicorp/terraform-plugin-framework/attr"
	"github.com/hashicorp/terraform-plugin-framework/diag"
	"github.com/hashicorp/terraform-plugin-framework/resource/schema"
	"github.com/hashicorp/terraform-plugin-framework/types"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/fleet"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/spec"
)

var (
	factsType = types.ObjectType{AttrTypes: map[string]attr.Type{
		"architecture": types.StringType, "kernel": types.StringType, "kvm": types.BoolType, "advisories": types.ListType{ElemType: types.StringType},
		"cpus": types.Float64Type, "memory_mib": types.Int64Type, "disk_mib": types.Int64Type,
	}}
	totalType = types.ObjectType{AttrTypes: map[string]attr.Type{
		"hosts": types.Int64Type, "cpus": types.Float64Type, "memory_mib": types.Int64Type, "disk_mib": types.Int64Type,
	}}
)

func amountResults() map[string]schema.Attribute {
	return map[string]schema.Attribute{
		"cpus":       schema.Float64Attribute{Computed: true, MarkdownDescription: "CPUs."},
		"memory_mib": schema.Int64Attribute{Computed: true, MarkdownDescription: "Memory in MiB."},
		"disk_mib":   schema.Int64Attribute{Computed: true, MarkdownDescription: "Size in MiB of the filesystem under `/var/lib/sandfleet`."},
	}
}

func factsAttribute() schema.Attribute {
	attributes := amountResults()
	attributes["architecture"] = schema.StringAttribute{Computed: true, MarkdownDescription: "`amd64` or `arm64`."}
	attributes["kernel"] = schema.StringAttribute{Computed: true, MarkdownDescription: "The kernel's release."}
	attributes["kvm"] = schema.BoolAttribute{Computed: true, MarkdownDescription: "Whether `/dev/kvm` answers. Only a runtime's proof shows that a guest boots."}
	attributes["advisories"] = schema.ListAttribute{Computed: true, ElementType: types.StringType,
		MarkdownDescription: "What Firecracker's production checklist advises against, each starting with `smt:`, `ksm:`, `swap:` or `cpu:`. sandfleet changes none of them."}
	return schema.MapNestedAttribute{Computed: true, NestedObject: schema.NestedAttributeObject{Attributes: attributes},
		MarkdownDescription: "What each host has, within its cgroup's limits, by the host's name. The values are zero or empty until the host has joined."}
}

func totalAttributes() map[string]schema.Attribute {
	attributes := amountResults()
	attributes["hosts"] = schema.Int64Attribute{Computed: true, MarkdownDescription: "How many hosts count."}
	return attributes
}

// objectOf is an object with a shape's attributes, and some more.
func objectOf(of types.ObjectType, shape spec.Shape, attributes map[string]attr.Value) types.Object {
	attributes["cpus"] = types.Float64Value(shape.CPUs())
	attributes["memory_mib"], attributes["disk_mib"] = types.Int64Value(shape.MemoryMiB), types.Int64Value(shape.DiskMiB)
	return types.ObjectValueMust(of.AttrTypes, attributes)
}

func factsEntry(facts spec.Facts) attr.Value {
	advisories := []attr.Value{}
	for _, advisory := range facts.Advisories {
		advisories = append(advisories, types.StringValue(advisory))
	}
	return objectOf(factsType, facts.Shape, map[string]attr.Value{
		"architecture": types.StringValue(facts.Architecture), "kernel": types.StringValue(facts.Kernel),
		"kvm": types.BoolValue(facts.KVM), "advisories": types.ListValueMust(types.StringType, advisories),
	})
}

// joined says that an entry of facts is of a host that has been in the pool.
func joined(ctx context.Context, entry attr.Value) bool {
	return entry != nil && text(fields(ctx, entry)["architecture"]) != ""
}

// learnFacts takes the facts of the hosts that are in the pool: all of them at
// a refresh, and at an apply only those that the plan left unknown.
func (m *poolModel) learnFacts(ctx context.Context, f *fleet.Fleet, pool fleet.Pool, refresh bool, diags *diag.Diagnostics) {
	entries := m.Facts.Elements()
	for name := range pool.Hosts {
		if known(entries[name]) && !refresh {
			continue
		}
		if !known(entries[name]) {
			entries[name] = factsEntry(spec.Facts{})
		}
		if report := f.Host(pool, name).Seen(); report != nil && report.InPool(pool.UID) {
			entries[name] = factsEntry(report.Facts)
		}
	}
	m.Facts = types.MapValueMust(factsType, entries)
	m.sumCapacity(ctx, diags)
}

func (m *poolModel) sumCapacity(ctx context.Context, diags *diag.Diagnostics) {
	m.Capacity = types.ObjectUnknown(totalType.AttrTypes)
	if !known(m.Facts, m.Reserve, m.Hosts) {
		return
	}
	var total spec.Shape
	var count int64
	reserve, hosts := m.reserve(ctx, diags), m.Hosts.Elements()
	for name, entry := range m.Facts.Elements() {
		if !joined(ctx, entry) || isTrue(fields(ctx, hosts[name])["drain"]) {
			continue
		}
		facts := fields(ctx, entry)
		cpus, _ := facts["cpus"].(types.Float64)
		has := spec.Shape{MilliCPUs: spec.MilliCPUs(cpus.ValueFloat64()), MemoryMiB: number(facts["memory_mib"]), DiskMiB: number(facts["disk_mib"])}
		total = total.Plus(has.Minus(reserve))
		count++
	}
	m.Capacity = objectOf(totalType, total, map[string]attr.Value{"hosts": types.Int64Value(count)})
}
