package resources

import (
	"fmt"

	"github.com/hashicorp/terraform-plugin-framework-validators/float64validator"
	"github.com/hashicorp/terraform-plugin-framework-validators/int64validator"
	"github.com/hashicorp/terraform-plugin-framework/attr"
	"github.com/hashicorp/terraform-plugin-framework/resource/schema"
	"github.com/hashicorp/terraform-plugin-framework/schema/validator"
	"github.com/hashicorp/terraform-plugin-framework/types"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/spec"
)

// maxAmount is beyond any machine, and keeps sums and products from overflowing.
const maxAmount = 1 << 30

// shapeModel is CPUs, memory and disk as arguments.
type shapeModel struct {
	CPUs      *float64 `tfsdk:"cpus"`
	MemoryMiB *int64   `tfsdk:"memory_mib"`
	DiskMiB   *int64   `tfsdk:"disk_mib"`
}

func (m shapeModel) shape(defaults spec.Shape) spec.Shape {
	return spec.Shape{
		MilliCPUs: spec.MilliCPUs(or(m.CPUs, defaults.CPUs())),
		MemoryMiB: or(m.MemoryMiB, defaults.MemoryMiB),
		DiskMiB:   or(m.DiskMiB, defaults.DiskMiB),
	}
}

func shapeAttributes(least, defaults spec.Shape) map[string]schema.Attribute {
	return map[string]schema.Attribute{
		"cpus": schema.Float64Attribute{Optional: true, Validators: []validator.Float64{float64validator.Between(least.CPUs(), maxAmount)},
			MarkdownDescription: fmt.Sprintf("CPUs, which may be a fraction. Defaults to `%g`.", defaults.CPUs())},
		"memory_mib": amountAttribute("Memory in MiB.", least.MemoryMiB, defaults.MemoryMiB),
		"disk_mib":   amountAttribute("Disk space in MiB.", least.DiskMiB, defaults.DiskMiB),
	}
}

func amountAttribute(description string, least, fallback int64) schema.Int64Attribute {
	if least > 0 {
		description += fmt.Sprintf(" At least `%d`.", least)
	}
	return schema.Int64Attribute{Optional: true, Validators: []validator.Int64{int64validator.Between(least, maxAmount)},
		MarkdownDescription: fmt.Sprintf("%s Defaults to `%d`.", description, fallback)}
}

// amounts is CPUs, memory and disk as results.
type amounts struct {
	CPUs      float64 `tfsdk:"cpus"`
	MemoryMiB int64   `tfsdk:"memory_mib"`
	DiskMiB   int64   `tfsdk:"disk_mib"`
}

var amountsType = types.ObjectType{AttrTypes: map[string]attr.Type{"cpus": types.Float64Type, "memory_mib": types.Int64Type, "disk_mib": types.Int64Type}}

func amountsOf(s spec.Shape) amounts { return amounts{s.CPUs(), s.MemoryMiB, s.DiskMiB} }
