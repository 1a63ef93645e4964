package resources

import (
	"context"
	"errors"
	"math/big"
	"net/netip"

	"github.com/hashicorp/terraform-plugin-framework/attr"
	"github.com/hashicorp/terraform-plugin-framework/function"
	"github.com/hashicorp/terraform-plugin-framework/types"
	"github.com/hashicorp/terraform-plugin-go/tftypes"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/policy"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/spec"
)

var verdictType = types.ObjectType{AttrTypes: map[string]attr.Type{
	"allowed": types.BoolType, "rule": types.StringType, "reason": types.StringType, "credential": types.StringType,
}}

// Functions lists the provider's functions.
func Functions() []func() function.Function {
	return []func() function.Function{
		func() function.Function {
			return egressFunction{name: "egress_allows", summary: "Whether an egress policy allows a destination", returns: function.BoolReturn{},
				result: func(v policy.Verdict) any { return v.Allowed }}
		},
		func() function.Function {
			return egressFunction{name: "egress_explain", summary: "An egress policy's verdict on a destination, with the rule that decides",
				details: " The result has `allowed`; `rule`, such as `allow[0]`, `protected` or `default`; `reason`; and `credential`, " +
					"the name of the one that a request gets, or an empty string.",
				returns: function.ObjectReturn{AttributeTypes: verdictType.AttrTypes},
				result: func(v policy.Verdict) any {
					return types.ObjectValueMust(verdictType.AttrTypes, map[string]attr.Value{"allowed": types.BoolValue(v.Allowed),
						"rule": types.StringValue(v.Rule), "reason": types.StringValue(v.Reason), "credential": types.StringValue(v.Credential)})
				}}
		},
	}
}

// egressFunction judges a destination as a policy's expect argument does.
type egressFunction struct {
	name, summary, details string
	returns                function.Return
	result                 func(policy.Verdict) any
}

func (f egressFunction) Metadata(_ context.Context, _ function.MetadataRequest, resp *function.MetadataResponse) {
	resp.Name = f.name
}

func (f egressFunction) Definition(_ context.Context, _ function.DefinitionRequest, resp *function.DefinitionResponse) {
	resp.Definition = function.Definition{
		Summary:             f.summary,
		MarkdownDescription: "Runs the code that hosts enforce, with no host and no network. A name is taken to resolve to a public address." + f.details,
		Return:              f.returns,
		Parameters: []function.Parameter{
			function.DynamicParameter{Name: "policy", AllowUnknownValues: true,
				MarkdownDescription: "A `sandfleet_egress_policy` resource, planned or applied, or an object with its `allow`, `deny`, `requests` and `mode`."},
			function.StringParameter{Name: "destination",
				MarkdownDescription: "`host:port`, `address:port/udp`, `address/icmp`, a URL, or a method and a URL."},
		},
	}
}

func (f egressFunction) Run(ctx context.Context, req function.RunRequest, resp *function.RunResponse) {
	var (
		given types.Dynamic
		text  string
	)
	if resp.Error = req.Arguments.Get(ctx, &given, &text); resp.Error != nil {
		return
	}
	destination, err := policy.ParseDestination(text)
	if err != nil {
		resp.Error = function.NewArgumentFuncError(1, err.Error())
		return
	}
	value, err := given.ToTerraformValue(ctx)
	if err != nil {
		resp.Error = function.NewArgumentFuncError(0, err.Error())
		return
	}
	arguments := plain(value)
	switch compiled, _, err := compileArguments(ctx, arguments); {
	case errors.Is(err, ErrUnknown):
		resp.Error = resp.Result.Set(ctx, blank(ctx, f.returns.GetType(), true))
	case err != nil:
		resp.Error = function.NewArgumentFuncError(0, err.Error())
	default:
		resp.Error = resp.Result.Set(ctx, f.result(compiled.Explain(destination, siteOf(arguments))))
	}
}

// siteOf finds the sandboxes' subnet in a policy resource's pool, or else takes the default.
func siteOf(arguments any) policy.Site {
	for _, key := range []string{"pool", "network", "subnet"} {
		object, _ := arguments.(map[string]any)
		arguments = object[key]
	}
	subnet, _ := arguments.(string)
	return policy.Site{Sandboxes: []netip.Prefix{clean(spec.ParseSubnet, &subnet)}}
}

// plain converts a value to what encoding/json would decode, with Unknown for its unknown parts.
func plain(value tftypes.Value) any {
	var (
		text     string
		truth    bool
		number   big.Float
		elements []tftypes.Value
		entries  map[string]tftypes.Value
	)
	switch {
	case !value.IsKnown():
		return Unknown{}
	case value.IsNull():
		return nil
	case value.As(&text) == nil:
		return text
	case value.As(&truth) == nil:
		return truth
	case value.As(&number) == nil:
		converted, _ := number.Float64()
		return converted
	case value.As(&elements) == nil:
		list := make([]any, len(elements))
		for i, element := range elements {
			list[i] = plain(element)
		}
		return list
	}
	_ = value.As(&entries) // nothing else is left
	object := map[string]any{}
	for key, entry := range entries {
		object[key] = plain(entry)
	}
	return object
}
