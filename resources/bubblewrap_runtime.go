package resources

import (
	"context"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"unicode"

	syscalls "github.com/elastic/go-seccomp-bpf/arch"
	"github.com/hashicorp/terraform-plugin-framework-validators/setvalidator"
	"github.com/hashicorp/terraform-plugin-framework-validators/stringvalidator"
	"github.com/hashicorp/terraform-plugin-framework/path"
	"github.com/hashicorp/terraform-plugin-framework/resource"
	"github.com/hashicorp/terraform-plugin-framework/resource/schema"
	"github.com/hashicorp/terraform-plugin-framework/schema/validator"
	"github.com/hashicorp/terraform-plugin-framework/types"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/fleet"
	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/spec"
)

func newBubblewrapRuntime() resource.Resource {
	return &member[bubblewrapModel, *bubblewrapModel]{
		kind:        spec.KindBubblewrap,
		typeName:    "bubblewrap_runtime",
		defaultName: "bubblewrap",
		description: "Sandboxes that **share the host's kernel**, for trusted code that needs speed or a system call that gVisor lacks. " +
			"One flaw in that kernel gives a sandbox the host, so run untrusted code under gVisor or Firecracker. " +
			"It is ready on a host once namespaces, user IDs, seccomp and Landlock have each refused a sandbox something there. Hosts need Linux 5.19 or later.",
		attributes: bubblewrapAttributes,
	}
}

func bubblewrapAttributes() map[string]schema.Attribute {
	label := func(description string) schema.Attribute {
		return schema.StringAttribute{Required: true, Validators: parsed(parseSELinuxLabel), MarkdownDescription: description}
	}
	return map[string]schema.Attribute{
		"source": artifactsAttribute("The program `bwrap`, which must be static or find its libraries on the host. Defaults to the one that the host has installed."),
		"allow_syscalls": schema.SetAttribute{Optional: true, ElementType: types.StringType,
			Validators:          []validator.Set{setvalidator.NoNullValues(), setvalidator.ValueStringsAre(checked(checkSyscall)...)},
			MarkdownDescription: "System calls to allow beside the usual ones, such as `perf_event_open`. Each opens more of the host's kernel."},
		"apparmor_profile": schema.StringAttribute{Optional: true,
			Validators:          append(parsed(parseAppArmorProfile), stringvalidator.ConflictsWith(path.MatchRoot("selinux"))),
			MarkdownDescription: "An AppArmor profile, loaded on the hosts, that confines every command."},
		"selinux": schema.SingleNestedAttribute{Optional: true, MarkdownDescription: "Labels from the hosts' SELinux policy, which must be enforcing.",
			Attributes: map[string]schema.Attribute{
				"process_label": label("The context of every command, such as `system_u:system_r:container_t:s0`."),
				"file_label":    label("The context of the sandbox's files, such as `system_u:object_r:container_file_t:s0`."),
			}},
	}
}

func checkSyscall(name string) error {
	if slices.Contains([]string{"clone", "clone3", "unshare", "setns", "socket", "socketpair", "personality"}, name) {
		return fmt.Errorf("%s cannot be allowed any further, since the filter's other rules rest on it: take it out", name)
	}
	if len(syscallNumbers([]string{name})) == 0 {
		return fmt.Errorf(`%q is not a system call of Linux: write its name as syscalls(2) does, such as "perf_event_open"`, name)
	}
	return nil
}

// syscallNumbers leaves out the calls that an architecture lacks.
func syscallNumbers(names []string) map[string][]uint32 {
	numbers := map[string][]uint32{}
	for architecture, table := range map[string]*syscalls.Info{spec.AMD64: syscalls.X86_64, spec.ARM64: syscalls.AARCH64} {
		for _, name := range slices.Sorted(slices.Values(names)) {
			if number, known := table.SyscallNames[name]; known {
				numbers[architecture] = append(numbers[architecture], uint32(number))
			}
		}
	}
	return numbers
}

func parseAppArmorProfile(text string) (string, error) {
	name := strings.TrimSpace(text)
	if name == "" || name == "unconfined" || strings.ContainsFunc(name, unicode.IsControl) {
		return "", fmt.Errorf("%q confines nothing: give a name that aa-status lists, or leave this out", text)
	}
	return name, nil
}

func parseSELinuxLabel(text string) (string, error) {
	label := strings.TrimSpace(text)
	if !regexp.MustCompile(`^[\w.-]+:[\w.-]+:[\w.-]+(:[\w.,:-]+)?$`).MatchString(label) {
		return "", fmt.Errorf("%q is not an SELinux context: write USER:ROLE:TYPE:LEVEL", text)
	}
	return label, nil
}

type bubblewrapModel struct {
	common
	Source   artifactsModel `tfsdk:"source"`
	Syscalls []string       `tfsdk:"allow_syscalls"`
	AppArmor *string        `tfsdk:"apparmor_profile"`
	SELinux  *selinuxModel  `tfsdk:"selinux"`
}

type selinuxModel struct {
	Process string `tfsdk:"process_label"`
	File    string `tfsdk:"file_label"`
}

func (m *bubblewrapModel) Plan(s *step, prior *bubblewrapModel) any {
	const ioURing = "io_uring_setup"
	if slices.Contains(m.Syscalls, ioURing) && !slices.Contains(or(prior, bubblewrapModel{}).Syscalls, ioURing) {
		s.diags.AddAttributeWarning(path.Root("allow_syscalls"), "io_uring gets round the system call filter",
			"Through it a sandbox can open any kind of socket, such as a vsock to the host's hypervisor, which no egress policy sees.")
	}
	return bubblewrapIdentity(m.spec(s))
}

func (m *bubblewrapModel) Goal(s *step, _ *bubblewrapModel) (fleet.Goal, error) {
	want := m.spec(s)
	return fleet.Goal{Identity: bubblewrapIdentity(want), Spec: want, Uploads: func(_ context.Context, arch string) ([]fleet.Blob, error) {
		return s.blobs(arch, want.Program, m.Source), nil
	}}, nil
}

func (m *bubblewrapModel) spec(s *step) spec.Bubblewrap {
	want := spec.Bubblewrap{
		Program:         s.artifacts(path.Root("source"), m.Source),
		ExtraSyscalls:   syscallNumbers(m.Syscalls),
		AppArmorProfile: clean(parseAppArmorProfile, m.AppArmor),
	}
	if m.SELinux != nil {
		want.SELinux = &spec.SELinuxLabels{Process: clean(parseSELinuxLabel, &m.SELinux.Process), File: clean(parseSELinuxLabel, &m.SELinux.File)}
	}
	return want
}

// bubblewrapIdentity is the spec without the place that its program comes from.
func bubblewrapIdentity(b spec.Bubblewrap) any {
	program := b.Program.Digests()
	b.Program = nil
	return []any{b, program}
}
