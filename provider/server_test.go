package provider

import (
	"strings"
	"testing"

	"github.com/hashicorp/terraform-plugin-go/tfprotov6"
	"github.com/hashicorp/terraform-plugin-go/tftypes"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/transport"
)

// Identities came with Terraform 1.12, which the acceptance tests do not need.
func TestEveryResourceImportsByIdentity(t *testing.T) {
	ctx, server := t.Context(), New("test").Server()
	schemas, _ := server.GetProviderSchema(ctx, &tfprotov6.GetProviderSchemaRequest{})
	identities, _ := server.GetResourceIdentitySchemas(ctx, &tfprotov6.GetResourceIdentitySchemasRequest{})
	for name, schema := range schemas.ResourceSchemas {
		given, wants := `{"name": "web", "pool": null}`, []string{`"name":tftypes.String<"web">`}
		if name == "sandfleet_host_pool" {
			given, wants = `{"name": "web", "hosts": ["a=ops@[2001:db8::1]:2222"]}`, append(wants, `"address":tftypes.String<"2001:db8::1">`)
		}
		identityType, data := identities.IdentitySchemas[name].ValueType(), &tfprotov6.DynamicValue{JSON: []byte(given)}
		resp, err := server.ImportResourceState(ctx, &tfprotov6.ImportResourceStateRequest{TypeName: name, Identity: &tfprotov6.ResourceIdentityData{IdentityData: data}})
		if err != nil || len(resp.Diagnostics) > 0 {
			t.Fatalf("%s: %v, %v", name, err, resp.Diagnostics)
		}
		imported := resp.ImportedResources[0]
		state := decode(t, imported.State, schema.ValueType())
		for _, want := range wants {
			if !strings.Contains(state.String(), want) {
				t.Errorf("%s lacks %s: %s", name, want, state)
			}
		}
		if got := decode(t, imported.Identity.IdentityData, identityType); !got.Equal(decode(t, data, identityType)) {
			t.Errorf("%s has the identity %s, want %s", name, got, given)
		}
	}
}

func decode(t *testing.T, value *tfprotov6.DynamicValue, as tftypes.Type) tftypes.Value {
	t.Helper()
	decoded, err := value.Unmarshal(as)
	if err != nil {
		t.Fatal(err)
	}
	return decoded
}

func TestDecoysStayOutOfDocsAndDataSources(t *testing.T) {
	hasDecoy := func(attributes []*tfprotov6.SchemaAttribute) bool {
		for _, attribute := range attributes {
			if attribute.Name == "ssh" {
				return len(attribute.NestedType.Attributes) > len(hostSettings(new(transport.Config)))
			}
		}
		return false
	}
	for setting, want := range map[string]bool{"": true, "1": false} {
		t.Setenv(docsVariable, setting)
		schemas, _ := New("test").Server().GetProviderSchema(t.Context(), &tfprotov6.GetProviderSchemaRequest{})
		if got := hasDecoy(schemas.Provider.Block.Attributes); got != want {
			t.Errorf("with %s=%q, decoys are %t", docsVariable, setting, got)
		}
		for name, schema := range schemas.DataSourceSchemas {
			for _, attribute := range schema.Block.Attributes {
				if attribute.NestedType != nil && !attribute.Computed {
					t.Errorf("%s takes the nested object %s, so the server must now give data sources decoys", name, attribute.Name)
				}
			}
		}
	}
}

func TestASecretMayBeAFileAsWindowsSavesIt(t *testing.T) {
	var secret string
	if err := oneLine(&secret)("\ufeff two words \r\n"); err != nil || secret != " two words " {
		t.Errorf("got %q, %v", secret, err)
	}
}
