// Package provider is the provider block: its schema, the credentials that only
// it holds, and the list of resources.
package provider

import (
	"context"
	"sync"

	"github.com/hashicorp/terraform-plugin-framework/datasource"
	"github.com/hashicorp/terraform-plugin-framework/function"
	"github.com/hashicorp/terraform-plugin-framework/provider"
	"github.com/hashicorp/terraform-plugin-framework/provider/schema"
	"github.com/hashicorp/terraform-plugin-framework/resource"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/fleet"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/payload"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/transport"
	"github.com/sandfleet/terraform-provider-sandfleet/resources"
)

const typeName = "sandfleet"

// Provider serves one plan or one apply.
type Provider struct {
	version string
	mu      sync.Mutex
	fleet   *fleet.Fleet
}

// New returns the provider. Close it when Terraform has done with it.
func New(version string) *Provider { return &Provider{version: version} }

// Metadata implements provider.Provider.
func (p *Provider) Metadata(_ context.Context, _ provider.MetadataRequest, resp *provider.MetadataResponse) {
	resp.TypeName, resp.Version = typeName, p.version
}

// Schema implements provider.Provider.
func (p *Provider) Schema(_ context.Context, _ provider.SchemaRequest, resp *provider.SchemaResponse) {
	attributes := sshAttributes()
	attributes["registry_auth"] = registryAuthAttribute()
	attributes["proxy_password"] = proxyPasswordAttribute()
	resp.Schema = schema.Schema{
		MarkdownDescription: "Turns Linux machines that you can reach over SSH into a fleet that runs untrusted code in gVisor or Firecracker, and trusted code in bubblewrap.",
		Attributes:          attributes,
	}
}

// Configure implements provider.Provider. It connects to nothing.
func (p *Provider) Configure(ctx context.Context, req provider.ConfigureRequest, resp *provider.ConfigureResponse) {
	ssh, diags := sshConfig(ctx, req.Config)
	resp.Diagnostics.Append(diags...)
	password, diags := proxyPassword(ctx, req.Config)
	resp.Diagnostics.Append(diags...)
	auths, diags := registryAuth(ctx, req.Config)
	if resp.Diagnostics.Append(diags...); resp.Diagnostics.HasError() {
		return
	}
	dialer, err := transport.NewDialer(ssh)
	if err != nil {
		resp.Diagnostics.AddError("Invalid SSH settings", err.Error())
		return
	}
	shared := &resources.Shared{Fleet: fleet.New(dialer, payload.Agents{}, logProgress), RegistryAuth: auths, ProxyPassword: password}
	p.replaceFleet(shared.Fleet)
	resp.ResourceData, resp.DataSourceData = shared, shared
}

// Close ends the connections to hosts.
func (p *Provider) Close() { p.replaceFleet(nil) }

// replaceFleet matters under a debugger too, where one process serves a plan and
// then an apply, and what the first has seen must not reach the second.
func (p *Provider) replaceFleet(next *fleet.Fleet) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.fleet != nil {
		_ = p.fleet.Close() // the hosts notice either way
	}
	p.fleet = next
}

// Resources implements provider.Provider.
func (p *Provider) Resources(context.Context) []func() resource.Resource {
	return resources.Resources()
}

// DataSources implements provider.Provider.
func (p *Provider) DataSources(context.Context) []func() datasource.DataSource {
	return resources.DataSources()
}

// Functions implements provider.ProviderWithFunctions.
func (p *Provider) Functions(context.Context) []func() function.Function {
	return resources.Functions()
}
