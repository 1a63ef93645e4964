package provider

import (
	"cmp"
	"context"
	"os"

	"github.com/hashicorp/terraform-plugin-framework/diag"
	"github.com/hashicorp/terraform-plugin-framework/path"
	"github.com/hashicorp/terraform-plugin-framework/provider/schema"
	"github.com/hashicorp/terraform-plugin-framework/tfsdk"
	"github.com/hashicorp/terraform-plugin-framework/types"
)

const proxyPasswordVariable = "SANDFLEET_PROXY_PASSWORD" //nolint:gosec // it is a variable's name

func proxyPasswordAttribute() schema.Attribute {
	return schema.StringAttribute{Optional: true, Sensitive: true,
		MarkdownDescription: "The password of the user in a pool's `network.proxy`. Environment variable: `" + proxyPasswordVariable + "`."}
}

func proxyPassword(ctx context.Context, config tfsdk.Config) (string, diag.Diagnostics) {
	var given types.String
	diags := config.GetAttribute(ctx, path.Root("proxy_password"), &given)
	return trimSecret(cmp.Or(given.ValueString(), os.Getenv(proxyPasswordVariable))), diags
}
