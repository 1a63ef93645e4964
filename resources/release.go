package resources

import (
	"errors"
	"fmt"
	"slices"

	"github.com/hashicorp/terraform-plugin-framework-validators/stringvalidator"
	"github.com/hashicorp/terraform-plugin-framework/attr"
	"github.com/hashicorp/terraform-plugin-framework/path"
	"github.com/hashicorp/terraform-plugin-framework/resource/schema"
	"github.com/hashicorp/terraform-plugin-framework/types"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/fetch"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/fleet"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/spec"
)

// upstream is where a runtime's releases come from.
type upstream struct {
	kind         spec.Kind
	parseVersion func(string) (string, error)
	mirror       string
	checksums    fetch.ChecksumReader
	// keys are those that a release's checksums can have.
	keys []string
	// For the descriptions: a version, the files under a mirror, what source
	// takes, and what the keys are.
	example, layout, source, keyedBy string
}

// releaseModel is embedded in a runtime's model. The runtime comes from a
// version, which is pinned to its checksums, or from a source.
type releaseModel struct {
	Version   *string        `tfsdk:"version"`
	Mirror    *string        `tfsdk:"mirror"`
	Source    artifactsModel `tfsdk:"source"`
	Checksums types.Map      `tfsdk:"checksums"`
}

func (u upstream) attributes() map[string]schema.Attribute {
	return map[string]schema.Attribute{
		"version": schema.StringAttribute{Optional: true,
			Validators:          append(parsed(u.parseVersion), stringvalidator.ExactlyOneOf(path.MatchRoot("source"))),
			MarkdownDescription: fmt.Sprintf("Upstream release to install, such as `%s`. Give this or `source`.", u.example)},
		"mirror": schema.StringAttribute{Optional: true,
			Validators: append(parsed(spec.ParseURL), stringvalidator.AlsoRequires(path.MatchRoot("version"))),
			MarkdownDescription: fmt.Sprintf("Where to find `version`: a server with %s below this URL, which answers 404 for what it lacks. Defaults to `%s`.",
				u.layout, u.mirror)},
		"source": artifactsAttribute(u.source),
		"checksums": schema.MapAttribute{Computed: true, ElementType: types.StringType,
			MarkdownDescription: fmt.Sprintf("Checksums of the files of `version`, by %s. They are read once, so that a host added later gets the same bytes. Null with `source`.", u.keyedBy)},
	}
}

func (u upstream) release(m releaseModel) spec.Release {
	return spec.Release{Mirror: clean(spec.ParseURL, new(or(m.Mirror, u.mirror))), Version: clean(u.parseVersion, m.Version)}
}

// plan keeps the checksums for as long as the same version is meant. It is false
// if they have to be read at apply. prior is empty for a new resource.
func (u upstream) plan(m *releaseModel, prior releaseModel) bool {
	switch {
	case m.Version == nil:
		m.Checksums = types.MapNull(types.StringType)
	case u.release(prior).Version == u.release(*m).Version:
		m.Checksums = prior.Checksums
	default:
		m.Checksums = types.MapUnknown(types.StringType)
	}
	return !m.Checksums.IsUnknown()
}

// pin reads unknown checksums from wherever the files will be downloaded.
func (u upstream) pin(s *step, m *releaseModel) error {
	if !m.Checksums.IsUnknown() {
		return nil
	}
	var pins spec.Checksums
	if s.pool.Upload {
		client, err := fetch.NewClient(spec.Download{})
		if err == nil {
			pins, err = u.checksums(s.ctx, client, u.release(*m))
		}
		if err != nil {
			return err
		}
	} else if err := s.Fleet.Resolve(s.ctx, s.pool, u.kind, u.release(*m), nil, &pins); err != nil {
		return err
	}
	// A host may have answered, so only well-formed pins of known files are kept.
	kept := map[string]attr.Value{}
	for _, key := range u.keys {
		if digest, err := spec.ParseDigest(string(pins[key])); err == nil {
			kept[key] = types.StringValue(string(digest))
		}
	}
	if len(kept) == 0 {
		return errors.New("the host that was asked for the version's checksums gave none")
	}
	m.Checksums = types.MapValueMust(types.StringType, kept)
	return nil
}

// pins returns the checksums, which are none while they are unknown.
func (m *releaseModel) pins() spec.Checksums {
	pins := spec.Checksums{}
	for key, digest := range m.Checksums.Elements() {
		pins[key] = spec.Digest(text(digest))
	}
	return pins
}

// blobs is step.blobs for the release, with the files that go with it.
func (m *releaseModel) blobs(s *step, arch string, release spec.Artifacts, others ...[]fleet.Blob) ([]fleet.Blob, error) {
	if _, ok := release[arch]; !ok && m.Version != nil {
		return nil, spec.Fail("choose a file", fmt.Errorf("the host is %s, and the mirror had nothing for that when the version was pinned", arch),
			"Move to a version that the mirror has for every architecture, or use source.")
	}
	return slices.Concat(append(others, s.blobs(arch, release, m.Source))...), nil
}
