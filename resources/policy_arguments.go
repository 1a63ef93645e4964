package resources

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/hashicorp/terraform-plugin-framework/diag"
	"github.com/hashicorp/terraform-plugin-framework/resource"
	"github.com/hashicorp/terraform-plugin-framework/tfsdk"
	"github.com/hashicorp/terraform-plugin-go/tftypes"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/policy"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/spec"
)

// Unknown stands for a value that is known only after apply, among values as
// encoding/json decodes them.
type Unknown struct{}

// ErrUnknown says that a policy's rules hold an Unknown.
var ErrUnknown = errors.New("its rules are known only after apply")

// MarshalJSON fails with ErrUnknown.
func (Unknown) MarshalJSON() ([]byte, error) { return nil, ErrUnknown }

// PolicyGains says what the second of two egress policies allows and the first
// does not, a phrase each. A policy is its resource's attributes, or nil for none.
func PolicyGains(ctx context.Context, before, after map[string]any) ([]string, error) {
	old, files, err := compileArguments(ctx, before)
	if err != nil {
		return nil, err
	}
	now, _, err := compileArguments(ctx, after)
	if err != nil {
		return nil, err
	}
	gains := now.Gains(old)
	if len(files) > 0 && before["ref"] != after["ref"] { // both policies were read with today's files
		gains = append(gains, "whatever has changed in "+strings.Join(slices.Sorted(maps.Keys(files)), ", "))
	}
	return gains, nil
}

// compileArguments reads a policy that has not come through the resource's schema.
func compileArguments(ctx context.Context, value any) (*policy.Policy, listFiles, error) {
	m, err := readArguments(ctx, value)
	if err != nil {
		return nil, nil, err
	}
	s := &step{ctx: ctx, diags: new(diag.Diagnostics)}
	files, ok := m.readLists(s)
	if !ok {
		return nil, nil, errors.New(s.diags.Errors()[0].Detail())
	}
	compiled, err := policy.Compile(m.spec(spec.Network{}, files))
	return compiled, files, err
}

// readArguments refuses every key that it does not know, unlike Terraform.
func readArguments(ctx context.Context, value any) (*policyModel, error) {
	given, ok := withoutNulls(value).(map[string]any)
	if _, unknown := value.(Unknown); unknown {
		return nil, ErrUnknown
	} else if !ok {
		return nil, errors.New("give a sandfleet_egress_policy resource, or an object with its rules")
	}
	var schema resource.SchemaResponse
	newEgressPolicy().Schema(ctx, resource.SchemaRequest{}, &schema)
	for name := range given {
		if attribute, known := schema.Schema.Attributes[name]; !known {
			return nil, fmt.Errorf("an egress policy has no argument %q", name)
		} else if attribute.IsComputed() || slices.Contains([]string{"pool", "name", "selector", "timeouts", "expect"}, name) {
			delete(given, name) // these decide no verdict, and may be unknown
		}
	}
	encoded, err := json.Marshal(given)
	if errors.Is(err, ErrUnknown) {
		return nil, ErrUnknown
	}
	state := tfsdk.State{Schema: schema.Schema}
	if state.Raw, err = tftypes.ValueFromJSONWithOpts(encoded, schema.Schema.Type().TerraformType(ctx), tftypes.ValueFromJSONOpts{}); err != nil {
		return nil, err
	}
	var m policyModel
	if problems := state.Get(ctx, &m); problems.HasError() {
		return nil, errors.New("a list in the policy holds a null, or a rule lacks a required key")
	}
	_, err = parseAudit(or(m.Mode, "enforce"))
	return &m, err
}

// withoutNulls copies a value without its null attributes, the schema's decoys among them.
func withoutNulls(value any) any {
	switch value := value.(type) {
	case []any:
		list := make([]any, len(value))
		for i, element := range value {
			list[i] = withoutNulls(element)
		}
		return list
	case map[string]any:
		object := map[string]any{}
		for key, entry := range value {
			if entry != nil {
				object[key] = withoutNulls(entry)
			}
		}
		return object
	}
	return value
}
