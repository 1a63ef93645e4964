package resources

import (
	"context"

	"github.com/hashicorp/terraform-plugin-framework/datasource"
	"github.com/hashicorp/terraform-plugin-framework/datasource/schema"
	"github.com/hashicorp/terraform-plugin-framework/path"
	"github.com/hashicorp/terraform-plugin-framework/types"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/fleet"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/image/registry"
)

type imageDigest struct{ configuredSource }

func newImageDigest() datasource.DataSource { return &imageDigest{} }

type imageDigestModel struct {
	Image     string       `tfsdk:"image"`
	PlainHTTP *bool        `tfsdk:"plain_http"`
	Pool      types.Object `tfsdk:"pool"`
	Digest    types.String `tfsdk:"digest"`
	Reference types.String `tfsdk:"reference"`
}

func (*imageDigest) Metadata(_ context.Context, req datasource.MetadataRequest, resp *datasource.MetadataResponse) {
	resp.TypeName = req.ProviderTypeName + "_image_digest"
}

func (*imageDigest) Schema(_ context.Context, _ datasource.SchemaRequest, resp *datasource.SchemaResponse) {
	resp.Schema = schema.Schema{
		MarkdownDescription: "The digest that a tag stands for now. Pass `reference` to a `sandfleet_rootfs_image`, and every plan follows the tag.",
		Attributes: map[string]schema.Attribute{
			"image": schema.StringAttribute{Required: true, Validators: parsed(registry.ParseReference),
				MarkdownDescription: "Image in a registry, such as `registry.example.com/python:3.13-slim`."},
			"plain_http": schema.BoolAttribute{Optional: true, MarkdownDescription: plainHTTPDescription},
			"pool": schema.ObjectAttribute{Optional: true, AttributeTypes: refType.AttrTypes,
				MarkdownDescription: poolDescription + " With it, one of the pool's hosts asks the registry, which takes root or sudo there. " +
					"Without it, or with `delivery = \"upload\"`, the machine that runs Terraform asks."},
			"digest": schema.StringAttribute{Computed: true,
				MarkdownDescription: "Digest of the manifest, or of the index if the image has several architectures."},
			"reference": schema.StringAttribute{Computed: true, MarkdownDescription: "The repository and the digest, as `repository@sha256:...`."},
		},
	}
}

func (d *imageDigest) Read(ctx context.Context, req datasource.ReadRequest, resp *datasource.ReadResponse) {
	var m imageDigestModel
	diags := &resp.Diagnostics
	if diags.Append(req.Config.Get(ctx, &m)...); diags.HasError() {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, readTimeout)
	defer cancel()
	s := &step{ctx: ctx, diags: diags, Shared: d.shared, pool: fleet.Pool{Upload: true}}
	if !m.Pool.IsNull() {
		s.pool = readPool(ctx, m.Pool, diags)
	}
	from, err := s.registryImage(m.Image, or(m.PlainHTTP, false))
	if err == nil {
		err = from.pin(s, "")
	}
	if err != nil {
		diags.AddAttributeError(path.Root("image"), "Could not resolve the image", sentence(err))
		return
	}
	m.Digest, m.Reference = types.StringValue(string(from.ref.Digest())), types.StringValue(from.ref.String())
	diags.Append(resp.State.Set(ctx, &m)...)
}
