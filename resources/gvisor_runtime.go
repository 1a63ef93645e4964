package resources

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/hashicorp/terraform-plugin-framework-validators/mapvalidator"
	"github.com/hashicorp/terraform-plugin-framework-validators/stringvalidator"
	"github.com/hashicorp/terraform-plugin-framework/attr"
	"github.com/hashicorp/terraform-plugin-framework/path"
	"github.com/hashicorp/terraform-plugin-framework/resource"
	"github.com/hashicorp/terraform-plugin-framework/resource/schema"
	"github.com/hashicorp/terraform-plugin-framework/schema/validator"
	"github.com/hashicorp/terraform-plugin-framework/types"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/fetch"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/fleet"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/spec"
)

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
	shim := artifactsAttribute("`" + spec.GVisorShim + "`, which containerd needs when `source` is a loose `runsc`.")
	shim.Validators = append(shim.Validators, mapvalidator.AlsoRequires(path.MatchRoot("source")))
	return map[string]schema.Attribute{
		"version": schema.StringAttribute{Optional: true,
			Validators:          append(parsed(spec.ParseGVisorVersion), stringvalidator.ExactlyOneOf(path.MatchRoot("source"))),
			MarkdownDescription: "Upstream release to install, such as `20261116.0`. Give this or `source`."},
		"mirror": schema.StringAttribute{Optional: true,
			Validators: append(parsed(spec.ParseURL), stringvalidator.AlsoRequires(path.MatchRoot("version"))),
			MarkdownDescription: "Where to find `version`: a server with `VERSION/ARCH/FILE` and `FILE.sha512` below this URL, which answers 404 for what it lacks. " +
				"Defaults to `" + spec.GVisorMirror + "`."},
		"source": artifactsAttribute("Upstream's archive in bzip2, zstd or gzip, or a loose `runsc`."),
		"shim":   shim,
		"platform": schema.StringAttribute{Optional: true,
			Validators:          []validator.String{stringvalidator.OneOf(spec.PlatformSystrap, spec.PlatformKVM)},
			MarkdownDescription: "How gVisor intercepts system calls: `systrap`, the default, or `kvm`, which is faster on bare metal."},
		"register": registerAttribute(),
		"checksums": schema.MapAttribute{Computed: true, ElementType: types.StringType,
			MarkdownDescription: "The files of `version` and their checksums, by `ARCHITECTURE/FILE`. They are read once, so that a host added later gets the same bytes."},
	}
}

type gvisorModel struct {
	common
	Version   *string        `tfsdk:"version"`
	Mirror    *string        `tfsdk:"mirror"`
	Source    artifactsModel `tfsdk:"source"`
	Shim      artifactsModel `tfsdk:"shim"`
	Platform  *string        `tfsdk:"platform"`
	Register  *registerModel `tfsdk:"register"`
	Checksums types.Map      `tfsdk:"checksums"`
}

func (m *gvisorModel) Plan(s *step, prior *gvisorModel) any {
	m.Register.check(s.diags)
	switch {
	case m.Version == nil:
		m.Checksums = types.MapNull(types.StringType)
	case prior != nil && prior.release().Version == m.release().Version && !prior.Checksums.IsNull():
		m.Checksums = prior.Checksums
	default:
		m.Checksums = types.MapUnknown(types.StringType)
		return nil
	}
	return gvisorIdentity(m.spec(s))
}

func (m *gvisorModel) Goal(s *step, _ *gvisorModel) (fleet.Goal, error) {
	if m.Checksums.IsUnknown() {
		if err := m.pin(s); err != nil {
			return fleet.Goal{}, err
		}
	}
	gvisor := m.spec(s)
	uploads := func(_ context.Context, arch string) ([]fleet.Blob, error) {
		if _, ok := gvisor.Release[arch]; !ok && m.Version != nil {
			return nil, spec.Fail("choose a file", fmt.Errorf("the host is %s, and the mirror had nothing for that when the version was pinned", arch),
				"Move to a version that the mirror has for every architecture, or use source.")
		}
		return slices.Concat(s.blobs(arch, gvisor.Release, m.Source), s.blobs(arch, gvisor.Shim, m.Shim)), nil
	}
	return fleet.Goal{Identity: gvisorIdentity(gvisor), Spec: gvisor, Uploads: uploads}, nil
}

func (m *gvisorModel) release() spec.GVisorRelease {
	return spec.GVisorRelease{
		Mirror:  clean(spec.ParseURL, new(or(m.Mirror, spec.GVisorMirror))),
		Version: clean(spec.ParseGVisorVersion, m.Version),
	}
}

// pin reads the version's checksums from wherever its files will be downloaded.
func (m *gvisorModel) pin(s *step) error {
	var pins spec.GVisorChecksums
	if s.pool.Upload {
		client, err := fetch.NewClient(spec.Download{})
		if err == nil {
			pins, err = fetch.GVisorChecksums(s.ctx, client, m.release())
		}
		if err != nil {
			return err
		}
	} else if err := s.Fleet.Resolve(s.ctx, s.pool, spec.KindGVisor, m.release(), nil, &pins); err != nil {
		return err
	}
	// A host may have answered, so only well-formed pins of known files are kept.
	kept := map[string]attr.Value{}
	for _, arch := range spec.Architectures() {
		for _, file := range append(spec.GVisorFiles(), spec.GVisorShim) {
			key := spec.GVisorKey(arch, file)
			if digest, err := spec.ParseDigest(string(pins[key])); err == nil {
				kept[key] = types.StringValue(string(digest))
			}
		}
	}
	if len(kept) == 0 {
		return errors.New("the host that was asked for the version's checksums gave none")
	}
	m.Checksums = types.MapValueMust(types.StringType, kept)
	return nil
}

func (m *gvisorModel) spec(s *step) spec.GVisor {
	gvisor := spec.GVisor{Platform: or(m.Platform, spec.PlatformSystrap), Register: m.Register.spec()}
	if m.Version == nil {
		gvisor.Release, gvisor.Shim = s.artifacts(path.Root("source"), m.Source), s.artifacts(path.Root("shim"), m.Shim)
	} else {
		pins := decode[spec.GVisorChecksums](s.ctx, m.Checksums, s.diags)
		gvisor.Release, gvisor.Shim = m.release().Artifacts(pins, spec.GVisorFiles()...), m.release().Artifacts(pins, spec.GVisorShim)
	}
	return gvisor
}

// gvisorIdentity is the spec without the places that its files come from.
func gvisorIdentity(gvisor spec.GVisor) any {
	release, shim := gvisor.Release.Digests(), gvisor.Shim.Digests()
	gvisor.Release, gvisor.Shim = nil, nil
	return []any{gvisor, release, shim}
}
