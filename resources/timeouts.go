package resources

import (
	"context"
	"time"

	"github.com/hashicorp/terraform-plugin-framework-timeouts/resource/timeouts"
	"github.com/hashicorp/terraform-plugin-framework/diag"
	"github.com/hashicorp/terraform-plugin-framework/resource/schema"
)

const (
	changeTimeout = time.Hour
	readTimeout   = 10 * time.Minute
)

func timeoutsAttribute(ctx context.Context) schema.Attribute {
	return timeouts.Attributes(ctx, timeouts.Opts{
		Create: true, CreateDescription: "How long the first rollout may take. Defaults to `1h`.",
		Update: true, UpdateDescription: "How long a later rollout may take. Defaults to `1h`.",
		Delete: true, DeleteDescription: "How long removal may take. Defaults to `1h`.",
		Read: true, ReadDescription: "How long a refresh may take. Defaults to `10m`.",
	})
}

// timeout is a method of timeouts.Value, such as Create.
type timeout func(context.Context, time.Duration) (time.Duration, diag.Diagnostics)

func within(ctx context.Context, limit timeout, fallback time.Duration, diags *diag.Diagnostics) (context.Context, context.CancelFunc) {
	duration, problems := limit(ctx, fallback)
	diags.Append(problems...)
	return context.WithTimeout(ctx, duration)
}
