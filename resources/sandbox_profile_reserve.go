package resources

import (
	"fmt"

	"github.com/hashicorp/terraform-plugin-framework-validators/float64validator"
	"github.com/hashicorp/terraform-plugin-framework/diag"
	"github.com/hashicorp/terraform-plugin-framework/path"
	"github.com/hashicorp/terraform-plugin-framework/resource/schema"
	"github.com/hashicorp/terraform-plugin-framework/schema/validator"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/spec"
)

func profileReserveAttribute() schema.Attribute {
	return schema.SingleNestedAttribute{Optional: true,
		MarkdownDescription: "What admission counts for one sandbox, if that is less than its `limits`. CPU may be promised more than once, and memory never.",
		Attributes: map[string]schema.Attribute{
			"cpus": schema.Float64Attribute{Required: true, Validators: []validator.Float64{float64validator.Between(spec.MinMilliCPUs/1000.0, maxAmount)},
				MarkdownDescription: "The CPUs that a sandbox is sure to get. It may use up to `limits.cpus` while others leave them free. " +
					"Busy sandboxes share the host's CPUs in proportion to this. Without `reserve` it is `limits.cpus`."},
		}}
}

type profileReserveModel struct {
	CPUs float64 `tfsdk:"cpus"`
}

// milliCPUs is zero for no reserve.
func (m *profileReserveModel) milliCPUs() int64 {
	return spec.MilliCPUs(or(m, profileReserveModel{}).CPUs)
}

func checkProfileReserve(profile spec.Profile, diags *diag.Diagnostics) {
	if profile.ReserveMilliCPUs > profile.Limits.MilliCPUs {
		diags.AddAttributeError(path.Root("reserve").AtName("cpus"), "Reserve above the limit",
			fmt.Sprintf("A sandbox can use only its limits.cpus of %g. Reserve no more than that, or raise the limit.", profile.Limits.CPUs()))
	}
}
