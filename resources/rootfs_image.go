package resources

import (
	"context"
	"fmt"
	"maps"

	"github.com/hashicorp/terraform-plugin-framework-validators/boolvalidator"
	"github.com/hashicorp/terraform-plugin-framework-validators/int64validator"
	"github.com/hashicorp/terraform-plugin-framework-validators/stringvalidator"
	"github.com/hashicorp/terraform-plugin-framework/attr"
	"github.com/hashicorp/terraform-plugin-framework/path"
	"github.com/hashicorp/terraform-plugin-framework/resource"
	"github.com/hashicorp/terraform-plugin-framework/resource/schema"
	"github.com/hashicorp/terraform-plugin-framework/schema/validator"
	"github.com/hashicorp/terraform-plugin-framework/types"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/fleet"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/host/layout"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/image"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/image/registry"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/payload/initbin"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/spec"
)

const plainHTTPDescription = "Whether to reach the registry over plain HTTP, credentials included. Defaults to `false`."

func newRootfsImage() resource.Resource {
	return &member[imageModel, *imageModel]{
		kind:     spec.KindImage,
		typeName: "rootfs_image",
		description: "A root filesystem made from a container image, for every runtime. " +
			"Each host builds it for its own architecture, and the same input gives the same bytes on all of them.",
		attributes: imageAttributes,
	}
}

func imageAttributes() map[string]schema.Attribute {
	upTo := func(most int64, description string) schema.Attribute {
		return schema.Int64Attribute{Optional: true, Validators: []validator.Int64{int64validator.Between(1, most)}, MarkdownDescription: description}
	}
	return map[string]schema.Attribute{
		"image": schema.StringAttribute{Optional: true,
			Validators: append(parsed(registry.ParseReference), stringvalidator.ExactlyOneOf(path.MatchRoot("source"))),
			MarkdownDescription: "Image in a registry, such as `registry.example.com/python:3.13-slim`. A tag is resolved once, " +
				"and stays pinned until this argument changes. To follow a tag, use the `sandfleet_image_digest` data source."},
		"source": artifactsAttribute("In place of `image`: a `docker save` archive, an OCI layout, or a tar of a root filesystem, " +
			"plain or compressed with gzip, zstd or bzip2. A `path` may also be a layout's folder, and may end in `:TAG` to choose among several images."),
		"plain_http": schema.BoolAttribute{Optional: true, Validators: []validator.Bool{boolvalidator.AlsoRequires(path.MatchRoot("image"))},
			MarkdownDescription: plainHTTPDescription},
		"size_mib": upTo(image.MaxSizeMiB, "Size of the ext4 filesystem in MiB, for booting a writable copy yourself. "+
			"By default it has no free space, since every sandbox gets a writable layer of its own."),
		"files": imageFilesAttribute(),
		"max_unpacked_mib": upTo(image.MaxSizeMiB,
			fmt.Sprintf("A build is refused if the layers unpack to more than this. Defaults to `%d`.", image.DefaultMaxMiB)),
		"max_entries": upTo(maxAmount,
			fmt.Sprintf("A build is refused if the layers hold more entries than this. Defaults to `%d`.", image.DefaultMaxEntries)),

		"image_digest": schema.StringAttribute{Computed: true, MarkdownDescription: "Digest in the registry that `image` is pinned to. Null with `source`."},
		"digests": schema.MapAttribute{Computed: true, ElementType: types.StringType,
			MarkdownDescription: "SHA-256 digest of the ext4 file, for each architecture in the pool. A host that has other bytes has drifted. " +
				"When the first host of another architecture joins, its digest appears at the next refresh."},
		"path": schema.StringAttribute{Computed: true,
			MarkdownDescription: "Path of the ext4 file on every host. It is a link that follows the image's changes. Only root can read the file, and nobody may write to it."},
	}
}

type imageModel struct {
	common
	Image      *string                   `tfsdk:"image"`
	Source     artifactsModel            `tfsdk:"source"`
	PlainHTTP  *bool                     `tfsdk:"plain_http"`
	SizeMiB    *int64                    `tfsdk:"size_mib"`
	Files      map[string]imageFileModel `tfsdk:"files"`
	MaxMiB     *int64                    `tfsdk:"max_unpacked_mib"`
	MaxEntries *int                      `tfsdk:"max_entries"`

	ImageDigest types.String `tfsdk:"image_digest"`
	Digests     types.Map    `tfsdk:"digests"`
	Path        types.String `tfsdk:"path"`

	// resolved is the registry's digest. A new one becomes ImageDigest only once a host has
	// built it, so that after a failed build the next apply resolves the tag again.
	resolved types.String
	// built is Digests, with what hosts have reported since.
	built map[string]spec.Digest
	// promised says that the plan has shown Digests, so that the apply may not add to it.
	// The first host of another architecture then shows at the next refresh.
	promised bool
}

