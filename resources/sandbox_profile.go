package resources

import (
	"fmt"

	"github.com/hashicorp/terraform-plugin-framework-validators/int64validator"
	"github.com/hashicorp/terraform-plugin-framework-validators/listvalidator"
	"github.com/hashicorp/terraform-plugin-framework-validators/mapvalidator"
	"github.com/hashicorp/terraform-plugin-framework/path"
	"github.com/hashicorp/terraform-plugin-framework/resource"
	"github.com/hashicorp/terraform-plugin-framework/resource/schema"
	"github.com/hashicorp/terraform-plugin-framework/schema/validator"
	"github.com/hashicorp/terraform-plugin-framework/types"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/fleet"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/spec"
)

func newSandboxProfile() resource.Resource {
	return &member[profileModel, *profileModel]{
		kind:     spec.KindProfile,
		typeName: "sandbox_profile",
		description: "A recipe for sandboxes: a runtime, an image, an egress policy and limits. " +
			"It is ready on a host once a sandbox has run from it there. After that, `sandfleet run NAME -- COMMAND` starts one.",
		attributes: profileAttributes,
	}
}

func profileAttributes() map[string]schema.Attribute {
	return map[string]schema.Attribute{
		"runtime": schema.StringAttribute{Required: true, Validators: refTo("a runtime", spec.RuntimeKinds()...),
			MarkdownDescription: "The `ref` of a `sandfleet_gvisor_runtime`, a `sandfleet_firecracker_runtime` or a `sandfleet_bubblewrap_runtime`."},
		"image": schema.StringAttribute{Required: true, Validators: refTo("an image", spec.KindImage),
			MarkdownDescription: "The `ref` of a `sandfleet_rootfs_image`."},
		"egress_policy": schema.StringAttribute{Optional: true, Validators: refTo("an egress policy", spec.KindPolicy),
			MarkdownDescription: "The `ref` of a `sandfleet_egress_policy`. Without one, sandboxes have no network at all."},
		"limits":  limitsAttribute(),
		"reserve": profileReserveAttribute(),
		"env": schema.MapAttribute{Optional: true, ElementType: types.StringType,
			Validators:          []validator.Map{mapvalidator.KeysAre(checked(spec.CheckEnvName)...), mapvalidator.ValueStringsAre(checked(spec.CheckEnvValue)...), mapvalidator.NoNullValues()},
			MarkdownDescription: "Environment variables, on top of the image's. They are stored in the state: pass credentials with `--secret` instead."},
		"user": schema.StringAttribute{Optional: true, Validators: checked(spec.CheckUser),
			MarkdownDescription: "`user` or `user:group`, by name or number. Defaults to the image's user, or to an unprivileged one where that is root."},
		"allow_root": schema.BoolAttribute{Optional: true,
			MarkdownDescription: "Whether a command may ask for another user, root included, with `exec --user`, and use `sudo` where the image has it, except under bubblewrap. " +
				"That root has no more rights on the host than any other user of the sandbox. Defaults to `false`."},
		"service": serviceAttribute(),
		"setup":   setupAttribute(),
		"idle":    idleAttribute(),
		"mounts": schema.ListNestedAttribute{Optional: true, Validators: []validator.List{listvalidator.NoNullValues()},
			MarkdownDescription: "Paths of the host to show in every sandbox, read-only.",
			NestedObject: schema.NestedAttributeObject{Attributes: map[string]schema.Attribute{
				"source": schema.StringAttribute{Required: true, Validators: parsed(spec.ParseMountPath), MarkdownDescription: "Absolute path on the host."},
				"target": schema.StringAttribute{Required: true, Validators: parsed(spec.ParseMountTarget), MarkdownDescription: "Absolute path in the sandbox."},
			}}},
		"warm_per_host": schema.Int64Attribute{Optional: true, Validators: []validator.Int64{int64validator.Between(0, maxWarm)},
			MarkdownDescription: "How many unused sandboxes each host keeps ready. They give way when the host is full. Defaults to `0`."},
		"evidence": schema.BoolAttribute{Optional: true,
			MarkdownDescription: "Whether to record what sandboxes do, for `sandfleet evidence`: their life cycle, their commands and their network. Defaults to `false`."},
		"evidence_inside": schema.BoolAttribute{Optional: true,
			MarkdownDescription: "Whether evidence also has the programs started, the files opened for writing and the connections made inside a sandbox. " +
				"Only gVisor records those, so under bubblewrap this must be `false`. Defaults to `true`, and under Firecracker to `false`."},
	}
}

const maxWarm = 1000

