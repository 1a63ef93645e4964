package provider

import (
	"context"
	"fmt"
	"math"
	"math/big"

	"github.com/hashicorp/terraform-plugin-framework/attr"
	"github.com/hashicorp/terraform-plugin-framework/types"
	"github.com/hashicorp/terraform-plugin-go/tfprotov6"
	"github.com/hashicorp/terraform-plugin-go/tftypes"

	"github.com/sandfleet/terraform-provider-sandfleet/provider/misspelling"
)

// explainNumbers replaces the framework's errors if a number does not fit its
// attribute's Go type. The framework reports that as a bug in the provider.
func explainNumbers(ctx context.Context, config *tfprotov6.DynamicValue, of attr.Type, problems []*tfprotov6.Diagnostic) []*tfprotov6.Diagnostic {
	if len(problems) == 0 || config == nil || of == nil {
		return problems
	}
	value, err := config.Unmarshal(of.TerraformType(ctx))
	if err != nil {
		return problems
	}
	var misfits []*tfprotov6.Diagnostic
	_ = tftypes.Walk(value, func(at *tftypes.AttributePath, value tftypes.Value) (bool, error) { // the callback never fails
		var number big.Float
		if value.Type().Is(tftypes.Number) && value.IsKnown() && !value.IsNull() && value.As(&number) == nil {
			wanted, _, _ := tftypes.WalkAttributePath(of, at)
			if detail := misfit(&number, wanted == types.Int64Type); detail != "" {
				misfits = append(misfits, &tfprotov6.Diagnostic{Severity: tfprotov6.DiagnosticSeverityError, Attribute: at,
					Summary: "Invalid value for " + misspelling.Path(at), Detail: detail})
			}
		}
		return true, nil
	})
	if len(misfits) > 0 {
		return misfits
	}
	return problems
}

func misfit(number *big.Float, whole bool) string {
	switch size, _ := number.Float64(); {
	case math.Abs(size) >= math.MaxInt64 || size == 0 && number.Sign() != 0:
		return fmt.Sprintf("%.10g is far out of range.", number)
	case whole && !number.IsInt():
		return fmt.Sprintf("%.10g is not a whole number. If it is the result of a division, round it with floor() or ceil().", number)
	}
	return ""
}

// spreadUnknowns turns each unknown object into an object of unknowns. Where an
// element is unknown as a whole, as in hosts = { a = var.host }, the framework
// would take its attributes for null and report the required ones as missing.
// A value that cannot be read is left for the framework to report.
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