func (m *imageModel) Plan(s *step, prior *imageModel) any {
	m.Path, m.ImageDigest = types.StringValue(layout.Image(m.Name.ValueString())), m.pin(prior)
	want, local := m.spec(s)
	closeImages(local)
	if m.ImageDigest.IsUnknown() {
		return nil
	}
	return identifyImage(want, m.ImageDigest)
}

// pin keeps a tag's digest for as long as the same tag is meant.
func (m *imageModel) pin(prior *imageModel) types.String {
	ref := clean(registry.ParseReference, m.Image)
	switch {
	case m.Image == nil:
		return types.StringNull()
	case ref.Digest() != "":
		return types.StringValue(string(ref.Digest()))
	case prior != nil && !prior.ImageDigest.IsNull() && clean(registry.ParseReference, prior.Image).String() == ref.String():
		return prior.ImageDigest
	}
	return types.StringUnknown()
}

// spec leaves the registry to Goal. The caller closes the local images.
func (m *imageModel) spec(s *step) (spec.Image, localImages) {
	want := spec.Image{
		Builder: image.Builder(initbin.Digest()), Files: s.imageFiles(m.Files),
		SizeMiB: or(m.SizeMiB, 0), MaxMiB: or(m.MaxMiB, 0), MaxEntries: or(m.MaxEntries, 0),
	}
	return want, s.imageSources(m.Source, &want)
}

func identifyImage(want spec.Image, digest types.String) any {
	return []any{want.Builder, digest.ValueString(), want.Manifests, want.Archives.Digests(), want.Files, want.SizeMiB}
}

func (m *imageModel) Goal(s *step, _ *imageModel) (fleet.Goal, error) {
	want, local := m.spec(s)
	context.AfterFunc(s.ctx, func() { closeImages(local) })
	want.Expected, m.promised = maps.Clone(m.digests()), !m.Digests.IsUnknown()

	goal := fleet.Goal{Staged: true}
	sources := func(_ context.Context, arch string) ([]fleet.Blob, error) {
		if img, ok := local[arch]; ok {
			return layerBlobs(img), nil
		}
		return s.blobs(arch, want.Archives, nil), nil
	}
	if m.Image != nil {
		from, err := s.registryImage(*m.Image, or(m.PlainHTTP, false))
		if err == nil {
			err = from.pin(s, spec.Digest(m.ImageDigest.ValueString()))
		}
		if err != nil {
			return goal, err
		}
		m.resolved, want.Registry = types.StringValue(string(from.ref.Digest())), new(from.reference())
		if len(s.pool.Hosts) == 0 {
			m.ImageDigest = m.resolved
		}
		if s.pool.Upload {
			sources = from.uploads(s, or(m.MaxMiB, image.DefaultMaxMiB))
		} else {
			goal.Secrets = from.auth
		}
	}

	goal.Identity, goal.Spec = identifyImage(want, m.resolved), want
	goal.Uploads = func(ctx context.Context, arch string) ([]fleet.Blob, error) {
		blobs, err := sources(ctx, arch)
		for _, file := range want.Files {
			blobs = append(blobs, bytesBlob(file.Digest, file.Content))
		}
		return blobs, err
	}
	return goal, nil
}

func (m *imageModel) expect(changed bool) {
	if changed || len(m.Digests.Elements()) == 0 {
		m.Digests = types.MapUnknown(types.StringType)
	}
}

func (m *imageModel) digests() map[string]spec.Digest {
	if m.built == nil {
		m.built = map[string]spec.Digest{}
		for arch, digest := range m.Digests.Elements() {
			m.built[arch] = spec.Digest(text(digest))
		}
	}
	return m.built
}

func (m *imageModel) learn(arch string, outputs map[string]string) error {
	got, err := spec.ParseDigest(outputs["digest"])
	if err != nil {
		return fmt.Errorf("the host reports no digest of the image: %w", err)
	}
	if m.ImageDigest.IsUnknown() {
		m.ImageDigest = m.resolved
	}
	built := m.digests()
	if want, ok := built[arch]; ok && got != want {
		return fmt.Errorf("the image has the digest %s instead of %s", got, want)
	}
	if built[arch] = got; !m.promised {
		values := map[string]attr.Value{}
		for arch, digest := range built {
			values[arch] = types.StringValue(string(digest))
		}
		m.Digests = types.MapValueMust(types.StringType, values)
	}
	return nil
}
