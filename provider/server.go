package provider

import (
	"context"
	"sync"

	"github.com/hashicorp/terraform-plugin-framework/providerserver"
	"github.com/hashicorp/terraform-plugin-go/tfprotov6"
	"github.com/hashicorp/terraform-plugin-go/tftypes"
)

// server mends one fault of the framework's validation. Where an element of a
// map or list is unknown as a whole, as in hosts = { a = var.host }, it takes
// the element's attributes for null and reports the required ones as missing.
type server struct {
	tfprotov6.ProviderServer
	schemas func() (*tfprotov6.GetProviderSchemaResponse, error)
}

// Server returns the provider as Terraform's protocol sees it.
func (p *Provider) Server() tfprotov6.ProviderServer {
	inner := providerserver.NewProtocol6(p)()
	return &server{ProviderServer: inner, schemas: sync.OnceValues(func() (*tfprotov6.GetProviderSchemaResponse, error) {
		return inner.GetProviderSchema(context.Background(), &tfprotov6.GetProviderSchemaRequest{})
	})}
}

func (s *server) ValidateResourceConfig(ctx context.Context, req *tfprotov6.ValidateResourceConfigRequest) (*tfprotov6.ValidateResourceConfigResponse, error) {
	schemas, err := s.schemas()
	if err != nil {
		return nil, err
	}
	req.Config = spreadUnknowns(req.Config, schemas.ResourceSchemas[req.TypeName])
	return s.ProviderServer.ValidateResourceConfig(ctx, req)
}

func (s *server) ValidateProviderConfig(ctx context.Context, req *tfprotov6.ValidateProviderConfigRequest) (*tfprotov6.ValidateProviderConfigResponse, error) {
	schemas, err := s.schemas()
	if err != nil {
		return nil, err
	}
	config := req.Config
	req.Config = spreadUnknowns(config, schemas.Provider)
	resp, err := s.ProviderServer.ValidateProviderConfig(ctx, req)
	if err == nil {
		resp.PreparedConfig = config
	}
	return resp, err
}

// spreadUnknowns turns each unknown object into an object of unknowns. What it
// cannot read, it leaves for the framework to report.
func spreadUnknowns(config *tfprotov6.DynamicValue, schema *tfprotov6.Schema) *tfprotov6.DynamicValue {
	if config == nil || schema == nil {
		return config
	}
	value, err := config.Unmarshal(schema.ValueType())
	if err != nil || value.IsFullyKnown() {
		return config
	}
	value, err = tftypes.Transform(value, func(_ *tftypes.AttributePath, value tftypes.Value) (tftypes.Value, error) {
		object, isObject := value.Type().(tftypes.Object)
		if !isObject || value.IsKnown() {
			return value, nil
		}
		attributes := map[string]tftypes.Value{}
		for name, attributeType := range object.AttributeTypes {
			attributes[name] = tftypes.NewValue(attributeType, tftypes.UnknownValue)
		}
		return tftypes.NewValue(object, attributes), nil
	})
	if err != nil {
		return config
	}
	spread, err := tfprotov6.NewDynamicValue(schema.ValueType(), value)
	if err != nil {
		return config
	}
	return &spread
}
