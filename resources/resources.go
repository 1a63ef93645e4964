// Package resources turns Terraform's values into specs and back: a file for
// each resource and data source. The resources that live in a pool share one
// life cycle, in member.go, and each adds only its schema and its spec.
package resources

import (
	"context"
	"sync"

	"github.com/hashicorp/terraform-plugin-framework/datasource"
	"github.com/hashicorp/terraform-plugin-framework/resource"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/fleet"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/spec"
)

// Resources lists the provider's resources.
func Resources() []func() resource.Resource {
	return []func() resource.Resource{
		newHostPool,
		newGVisorRuntime,
		newFirecrackerRuntime,
		newBubblewrapRuntime,
		newRootfsImage,
		newCredential,
		newEgressPolicy,
		newSandboxProfile,
		newTenant,
		newAPI,
	}
}

// DataSources lists the provider's data sources.
func DataSources() []func() datasource.DataSource {
	return []func() datasource.DataSource{
		newCapacity,
		newImageDigest,
		newSandboxes,
	}
}

// Shared is what the provider block gives every resource and data source.
type Shared struct {
	Fleet *fleet.Fleet
	// RegistryAuth is by registry host.
	RegistryAuth map[string]spec.RegistryAuth
	// ProxyPassword is for a pool's network.proxy.
	ProxyPassword string

	// newPools holds the hosts of each pool that this plan creates, by its name.
	newPools sync.Map
}

// configured is embedded in a resource to receive Shared.
type configured struct{ shared *Shared }

func (c *configured) Configure(_ context.Context, req resource.ConfigureRequest, _ *resource.ConfigureResponse) {
	c.shared, _ = req.ProviderData.(*Shared)
}

// configuredSource is the same for a data source.
type configuredSource struct{ shared *Shared }

func (c *configuredSource) Configure(_ context.Context, req datasource.ConfigureRequest, _ *datasource.ConfigureResponse) {
	c.shared, _ = req.ProviderData.(*Shared)
}
