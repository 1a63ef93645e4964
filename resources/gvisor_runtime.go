package resources

import (
	"context"

	"github.com/hashicorp/terraform-plugin-framework-validators/mapvalidator"
	"github.com/hashicorp/terraform-plugin-framework-validators/stringvalidator"
	"github.com/hashicorp/terraform-plugin-framework/path"
	"github.com/hashicorp/terraform-plugin-framework/resource"
	"github.com/hashicorp/terraform-plugin-framework/resource/schema"
	"github.com/hashicorp/terraform-plugin-framework/schema/validator"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/fetch"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/fleet"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/spec"
)

var gvisorUpstream = upstream{
	kind:         spec.KindGVisor,
	parseVersion: spec.ParseGVisorVersion,
	mirror:       spec.GVisorMirror,
	checksums:    fetch.GVisorChecksums,
	keys:         spec.GVisorKeys(),
	example:      "20261116.0",
	layout:       "`VERSION/ARCH/FILE` and `FILE.sha512`",
	source:       "Upstream's archive in bzip2, zstd or gzip, or a loose `runsc`.",
	keyedBy:      "`ARCHITECTURE/FILE`",
}

func newGVisorRuntime() resource.Resource {
	return &member[gvisorModel, *gvisorModel]{
		kind:        spec.KindGVisor,
		typeName:    "gvisor_runtime",
		defaultName: "gvisor",
		description: "gVisor on every host of a pool, for sandbox profiles and for Docker, containerd and Podman. " +
			"It is ready on a host once a sandbox with a network has run on it there. A host where that fails keeps the release that it had.",
		attributes: gvisorAttributes,
	}
}

func gvisorAttributes() map[string]schema.Attribute {
	attributes := gvisorUpstream.attributes()
	shim := artifactsAttribute("`" + spec.GVisorShim + "`, which containerd needs when `source` is a loose `runsc`.")
	shim.Validators = append(shim.Validators, mapvalidator.AlsoRequires(path.MatchRoot("source")))
	attributes["shim"] = shim
	attributes["platform"] = schema.StringAttribute{Optional: true,
		Validators:          []validator.String{stringvalidator.OneOf(spec.PlatformSystrap, spec.PlatformKVM)},
		MarkdownDescription: "How gVisor intercepts system calls: `systrap`, the default, or `kvm`, which is faster on bare metal."}
	attributes["register"] = registerAttribute()
	return attributes
}

type gvisorModel struct {
	common
	releaseModel
	Shim     artifactsModel `tfsdk:"shim"`
	Platform *string        `tfsdk:"platform"`
	Register *registerModel `tfsdk:"register"`
}

func (m *gvisorModel) Plan(s *step, prior *gvisorModel) any {
	m.Register.check(s.diags)
	if !gvisorUpstream.plan(&m.releaseModel, or(prior, gvisorModel{}).releaseModel) {
		return nil
	}
	return gvisorIdentity(m.spec(s))
}

func (m *gvisorModel) Goal(s *step, _ *gvisorModel) (fleet.Goal, error) {
	if err := gvisorUpstream.pin(s, &m.releaseModel); err != nil {
		return fleet.Goal{}, err
	}
	want := m.spec(s)
	return fleet.Goal{Identity: gvisorIdentity(want), Spec: want, Uploads: func(_ context.Context, arch string) ([]fleet.Blob, error) {
		return m.blobs(s, arch, want.Release, s.blobs(arch, want.Shim, m.Shim))
	}}, nil
}

func (m *gvisorModel) spec(s *step) spec.GVisor {
	want := spec.GVisor{Platform: or(m.Platform, spec.PlatformSystrap), Register: m.Register.spec()}
	if m.Version == nil {
		want.Release, want.Shim = s.artifacts(path.Root("source"), m.Source), s.artifacts(path.Root("shim"), m.Shim)
	} else {
		release := gvisorUpstream.release(m.releaseModel)
		want.Release, want.Shim = release.GVisorArtifacts(m.pins(), spec.GVisorFiles()...), release.GVisorArtifacts(m.pins(), spec.GVisorShim)
	}
	return want
}

// gvisorIdentity is the spec without the places that its files come from.
func gvisorIdentity(gvisor spec.GVisor) any {
	release, shim := gvisor.Release.Digests(), gvisor.Shim.Digests()
	gvisor.Release, gvisor.Shim = nil, nil
	return []any{gvisor, release, shim}
}
