package provider

import (
	"context"
	"maps"
	"os"
	"sync"

	"github.com/hashicorp/terraform-plugin-framework/attr"
	"github.com/hashicorp/terraform-plugin-framework/datasource"
	"github.com/hashicorp/terraform-plugin-framework/providerserver"
	"github.com/hashicorp/terraform-plugin-framework/resource"
	"github.com/hashicorp/terraform-plugin-go/tfprotov6"

	"github.com/sandfleet/terraform-provider-sandfleet/provider/misspelling"
	"github.com/sandfleet/terraform-provider-sandfleet/resources"
)

// docsVariable is set while the documentation is generated, which must not list the decoys.
const docsVariable = "SANDFLEET_GENERATING_DOCS"

// server stands between Terraform and the framework, for the checks that the
// framework cannot make: see package misspelling and validation.go. Data
// sources take no nested objects, and so have no decoys.
type server struct {
	tfprotov6.ProviderServer
	schemas func() *schemas
	pools   poolRefs
}

type schemas struct {
	// plain is the framework's answer, and extended is Terraform's, with decoys.
	plain, extended *tfprotov6.GetProviderSchemaResponse
	err             error
	provider        *misspelling.Decoys
	resources       map[string]*misspelling.Decoys
}

// Server returns the provider as Terraform's protocol sees it.
func (p *Provider) Server() tfprotov6.ProviderServer {
	inner := providerserver.NewProtocol6(p)()
	return &server{ProviderServer: inner, schemas: sync.OnceValue(func() *schemas {
		plain, err := inner.GetProviderSchema(context.Background(), &tfprotov6.GetProviderSchemaRequest{})
		s := &schemas{plain: plain, extended: plain, err: err, resources: map[string]*misspelling.Decoys{}}
		if err != nil || plain.Provider == nil || os.Getenv(docsVariable) != "" {
			return s
		}
		s.extended = new(*plain)
		s.extended.Provider, s.provider = misspelling.Extend(plain.Provider)
		s.extended.ResourceSchemas = maps.Clone(plain.ResourceSchemas)
		for name, schema := range plain.ResourceSchemas {
			s.extended.ResourceSchemas[name], s.resources[name] = misspelling.Extend(schema)
		}
		return s
	})}
}

func (s *server) decoys(typeName string) *misspelling.Decoys { return s.schemas().resources[typeName] }

func (s *server) GetProviderSchema(context.Context, *tfprotov6.GetProviderSchemaRequest) (*tfprotov6.GetProviderSchemaResponse, error) {
	return s.schemas().extended, s.schemas().err
}

func (s *server) ValidateProviderConfig(ctx context.Context, req *tfprotov6.ValidateProviderConfigRequest) (*tfprotov6.ValidateProviderConfigResponse, error) {
	if problems := s.schemas().provider.Remove(req.Config); len(problems) > 0 {
		return &tfprotov6.ValidateProviderConfigResponse{Diagnostics: problems}, nil
	}
	req.Config = spreadUnknowns(req.Config, s.schemas().plain.Provider)
	resp, err := s.ProviderServer.ValidateProviderConfig(ctx, req)
	if err == nil {
		resp.PreparedConfig = nil // Terraform then keeps its own
	}
	return resp, err
}

func (s *server) ConfigureProvider(ctx context.Context, req *tfprotov6.ConfigureProviderRequest) (*tfprotov6.ConfigureProviderResponse, error) {
	s.schemas().provider.Remove(req.Config)
	return s.ProviderServer.ConfigureProvider(ctx, req)
}

func (s *server) ValidateResourceConfig(ctx context.Context, req *tfprotov6.ValidateResourceConfigRequest) (*tfprotov6.ValidateResourceConfigResponse, error) {
	if problems := s.decoys(req.TypeName).Remove(req.Config); len(problems) > 0 {
		return &tfprotov6.ValidateResourceConfigResponse{Diagnostics: problems}, nil
	}
	req.Config = spreadUnknowns(req.Config, s.schemas().plain.ResourceSchemas[req.TypeName])
	resp, err := s.ProviderServer.ValidateResourceConfig(ctx, req)
	if err == nil {
		resp.Diagnostics = explainNumbers(ctx, req.Config, goTypes()[req.TypeName], resp.Diagnostics)
	}
	return resp, err
}

