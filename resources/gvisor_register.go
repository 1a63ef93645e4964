package resources

import (
	"github.com/hashicorp/terraform-plugin-framework/diag"
	"github.com/hashicorp/terraform-plugin-framework/path"
	"github.com/hashicorp/terraform-plugin-framework/resource/schema"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/spec"
)

const defaultEngineRuntime = "runsc"

func registerAttribute() schema.Attribute {
	engine := func(description, policy string) schema.Attribute {
		return schema.SingleNestedAttribute{Optional: true, MarkdownDescription: description, Attributes: map[string]schema.Attribute{
			"name": schema.StringAttribute{Optional: true, Validators: checked(spec.CheckRuntimeName),
				MarkdownDescription: "The runtime's name in the engine. Defaults to `" + defaultEngineRuntime + "`."},
			"egress_policy": schema.StringAttribute{Optional: true, Validators: refTo("an egress policy", spec.KindPolicy), MarkdownDescription: policy},
			"unfiltered": schema.BoolAttribute{Optional: true,
				MarkdownDescription: "Set to `true` to leave containers the network that the engine gives them."},
		}}
	}
	const filter = "The `ref` of a `sandfleet_egress_policy`, which then decides all that containers can reach. Give this or `unfiltered = true`."
	return schema.SingleNestedAttribute{
		Optional:            true,
		MarkdownDescription: "Container engines, already on the hosts, that should offer gVisor as a runtime. One entry is merged into each engine's configuration.",
		Attributes: map[string]schema.Attribute{
			string(spec.Docker): engine("For `docker run --runtime=NAME`. Docker is reloaded, not restarted.", filter),
			string(spec.Podman): engine("For `podman run --runtime=NAME`, as root.", filter),
			string(spec.Containerd): engine("For a Kubernetes RuntimeClass with the handler NAME. containerd is restarted, which its containers survive.",
				"Always refused, so that no one believes in a filter: the cluster owns containerd's network."),
		},
	}
}

type registerModel struct {
	Docker     *registrationModel `tfsdk:"docker"`
	Containerd *registrationModel `tfsdk:"containerd"`
	Podman     *registrationModel `tfsdk:"podman"`
}

type registrationModel struct {
	Name       *string `tfsdk:"name"`
	Policy     *string `tfsdk:"egress_policy"`
	Unfiltered *bool   `tfsdk:"unfiltered"`
}

// engines returns the entries that are set. m may be nil.
func (m *registerModel) engines() map[spec.Engine]registrationModel {
	all, set := or(m, registerModel{}), map[spec.Engine]registrationModel{}
	for engine, entry := range map[spec.Engine]*registrationModel{spec.Docker: all.Docker, spec.Containerd: all.Containerd, spec.Podman: all.Podman} {
		if entry != nil {
			set[engine] = *entry
		}
	}
	return set
}

func (m *registerModel) check(diags *diag.Diagnostics) {
	for engine, entry := range m.engines() {
		at, filtered, unfiltered := path.Root("register").AtName(string(engine)), entry.Policy != nil, or(entry.Unfiltered, false)
		switch {
		case engine == spec.Containerd && (filtered || !unfiltered):
			diags.AddAttributeError(at, "containerd cannot be filtered",
				"Its network belongs to the cluster. Set unfiltered = true and no egress_policy, and filter with a NetworkPolicy.")
		case filtered == unfiltered:
			diags.AddAttributeError(at, "Filtered or not?",
				"Set exactly one of egress_policy and unfiltered = true, so that it is plain what containers can reach.")
		}
	}
}

// spec keeps only a policy's name: containers follow its changes as they happen.
func (m *registerModel) spec() map[spec.Engine]spec.Registration {
	registrations := map[spec.Engine]spec.Registration{}
	for engine, entry := range m.engines() {
		registrations[engine] = spec.Registration{Name: or(entry.Name, defaultEngineRuntime), Policy: clean(spec.ParseRef, entry.Policy).Name}
	}
	return registrations
}
