package resources

import (
	"errors"
	"math"
	"strings"

	"github.com/hashicorp/terraform-plugin-framework-validators/int64validator"
	"github.com/hashicorp/terraform-plugin-framework-validators/listvalidator"
	"github.com/hashicorp/terraform-plugin-framework/resource/schema"
	"github.com/hashicorp/terraform-plugin-framework/schema/validator"
	"github.com/hashicorp/terraform-plugin-framework/types"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/spec"
)

func serviceAttribute() schema.Attribute {
	return schema.SingleNestedAttribute{Optional: true,
		MarkdownDescription: "A server that starts in each sandbox, before the sandbox counts as warm or is handed over. The apply proves that its port opens. " +
			"It is the sandbox's detached command 1, and is not restarted.",
		Attributes: map[string]schema.Attribute{
			"command": schema.ListAttribute{Required: true, ElementType: types.StringType,
				Validators:          []validator.List{listvalidator.SizeAtLeast(1), listvalidator.NoNullValues(), listvalidator.ValueStringsAre(checked(checkArgument)...)},
				MarkdownDescription: "The program and its arguments. No shell reads them."},
			"ready_port": schema.Int64Attribute{Required: true, Validators: []validator.Int64{int64validator.Between(1, math.MaxUint16)},
				MarkdownDescription: "The TCP port that shows the server to be up, on the sandbox's loopback interface or on all of its addresses."},
			"ready_timeout": schema.StringAttribute{Optional: true, Validators: parsed(spec.ParseDuration),
				MarkdownDescription: "How long the port may take to open, such as `90s`. Defaults to `1m`."},
			"from_memory": schema.BoolAttribute{Optional: true,
				MarkdownDescription: "Whether sandboxes start from a snapshot in which the server is already up, which each host makes at apply. " +
					"They then share whatever the server held in memory, its own random state included. Defaults to `false`."},
		}}
}

func checkArgument(text string) error {
	if strings.ContainsRune(text, 0) {
		return errors.New("an argument cannot hold a NUL character")
	}
	return nil
}

type serviceModel struct {
	Command      []string `tfsdk:"command"`
	ReadyPort    uint16   `tfsdk:"ready_port"`
	ReadyTimeout *string  `tfsdk:"ready_timeout"`
	FromMemory   *bool    `tfsdk:"from_memory"`
}

func (m *serviceModel) spec() *spec.Service {
	if m == nil {
		return nil
	}
	service := &spec.Service{Command: m.Command, ReadyPort: m.ReadyPort, ReadyTimeout: spec.DefaultReadyTimeout, FromMemory: or(m.FromMemory, false)}
	if m.ReadyTimeout != nil {
		service.ReadyTimeout = clean(spec.ParseDuration, m.ReadyTimeout)
	}
	return service
}
