package resources

import (
	"fmt"
	"slices"
	"strings"

	"github.com/hashicorp/terraform-plugin-framework-validators/float64validator"
	"github.com/hashicorp/terraform-plugin-framework-validators/int64validator"
	"github.com/hashicorp/terraform-plugin-framework/path"
	"github.com/hashicorp/terraform-plugin-framework/resource"
	"github.com/hashicorp/terraform-plugin-framework/resource/schema"
	"github.com/hashicorp/terraform-plugin-framework/schema/validator"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/fleet"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/spec"
)

func newTenant() resource.Resource {
	return &member[tenantModel, *tenantModel]{
		kind:     spec.KindTenant,
		typeName: "tenant",
		description: "A team that the pool serves: its profiles, its callers and its quota. Its callers share its sandboxes, and see no one else's. " +
			"A change that takes something away goes to every host at once. Destroying or renaming a tenant ends its sandboxes. " +
			"See the [tenants guide](../guides/tenants.md).",
		attributes: tenantAttributes,
	}
}

func tenantAttributes() map[string]schema.Attribute {
	profiles := stringList(refTo("a profile", spec.KindProfile),
		"The `ref` of each `sandfleet_sandbox_profile` that it may use. Taking one away ends the tenant's sandboxes of that profile.")
	profiles.Optional, profiles.Required = false, true
	bound := func(description string) schema.Attribute {
		return schema.Int64Attribute{Optional: true, Validators: []validator.Int64{int64validator.Between(0, maxAmount)}, MarkdownDescription: description}
	}
	return map[string]schema.Attribute{
		"profiles": profiles,
		"group": schema.StringAttribute{Optional: true, Validators: checked(spec.CheckGroup),
			MarkdownDescription: "The Unix group of its callers on a host. It is created if it is missing."},
		"api_key_sha256": stringList(parsed(spec.ParseKeyDigest),
			"The SHA-256 digest, in hex, of each key of its callers of the API. `sandfleet key` makes both. List two while you rotate one."),
		"public_ports": schema.BoolAttribute{Optional: true,
			MarkdownDescription: "Whether the API serves its sandboxes' ports to anyone who knows their URL, with no traffic token. Defaults to `false`."},
		"quota_per_host": schema.SingleNestedAttribute{Optional: true,
			MarkdownDescription: "The most that its sandboxes may take on one host. What is left out has no bound, and `0` admits nothing. " +
				"Lowering a quota ends no sandbox.",
			Attributes: map[string]schema.Attribute{
				"sandboxes": bound("How many may run."),
				"cpus": schema.Float64Attribute{Optional: true, Validators: []validator.Float64{float64validator.Between(0, maxAmount)},
					MarkdownDescription: "The sum of their reserved CPUs."},
				"memory_mib":   bound("The sum of their memory limits, in MiB."),
				"disk_mib":     bound("The sum of their disk limits, in MiB."),
				"snapshot_mib": bound("The disk space of its snapshots and paused sandboxes, in MiB."),
			}},
	}
}

type tenantModel struct {
	common
	Profiles    []string    `tfsdk:"profiles"`
	Group       *string     `tfsdk:"group"`
	Keys        []string    `tfsdk:"api_key_sha256"`
	PublicPorts *bool       `tfsdk:"public_ports"`
	Quota       *quotaModel `tfsdk:"quota_per_host"`
}

type quotaModel struct {
	shapeModel
	Sandboxes   *int64 `tfsdk:"sandboxes"`
	SnapshotMiB *int64 `tfsdk:"snapshot_mib"`
}

func (m *tenantModel) Plan(s *step, prior *tenantModel) any {
	tenant := m.spec()
	if prior == nil {
		return tenant
	}
	if !prior.Name.Equal(m.Name) {
		s.diags.AddAttributeWarning(path.Root("name"), "Renaming a tenant ends its sandboxes",
			fmt.Sprintf("The sandboxes of tenant %s end on every host, and its callers lose sight of their events and evidence.", prior.Name))
	} else if lost := slices.DeleteFunc(prior.spec().Profiles, func(name string) bool { return slices.Contains(tenant.Profiles, name) }); len(lost) > 0 {
		s.diags.AddAttributeWarning(path.Root("profiles"), "Taking a profile away ends sandboxes",
			fmt.Sprintf("Tenant %s loses %s. Its sandboxes of that profile end on every host at once.", m.Name, strings.Join(lost, ", ")))
	}
	return tenant
}

func (m *tenantModel) Goal(_ *step, prior *tenantModel) (fleet.Goal, error) {
	tenant := m.spec()
	// With an unchanged ref this apply catches up on hosts that were missed or
	// have drifted, and those may still have a key that was taken away.
	urgent := prior != nil && (tenant.Tightens(prior.spec()) || m.Ref.Equal(prior.Ref))
	return fleet.Goal{Identity: tenant, Spec: tenant, Urgent: urgent}, nil
}

func (m *tenantModel) spec() spec.Tenant {
	quota := or(m.Quota, quotaModel{})
	tenant := spec.Tenant{
		Profiles: []string{}, Group: or(m.Group, ""), PublicPorts: or(m.PublicPorts, false),
		Quota: spec.Quota{Sandboxes: quota.Sandboxes, MemoryMiB: quota.MemoryMiB, DiskMiB: quota.DiskMiB, SnapshotMiB: quota.SnapshotMiB},
	}
	if quota.CPUs != nil {
		tenant.Quota.MilliCPUs = new(spec.MilliCPUs(*quota.CPUs))
	}
	for _, ref := range m.Profiles {
		tenant.Profiles = append(tenant.Profiles, clean(spec.ParseRef, &ref).Name)
	}
	for _, digest := range m.Keys {
		tenant.Keys = append(tenant.Keys, clean(spec.ParseKeyDigest, &digest))
	}
	slices.Sort(tenant.Profiles)
	slices.Sort(tenant.Keys)
	tenant.Profiles, tenant.Keys = slices.Compact(tenant.Profiles), slices.Compact(tenant.Keys)
	return tenant
}
