package resources

import (
	"context"
	"time"

	"github.com/hashicorp/terraform-plugin-framework-timeouts/resource/timeouts"
	"github.com/hashicorp/terraform-plugin-framework/diag"
	"github.com/hashicorp/terraform-plugin-framework/resource/schema"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/spec"
)

const (
	changeTimeout = time.Hour
	readTimeout   = 10 * time.Minute
)

func timeoutsAttribute(ctx context.Context) schema.Attribute {
	attribute, _ := timeouts.AttributesAll(ctx).(schema.SingleNestedAttribute)
	for name, description := range map[string]string{
		"create": "How long the first rollout may take. Defaults to `1h`.",
		"update": "How long a later rollout may take. Defaults to `1h`.",
		"delete": "How long removal may take. Defaults to `1h`.",
		"read":   "How long a refresh may take. Defaults to `10m`.",
	} {
		attribute.Attributes[name] = schema.StringAttribute{Optional: true, Validators: checked(checkTimeout), MarkdownDescription: description}
	}
	return attribute
}

// checkTimeout is stricter than the library, which takes a duration that has already passed.
func checkTimeout(text string) error {
	if _, err := spec.ParseDuration(text); err != nil {
		return err
	}
	_, err := time.ParseDuration(text) // the library does not trim
	return err
}

// timeout is a method of timeouts.Value, such as Create.
type timeout func(context.Context, time.Duration) (time.Duration, diag.Diagnostics)

func within(ctx context.Context, limit timeout, fallback time.Duration, diags *diag.Diagnostics) (context.Context, context.CancelFunc) {
	duration, problems := limit(ctx, fallback)
	diags.Append(problems...)
	return context.WithTimeout(ctx, duration)
}
