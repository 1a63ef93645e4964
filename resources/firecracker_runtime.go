package resources

import (
	"context"
	"fmt"

	"github.com/hashicorp/terraform-plugin-framework/path"
	"github.com/hashicorp/terraform-plugin-framework/resource"
	"github.com/hashicorp/terraform-plugin-framework/resource/schema"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/fetch"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/fleet"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/spec"
)

var firecrackerUpstream = upstream{
	kind:         spec.KindFirecracker,
	parseVersion: spec.ParseFirecrackerVersion,
	mirror:       spec.FirecrackerMirror,
	checksums:    fetch.FirecrackerChecksums,
	keys:         spec.Architectures(),
	example:      "1.16.1",
	layout:       "`vVERSION/firecracker-vVERSION-ARCH.tgz` and its `.sha256.txt`",
	source:       "Upstream's release archive.",
	keyedBy:      "architecture",
}

func newFirecrackerRuntime() resource.Resource {
	return &member[firecrackerModel, *firecrackerModel]{
		kind:        spec.KindFirecracker,
		typeName:    "firecracker_runtime",
		defaultName: "firecracker",
		description: "Firecracker, its jailer and a guest kernel on every host of a pool. Hosts need a working `/dev/kvm`. " +
			"It is ready on a host once a microVM has booted there.",
		attributes: firecrackerAttributes,
	}
}

func firecrackerAttributes() map[string]schema.Attribute {
	kernel := artifactsAttribute("The guests' kernel: a Debian kernel package (`.deb`), which each host unpacks with the modules that it needs. " +
		"Or an uncompressed `vmlinux` on amd64, an `Image` on arm64.")
	kernel.Optional, kernel.Required = false, true
	attributes := firecrackerUpstream.attributes()
	attributes["kernel"] = kernel
	attributes["initrd"] = artifactsAttribute("An initrd, for a bare kernel whose drivers are modules. It must load them, mount `root=` and switch to `init=`.")
	attributes["kernel_args"] = schema.StringAttribute{Optional: true, Validators: parsed(spec.ParseKernelArgs),
		MarkdownDescription: "More arguments for the guests' kernel."}
	attributes["boot_timeout"] = schema.StringAttribute{Optional: true, Validators: parsed(spec.ParseBootTimeout),
		MarkdownDescription: fmt.Sprintf("How long a microVM may take to boot, at apply and afterwards. Defaults to `%s`.", spec.DefaultBootTimeout)}
	return attributes
}

type firecrackerModel struct {
	common
	releaseModel
	Kernel      artifactsModel `tfsdk:"kernel"`
	Initrd      artifactsModel `tfsdk:"initrd"`
	KernelArgs  *string        `tfsdk:"kernel_args"`
	BootTimeout *string        `tfsdk:"boot_timeout"`
}

func (m *firecrackerModel) Plan(s *step, prior *firecrackerModel) any {
	for arch := range m.Initrd {
		if _, ok := m.Kernel[arch]; !ok {
			s.diags.AddAttributeError(path.Root("initrd").AtMapKey(arch), "Initrd without a kernel", fmt.Sprintf("Add kernel.%s, or remove this initrd.", arch))
		}
	}
	pinned := firecrackerUpstream.plan(&m.releaseModel, or(prior, firecrackerModel{}).releaseModel)
	if want := m.spec(s); pinned { // the files are checked either way
		return firecrackerIdentity(want)
	}
	return nil
}

func (m *firecrackerModel) Goal(s *step, _ *firecrackerModel) (fleet.Goal, error) {
	if err := firecrackerUpstream.pin(s, &m.releaseModel); err != nil {
		return fleet.Goal{}, err
	}
	want := m.spec(s)
	return fleet.Goal{Identity: firecrackerIdentity(want), Spec: want, Uploads: func(_ context.Context, arch string) ([]fleet.Blob, error) {
		return m.blobs(s, arch, want.Release, s.blobs(arch, want.Kernel, m.Kernel), s.blobs(arch, want.Initrd, m.Initrd))
	}}, nil
}

func (m *firecrackerModel) spec(s *step) spec.Firecracker {
	want := spec.Firecracker{
		Release:     s.artifacts(path.Root("source"), m.Source),
		Kernel:      s.artifacts(path.Root("kernel"), m.Kernel),
		Initrd:      s.artifacts(path.Root("initrd"), m.Initrd),
		KernelArgs:  clean(spec.ParseKernelArgs, m.KernelArgs),
		BootTimeout: clean(spec.ParseBootTimeout, new(or(m.BootTimeout, spec.DefaultBootTimeout.String()))),
	}
	for arch, digest := range m.pins() {
		want.Release[arch] = spec.Artifact{URL: firecrackerUpstream.release(m.releaseModel).FirecrackerURL(arch), Digest: digest}
	}
	return want
}

func firecrackerIdentity(f spec.Firecracker) any {
	return []any{f.Release.Digests(), f.Kernel.Digests(), f.Initrd.Digests(), f.KernelArgs, f.BootTimeout}
}