func limitsAttribute() schema.Attribute {
	defaults := spec.DefaultLimits()
	attributes := shapeAttributes(spec.Shape{MilliCPUs: spec.MinMilliCPUs, MemoryMiB: spec.MinMemoryMiB, DiskMiB: spec.MinDiskMiB}, defaults.Shape)
	pids := amountAttribute("Processes and threads inside the sandbox.", spec.MinPIDs, defaults.PIDs)
	pids.Validators = []validator.Int64{int64validator.Between(spec.MinPIDs, spec.MaxPIDs)}
	attributes["pids"] = pids
	attributes["max_lifetime"] = schema.StringAttribute{Optional: true, Validators: parsed(spec.ParseLifetime),
		MarkdownDescription: "How long a sandbox may live, such as `10m`, or `unlimited`. Defaults to `1h`."}
	return schema.SingleNestedAttribute{Optional: true, Attributes: attributes,
		MarkdownDescription: "What one sandbox may use, with the runtime's own cost included. The disk is its private writable layer. " +
			"A host admits a sandbox only if all of it is free."}
}

type profileModel struct {
	common
	Runtime   string               `tfsdk:"runtime"`
	Image     string               `tfsdk:"image"`
	Policy    *string              `tfsdk:"egress_policy"`
	Limits    *limitsModel         `tfsdk:"limits"`
	Reserve   *profileReserveModel `tfsdk:"reserve"`
	Env       map[string]string    `tfsdk:"env"`
	User      *string              `tfsdk:"user"`
	Mounts    []mountModel         `tfsdk:"mounts"`
	Warm      *int                 `tfsdk:"warm_per_host"`
	Evidence  *bool                `tfsdk:"evidence"`
	Inside    *bool                `tfsdk:"evidence_inside"`
	AllowRoot *bool                `tfsdk:"allow_root"`
	Service   *serviceModel        `tfsdk:"service"`
	Setup     *setupModel          `tfsdk:"setup"`
	Idle      *idleModel           `tfsdk:"idle"`
}

type limitsModel struct {
	shapeModel
	PIDs        *int64  `tfsdk:"pids"`
	MaxLifetime *string `tfsdk:"max_lifetime"`
}

type mountModel struct {
	Source string `tfsdk:"source"`
	Target string `tfsdk:"target"`
}

func (m *profileModel) Plan(s *step, _ *profileModel) any {
	profile, targets := m.spec(), map[string]bool{}
	checkProfileReserve(profile, s.diags)
	checkSnapshots(s, profile)
	m.checkEvidence(s, profile)
	for i, mount := range profile.Mounts {
		if targets[mount.Target] {
			s.diags.AddAttributeError(path.Root("mounts").AtListIndex(i).AtName("target"), "Duplicate mount",
				fmt.Sprintf("Two mounts have the target %s. Keep one.", mount.Target))
		}
		targets[mount.Target] = true
	}
	return profile
}

func (m *profileModel) checkEvidence(s *step, profile spec.Profile) {
	switch runtime := profile.Runtime.Kind.Runtime(); {
	case !profile.Evidence && or(m.Inside, false):
		s.diags.AddAttributeError(path.Root("evidence_inside"), "Nothing would be recorded", "Set evidence = true as well.")
	case profile.Evidence && !runtime.InsideEvidence && or(m.Inside, !runtime.SettlesForOutsideEvidence):
		s.diags.AddAttributeError(path.Root("evidence"), "The runtime has no evidence from inside",
			fmt.Sprintf("%s cannot record the programs, files and connections inside a sandbox. "+
				"Set evidence_inside = false to record only its life cycle, commands and network, or use gVisor.", runtime.Title))
	}
}

func (m *profileModel) Goal(*step, *profileModel) (fleet.Goal, error) {
	profile := m.spec()
	return fleet.Goal{Identity: profile, Spec: profile}, nil
}

func (m *profileModel) spec() spec.Profile {
	limits, defaults := or(m.Limits, limitsModel{}), spec.DefaultLimits()
	profile := spec.Profile{
		Runtime:   clean(spec.ParseRef, &m.Runtime),
		Image:     clean(spec.ParseRef, &m.Image),
		Limits:    spec.Limits{Shape: limits.shape(defaults.Shape), PIDs: or(limits.PIDs, defaults.PIDs), MaxLifetime: defaults.MaxLifetime},
		Env:       m.Env,
		User:      or(m.User, ""),
		Warm:      or(m.Warm, 0),
		Evidence:  or(m.Evidence, false),
		AllowRoot: or(m.AllowRoot, false),
		Service:   m.Service.spec(),
		Setup:     m.Setup.spec(),
		Idle:      m.Idle.spec(),
	}
	profile.OutsideEvidenceOnly = profile.Evidence && !or(m.Inside, true)
	profile.ReserveMilliCPUs = m.Reserve.milliCPUs()
	if limits.MaxLifetime != nil {
		profile.Limits.MaxLifetime = clean(spec.ParseLifetime, limits.MaxLifetime)
	}
	if m.Policy != nil {
		profile.Policy = new(clean(spec.ParseRef, m.Policy))
	}
	for _, mount := range m.Mounts {
		profile.Mounts = append(profile.Mounts, spec.Mount{Source: clean(spec.ParseMountPath, &mount.Source), Target: clean(spec.ParseMountTarget, &mount.Target)})
	}
	return profile
}