func (s *server) ValidateDataResourceConfig(ctx context.Context, req *tfprotov6.ValidateDataResourceConfigRequest) (*tfprotov6.ValidateDataResourceConfigResponse, error) {
	resp, err := s.ProviderServer.ValidateDataResourceConfig(ctx, req)
	if err == nil {
		resp.Diagnostics = explainNumbers(ctx, req.Config, goTypes()["data."+req.TypeName], resp.Diagnostics)
	}
	return resp, err
}

func (s *server) UpgradeResourceState(ctx context.Context, req *tfprotov6.UpgradeResourceStateRequest) (*tfprotov6.UpgradeResourceStateResponse, error) {
	resp, err := s.ProviderServer.UpgradeResourceState(ctx, req) // it skips the stored decoys
	if err == nil {
		s.pools.update(resp.UpgradedState)
		s.decoys(req.TypeName).Restore(resp.UpgradedState)
	}
	return resp, err
}

func (s *server) ReadResource(ctx context.Context, req *tfprotov6.ReadResourceRequest) (*tfprotov6.ReadResourceResponse, error) {
	s.decoys(req.TypeName).Remove(req.CurrentState)
	resp, err := s.ProviderServer.ReadResource(ctx, req)
	if err == nil {
		s.pools.remember(resp.NewState)
		s.decoys(req.TypeName).Restore(resp.NewState)
	}
	return resp, err
}

func (s *server) PlanResourceChange(ctx context.Context, req *tfprotov6.PlanResourceChangeRequest) (*tfprotov6.PlanResourceChangeResponse, error) {
	s.decoys(req.TypeName).Remove(req.Config, req.PriorState, req.ProposedNewState)
	refs := &resources.UnknownRefs{Arguments: knownPrefixes(req.Config)}
	resp, err := s.ProviderServer.PlanResourceChange(refs.Context(ctx), req)
	if err == nil {
		promisePrefix(resp.PlannedState, refs.Own)
		s.decoys(req.TypeName).Restore(resp.PlannedState)
	}
	return resp, err
}

func (s *server) ApplyResourceChange(ctx context.Context, req *tfprotov6.ApplyResourceChangeRequest) (*tfprotov6.ApplyResourceChangeResponse, error) {
	s.decoys(req.TypeName).Remove(req.Config, req.PriorState, req.PlannedState)
	resp, err := s.ProviderServer.ApplyResourceChange(ctx, req)
	if err == nil {
		s.decoys(req.TypeName).Restore(resp.NewState)
	}
	return resp, err
}

func (s *server) ImportResourceState(ctx context.Context, req *tfprotov6.ImportResourceStateRequest) (*tfprotov6.ImportResourceStateResponse, error) {
	resp, err := s.ProviderServer.ImportResourceState(ctx, req)
	if err == nil {
		for _, imported := range resp.ImportedResources {
			s.decoys(imported.TypeName).Restore(imported.State)
		}
	}
	return resp, err
}

func (s *server) GenerateResourceConfig(ctx context.Context, req *tfprotov6.GenerateResourceConfigRequest) (*tfprotov6.GenerateResourceConfigResponse, error) {
	s.decoys(req.TypeName).Remove(req.State)
	resp, err := s.ProviderServer.GenerateResourceConfig(ctx, req)
	if err == nil {
		s.decoys(req.TypeName).Restore(resp.Config)
	}
	return resp, err
}

// goTypes returns the framework's type of each resource, and of each data source
// after "data.". Unlike the protocol's types, they tell whole numbers from others.
var goTypes = sync.OnceValue(func() map[string]attr.Type {
	ctx, all := context.Background(), map[string]attr.Type{}
	for _, create := range resources.Resources() {
		r, name, schema := create(), resource.MetadataResponse{}, resource.SchemaResponse{}
		r.Metadata(ctx, resource.MetadataRequest{ProviderTypeName: typeName}, &name)
		r.Schema(ctx, resource.SchemaRequest{}, &schema)
		all[name.TypeName] = schema.Schema.Type()
	}
	for _, create := range resources.DataSources() {
		d, name, schema := create(), datasource.MetadataResponse{}, datasource.SchemaResponse{}
		d.Metadata(ctx, datasource.MetadataRequest{ProviderTypeName: typeName}, &name)
		d.Schema(ctx, datasource.SchemaRequest{}, &schema)
		all["data."+name.TypeName] = schema.Schema.Type()
	}
	return all
})
