package resources

import (
	"context"
	"fmt"
	"slices"

	"github.com/hashicorp/terraform-plugin-framework-validators/stringvalidator"
	"github.com/hashicorp/terraform-plugin-framework/path"
	"github.com/hashicorp/terraform-plugin-framework/resource"
	"github.com/hashicorp/terraform-plugin-framework/resource/schema"
	"github.com/hashicorp/terraform-plugin-framework/types"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/fetch"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/fleet"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/spec"
)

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
	kernel := artifactsAttribute("The guests' kernel: an uncompressed `vmlinux` on amd64, an `Image` on arm64.")
	kernel.Optional, kernel.Required = false, true
	return map[string]schema.Attribute{
		"version": schema.StringAttribute{Optional: true,
			Validators:          append(parsed(spec.ParseFirecrackerVersion), stringvalidator.ExactlyOneOf(path.MatchRoot("source"))),
			MarkdownDescription: "A release of Firecracker, such as `1.16.1`. Give this or `source`."},
		"mirror": schema.StringAttribute{Optional: true,
			Validators:          append(parsed(spec.ParseURL), stringvalidator.AlsoRequires(path.MatchRoot("version"))),
			MarkdownDescription: "Where to find `version` instead of upstream: `MIRROR/vVERSION/firecracker-vVERSION-ARCH.tgz`, and the same with `.sha256.txt`."},
		"source": artifactsAttribute("Upstream's release archive, in place of `version`."),
		"kernel": kernel,
		"initrd": artifactsAttribute("An initrd, for a kernel whose drivers are modules. It must load them, mount `root=` and switch to `init=`."),
		"kernel_args": schema.StringAttribute{Optional: true, Validators: parsed(spec.ParseKernelArgs),
			MarkdownDescription: "More arguments for the guests' kernel."},
		"boot_timeout": schema.StringAttribute{Optional: true, Validators: parsed(spec.ParseBootTimeout),
			MarkdownDescription: fmt.Sprintf("How long a microVM may take to boot, at apply and afterwards. Defaults to `%s`.", spec.DefaultBootTimeout)},
		"checksums": schema.MapAttribute{Computed: true, ElementType: types.StringType,
			MarkdownDescription: "The release archive's checksum for each architecture. Those of a `version` are read once, so a host added later gets the same bytes."},
	}
}

type firecrackerModel struct {
	common
	Version     *string        `tfsdk:"version"`
	Mirror      *string        `tfsdk:"mirror"`
	Source      artifactsModel `tfsdk:"source"`
	Kernel      artifactsModel `tfsdk:"kernel"`
	Initrd      artifactsModel `tfsdk:"initrd"`
	KernelArgs  *string        `tfsdk:"kernel_args"`
	BootTimeout *string        `tfsdk:"boot_timeout"`
	Checksums   types.Map      `tfsdk:"checksums"`
}

func (m *firecrackerModel) Plan(s *step, prior *firecrackerModel) any {
	for arch := range m.Initrd {
		if _, ok := m.Kernel[arch]; !ok {
			s.diags.AddAttributeError(path.Root("initrd").AtMapKey(arch), "Initrd without a kernel", fmt.Sprintf("Add kernel.%s, or remove this initrd.", arch))
		}
	}
	if m.Version != nil && (prior == nil || prior.release().Version != m.release().Version) {
		m.Checksums = types.MapUnknown(types.StringType)
	}
	want := m.spec(s)
	if m.Version == nil {
		m.pin(s, want.Release.Digests())
		if s.postponed {
			m.Checksums = types.MapUnknown(types.StringType)
		}
	}
	if m.Checksums.IsUnknown() {
		return nil
	}
	return firecrackerIdentity(want)
}

func (m *firecrackerModel) Goal(s *step, prior *firecrackerModel) (fleet.Goal, error) {
	switch {
	case m.Version == nil || !m.Checksums.IsUnknown():
	case prior != nil && prior.release().Version == m.release().Version:
		m.Checksums = prior.Checksums
	default:
		checksums, err := resolveFirecracker(s, m.release())
		if err != nil {
			return fleet.Goal{}, err
		}
		m.pin(s, checksums)
	}
	want := m.spec(s)
	m.pin(s, want.Release.Digests())
	return fleet.Goal{Identity: firecrackerIdentity(want), Spec: want, Uploads: func(_ context.Context, arch string) ([]fleet.Blob, error) {
		if _, ok := want.Release[arch]; !ok && m.Version != nil {
			return nil, spec.Fail("choose a file", fmt.Errorf("the host is %s, and the mirror had nothing for that when the version was pinned", arch),
				"Move to a version that the mirror has for every architecture, or use source.")
		}
		return slices.Concat(s.blobs(arch, want.Release, m.Source), s.blobs(arch, want.Kernel, m.Kernel), s.blobs(arch, want.Initrd, m.Initrd)), nil
	}}, nil
}

func (m *firecrackerModel) release() spec.FirecrackerRelease {
	return spec.FirecrackerRelease{
		Mirror:  clean(spec.ParseURL, new(or(m.Mirror, spec.FirecrackerMirror))),
		Version: clean(spec.ParseFirecrackerVersion, m.Version),
	}
}

func (m *firecrackerModel) pin(s *step, checksums map[string]spec.Digest) {
	value, diags := types.MapValueFrom(s.ctx, types.StringType, checksums)
	m.Checksums = value
	s.diags.Append(diags...)
}

func (m *firecrackerModel) spec(s *step) spec.Firecracker {
	want := spec.Firecracker{
		Release:     s.artifacts(path.Root("source"), m.Source),
		Kernel:      s.artifacts(path.Root("kernel"), m.Kernel),
		Initrd:      s.artifacts(path.Root("initrd"), m.Initrd),
		KernelArgs:  clean(spec.ParseKernelArgs, m.KernelArgs),
		BootTimeout: clean(spec.ParseBootTimeout, new(or(m.BootTimeout, spec.DefaultBootTimeout.String()))),
	}
	if m.Version != nil {
		for arch, checksum := range m.Checksums.Elements() {
			want.Release[arch] = spec.Artifact{URL: m.release().URL(arch), Digest: spec.Digest(text(checksum))}
		}
	}
	return want
}

func firecrackerIdentity(f spec.Firecracker) any {
	return []any{f.Release.Digests(), f.Kernel.Digests(), f.Initrd.Digests(), f.KernelArgs, f.BootTimeout}
}

// resolveFirecracker reads the checksums from where the archive will be
// downloaded: a host, or this machine if the pool has everything uploaded.
func resolveFirecracker(s *step, release spec.FirecrackerRelease) (map[string]spec.Digest, error) {
	if s.pool.Upload {
		client, err := fetch.NewClient(spec.Download{})
		if err != nil {
			return nil, err
		}
		return fetch.FirecrackerChecksums(s.ctx, client, release)
	}
	var answer map[string]string
	if err := s.Fleet.Resolve(s.ctx, s.pool, spec.KindFirecracker, release, nil, &answer); err != nil {
		return nil, err
	}
	checksums := map[string]spec.Digest{}
	for _, arch := range spec.Architectures() {
		if digest, err := spec.ParseDigest(answer[arch]); err == nil {
			checksums[arch] = digest
		}
	}
	if len(checksums) == 0 {
		return nil, fmt.Errorf("the host gave no checksum for Firecracker %s", release.Version)
	}
	return checksums, nil
}
