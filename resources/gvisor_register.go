package resources

import (
	"fmt"
	"strings"

	"github.com/hashicorp/terraform-plugin-framework-validators/listvalidator"
	"github.com/hashicorp/terraform-plugin-framework/diag"
	"github.com/hashicorp/terraform-plugin-framework/path"
	"github.com/hashicorp/terraform-plugin-framework/resource/schema"
	"github.com/hashicorp/terraform-plugin-framework/schema/validator"
	"github.com/hashicorp/terraform-plugin-framework/types"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/policy"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/spec"
)

const defaultEngineRuntime = "runsc"

func registerAttribute() schema.Attribute {
	engine := func(description string) schema.SingleNestedAttribute {
		return schema.SingleNestedAttribute{Optional: true, MarkdownDescription: description, Attributes: map[string]schema.Attribute{
			"name": schema.StringAttribute{Optional: true, Validators: checked(spec.CheckRuntimeName),
				MarkdownDescription: "The runtime's name in the engine. Defaults to `" + defaultEngineRuntime + "`."},
			"egress_policy": schema.StringAttribute{Optional: true, Validators: refTo("an egress policy", spec.KindPolicy),
				MarkdownDescription: "The `ref` of a `sandfleet_egress_policy`, which then decides all that containers can reach. Give this or `unfiltered = true`."},
			"unfiltered": schema.BoolAttribute{Optional: true,
				MarkdownDescription: "Set to `true` to leave containers the network that the engine gives them."},
		}}
	}
	containerd := engine("For a Kubernetes RuntimeClass with the handler NAME. containerd is restarted, which its containers survive. On k3s and RKE2, their own service is.")
	containerd.Attributes["ingress_cidrs"] = schema.ListAttribute{Optional: true, ElementType: types.StringType,
		Validators:          []validator.List{listvalidator.NoNullValues(), listvalidator.ValueStringsAre(parsed(policy.ParseCIDR)...)},
		MarkdownDescription: "Ranges that may connect to pods under `egress_policy`, besides each pod's own node. A change reaches running pods."}
	containerd.Attributes["cluster_domain"] = schema.StringAttribute{Optional: true, Validators: parsed(parseClusterDomain),
		MarkdownDescription: "Names under this domain are asked of the pod's own DNS servers, if `egress_policy` allows them. Defaults to `" + spec.DefaultClusterDomain + "`."}
	containerd.Attributes["require_running"] = schema.BoolAttribute{Optional: true,
		MarkdownDescription: "Set to `true` to fail a host whose containerd is stopped. By default it is `ready`, with a warning that no container was tried."}
	return schema.SingleNestedAttribute{
		Optional:            true,
		MarkdownDescription: "Container engines, already on the hosts, that should offer gVisor as a runtime. One entry is merged into each engine's configuration.",
		Attributes: map[string]schema.Attribute{
			string(spec.Docker):     engine("For `docker run --runtime=NAME`. Docker is reloaded, not restarted."),
			string(spec.Podman):     engine("For `podman run --runtime=NAME`, as root."),
			string(spec.Containerd): containerd,
		},
	}
}

type registerModel struct {
	Docker     *registrationModel `tfsdk:"docker"`
	Containerd *containerdModel   `tfsdk:"containerd"`
	Podman     *registrationModel `tfsdk:"podman"`
}

type registrationModel struct {
	Name       *string `tfsdk:"name"`
	Policy     *string `tfsdk:"egress_policy"`
	Unfiltered *bool   `tfsdk:"unfiltered"`
}

type containerdModel struct {
	registrationModel
	Ingress        []string `tfsdk:"ingress_cidrs"`
	ClusterDomain  *string  `tfsdk:"cluster_domain"`
	RequireRunning *bool    `tfsdk:"require_running"`
}

func parseClusterDomain(text string) (string, error) {
	name, ok := policy.CleanName(strings.TrimSpace(text))
	if !ok {
		return "", fmt.Errorf("%q is not a domain: write one such as %q", text, spec.DefaultClusterDomain)
	}
	return name, nil
}

// engines returns the entries that are set. m may be nil.
func (m *registerModel) engines() map[spec.Engine]registrationModel {
	all, set := or(m, registerModel{}), map[spec.Engine]registrationModel{}
	for engine, entry := range map[spec.Engine]*registrationModel{spec.Docker: all.Docker, spec.Podman: all.Podman} {
		if entry != nil {
			set[engine] = *entry
		}
	}
	if all.Containerd != nil {
		set[spec.Containerd] = all.Containerd.registrationModel
	}
	return set
}

func (m *registerModel) check(diags *diag.Diagnostics) {
	for engine, entry := range m.engines() {
		at, filtered, unfiltered := path.Root("register").AtName(string(engine)), entry.Policy != nil, or(entry.Unfiltered, false)
		switch {
		case filtered == unfiltered:
			diags.AddAttributeError(at, "Filtered or not?",
				"Set exactly one of egress_policy and unfiltered = true, so that it is plain what containers can reach.")
		case engine == spec.Containerd && unfiltered && (len(m.Containerd.Ingress) > 0 || m.Containerd.ClusterDomain != nil):
			diags.AddAttributeError(at, "Unfiltered pods keep the cluster's network",
				"ingress_cidrs and cluster_domain would have no effect. Take them out, or give an egress_policy.")
		}
	}
}

// spec keeps only a policy's name: containers follow its changes as they happen.
func (m *registerModel) spec() map[spec.Engine]spec.Registration {
	registrations := map[spec.Engine]spec.Registration{}
	for engine, entry := range m.engines() {
		registration := spec.Registration{Name: or(entry.Name, defaultEngineRuntime), Policy: clean(spec.ParseRef, entry.Policy).Name}
		if engine == spec.Containerd {
			registration.ClusterDomain, registration.RequireRunning = clean(parseClusterDomain, m.Containerd.ClusterDomain), or(m.Containerd.RequireRunning, false)
			for _, cidr := range m.Containerd.Ingress {
				registration.Ingress = append(registration.Ingress, clean(policy.ParseCIDR, &cidr))
			}
		}
		registrations[engine] = registration
	}
	return registrations
}
