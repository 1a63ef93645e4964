package resources

import (
	"context"
	"maps"
	"slices"

	"github.com/hashicorp/terraform-plugin-framework/attr"
	"github.com/hashicorp/terraform-plugin-framework/diag"
	"github.com/hashicorp/terraform-plugin-framework/tfsdk"
	"github.com/hashicorp/terraform-plugin-framework/types"
	"github.com/hashicorp/terraform-plugin-go/tftypes"
)

// known says that no part of a value waits for apply.
func known(values ...attr.Value) bool {
	for _, value := range values {
		var parts []attr.Value
		switch value := value.(type) {
		case nil:
			return false
		case types.Object:
			parts = slices.Collect(maps.Values(value.Attributes()))
		case types.Map:
			parts = slices.Collect(maps.Values(value.Elements()))
		case types.List:
			parts = value.Elements()
		}
		if value.IsUnknown() || !known(parts...) {
			return false
		}
	}
	return true
}

// decode converts a known value to a Go type.
func decode[T any](ctx context.Context, value attr.Value, diags *diag.Diagnostics) (result T) {
	diags.Append(tfsdk.ValueAs(ctx, value, &result)...)
	return result
}

// fields returns an object's attributes, which the caller may change. An
// attribute of an object that is null or unknown is itself null or unknown.
func fields(ctx context.Context, value attr.Value) map[string]attr.Value {
	object, _ := value.(types.Object)
	attributes := object.Attributes()
	if object.IsNull() || object.IsUnknown() {
		for name, attributeType := range object.AttributeTypes(ctx) {
			attributes[name] = blank(ctx, attributeType, object.IsUnknown())
		}
	}
	return attributes
}

// blank returns the unknown or the null value of a type.
func blank(ctx context.Context, of attr.Type, unknown bool) attr.Value {
	var content any
	if unknown {
		content = tftypes.UnknownValue
	}
	value, _ := of.ValueFromTerraform(ctx, tftypes.NewValue(of.TerraformType(ctx), content)) // every type has both
	return value
}

// rawFields returns the top-level attributes of a configuration, plan or state.
func rawFields(raw tftypes.Value) map[string]tftypes.Value {
	var attributes map[string]tftypes.Value
	_ = raw.As(&attributes) // it is a known object, or null
	return maps.Clone(attributes)
}

// withoutUnknowns nulls what an apply never came to know.
func withoutUnknowns(raw tftypes.Value) tftypes.Value {
	result, _ := tftypes.Transform(raw, func(_ *tftypes.AttributePath, value tftypes.Value) (tftypes.Value, error) {
		if !value.IsKnown() {
			return tftypes.NewValue(value.Type(), nil), nil
		}
		return value, nil
	})
	return result
}

// elements returns a map's entries, which the caller may change.
func elements(value attr.Value) map[string]attr.Value {
	m, _ := value.(types.Map)
	return m.Elements()
}

// text returns a string's value, or "" if it is null or unknown.
func text(value attr.Value) string {
	s, _ := value.(types.String)
	return s.ValueString()
}

// sameFields says that two objects are known to agree on some attributes.
func sameFields(ctx context.Context, a, b attr.Value, names ...string) bool {
	if a == nil || b == nil {
		return false
	}
	first, second := fields(ctx, a), fields(ctx, b)
	return !slices.ContainsFunc(names, func(name string) bool { return !known(first[name]) || !first[name].Equal(second[name]) })
}

// number returns a whole number's value, or 0 if it is null or unknown.
func number(value attr.Value) int64 {
	n, _ := value.(types.Int64)
	return n.ValueInt64()
}

func isTrue(value attr.Value) bool { return value.Equal(types.BoolValue(true)) }
