package provider

import (
	"context"
	"fmt"
	"strings"

	"github.com/hashicorp/terraform-plugin-framework/diag"
	"github.com/hashicorp/terraform-plugin-framework/path"
	"github.com/hashicorp/terraform-plugin-framework/provider/schema"
	"github.com/hashicorp/terraform-plugin-framework/tfsdk"
	"github.com/hashicorp/terraform-plugin-framework/types"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/image/registry"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/spec"
)

func registryAuthAttribute() schema.Attribute {
	return schema.MapNestedAttribute{
		Optional: true,
		MarkdownDescription: "Credentials for private registries, by host, such as `registry.example.com`. For any other registry, " +
			"Docker's `config.json` and its credential helpers are used. A host gets the credentials of the one registry that it pulls from, and keeps them in memory only.",
		NestedObject: schema.NestedAttributeObject{Attributes: map[string]schema.Attribute{
			"username": schema.StringAttribute{Required: true, MarkdownDescription: "Name to log in with."},
			"password": schema.StringAttribute{Required: true, Sensitive: true, MarkdownDescription: "Password or access token."},
		}},
	}
}

// registryAuth leaves out what is not known yet. Terraform configures the provider again
// before it applies.
func registryAuth(ctx context.Context, config tfsdk.Config) (map[string]spec.RegistryAuth, diag.Diagnostics) {
	var given types.Map
	at := path.Root("registry_auth")
	diags := config.GetAttribute(ctx, at, &given)
	auths := map[string]spec.RegistryAuth{}
	for key, value := range given.Elements() {
		host, err := registry.ParseHost(key)
		if _, taken := auths[host]; taken {
			err = fmt.Errorf("two keys both mean %s: keep one", host)
		}
		if err != nil {
			diags.AddAttributeError(at.AtMapKey(key), "Invalid registry", err.Error()+".")
			continue
		}
		login, _ := value.(types.Object)
		username, _ := login.Attributes()["username"].(types.String)
		password, _ := login.Attributes()["password"].(types.String)
		if !login.IsNull() && !login.IsUnknown() && !username.IsUnknown() && !password.IsUnknown() {
			auths[host] = spec.RegistryAuth{Username: strings.TrimSpace(trimSecret(username.ValueString())), Password: trimSecret(password.ValueString())}
		}
	}
	return auths, diags
}
