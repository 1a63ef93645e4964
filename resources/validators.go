package resources

import (
	"context"
	"strings"

	"github.com/hashicorp/terraform-plugin-framework/schema/validator"
)

// checked validates a string with the function that the agent uses too.
func checked(check func(string) error) []validator.String {
	return []validator.String{stringCheck(check)}
}

// parsed is like checked, for a function that also returns the clean value.
func parsed[T any](parse func(string) (T, error)) []validator.String {
	return checked(func(text string) error {
		_, err := parse(text)
		return err
	})
}

// clean returns what parse makes of a value that has passed validation, or the
// zero value for nil.
func clean[T any](parse func(string) (T, error), text *string) (value T) {
	if text != nil {
		value, _ = parse(*text)
	}
	return value
}

// or returns an optional attribute's value, or its default.
func or[T any](value *T, fallback T) T {
	if value == nil {
		return fallback
	}
	return *value
}

type stringCheck func(string) error

func (stringCheck) Description(context.Context) string         { return "" }
func (stringCheck) MarkdownDescription(context.Context) string { return "" }

func (check stringCheck) ValidateString(_ context.Context, req validator.StringRequest, resp *validator.StringResponse) {
	if req.ConfigValue.IsNull() || req.ConfigValue.IsUnknown() {
		return
	}
	if err := check(req.ConfigValue.ValueString()); err != nil {
		resp.Diagnostics.AddAttributeError(req.Path, "Invalid value for "+req.Path.String(), sentence(err))
	}
}

// sentence ends an error's text with a full stop.
func sentence(err error) string { return strings.TrimSuffix(err.Error(), ".") + "." }
