package resources

import (
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/hashicorp/terraform-plugin-framework-validators/listvalidator"
	"github.com/hashicorp/terraform-plugin-framework/path"
	"github.com/hashicorp/terraform-plugin-framework/resource/schema"
	"github.com/hashicorp/terraform-plugin-framework/schema/validator"
	"github.com/hashicorp/terraform-plugin-framework/types"

	"github.com/sandfleet/terraform-provider-sandfleet/bootstrap/spec"
)

func idleAttribute() schema.Attribute {
	return schema.SingleNestedAttribute{Optional: true,
		MarkdownDescription: "Pauses `create`d sandboxes when they are idle and when their host shuts down. " +
			"A paused sandbox holds only disk, and any use wakes it. The apply proves a pause and a resume.",
		Attributes: map[string]schema.Attribute{
			"pause_after": schema.StringAttribute{Optional: true, Validators: parsed(parsePauseAfter),
				MarkdownDescription: "How long nobody must have used a sandbox, while it used next to no CPU and no network, such as `5m`. By default idleness pauses nothing."},
			"keep_paused": schema.StringAttribute{Optional: true, Validators: parsed(spec.ParseLifetime),
				MarkdownDescription: "How long a paused sandbox or a snapshot is kept, such as `168h`. Defaults to `unlimited`."},
		}}
}

func parsePauseAfter(text string) (time.Duration, error) {
	after, err := spec.ParseDuration(text)
	if err == nil && after < spec.MinPauseAfter {
		err = fmt.Errorf("%s is too short to tell whether a sandbox is idle: give %s or more", after, spec.MinPauseAfter)
	}
	return after, err
}

type idleModel struct {
	PauseAfter *string `tfsdk:"pause_after"`
	KeepPaused *string `tfsdk:"keep_paused"`
}

func (m *idleModel) spec() *spec.Idle {
	if m == nil {
		return nil
	}
	return &spec.Idle{PauseAfter: clean(parsePauseAfter, m.PauseAfter), KeepPaused: clean(spec.ParseLifetime, m.KeepPaused)}
}

func setupAttribute() schema.Attribute {
	return schema.SingleNestedAttribute{Optional: true,
		MarkdownDescription: "Commands that each host runs once at apply, in a sandbox of this profile. Every sandbox then starts with the files that they left, " +
			"which count towards its `limits.disk_mib`. They run again when they, the image or the runtime change.",
		Attributes: map[string]schema.Attribute{
			"run": schema.ListAttribute{Required: true, ElementType: types.StringType,
				Validators:          []validator.List{listvalidator.SizeAtLeast(1), listvalidator.NoNullValues(), listvalidator.ValueStringsAre(checked(checkScript)...)},
				MarkdownDescription: "Scripts for `sh -c`, which run in order. The first that fails ends the apply, and the host keeps the profile as it was."},
			"egress_policy": schema.StringAttribute{Optional: true, Validators: refTo("an egress policy", spec.KindPolicy),
				MarkdownDescription: "The `ref` of the policy that they run under. Defaults to the profile's."},
			"user": schema.StringAttribute{Optional: true, Validators: checked(spec.CheckUser),
				MarkdownDescription: "Who runs them, such as `root`. Defaults to the profile's user."},
		}}
}

func checkScript(text string) error {
	if strings.TrimSpace(text) == "" {
		return errors.New("a script cannot be empty")
	}
	return checkArgument(text)
}

type setupModel struct {
	Run    []string `tfsdk:"run"`
	Policy *string  `tfsdk:"egress_policy"`
	User   *string  `tfsdk:"user"`
}

func (m *setupModel) spec() *spec.Setup {
	if m == nil {
		return nil
	}
	setup := &spec.Setup{User: or(m.User, "")}
	for _, script := range m.Run {
		// A heredoc in a file that was saved on Windows has its line endings.
		setup.Run = append(setup.Run, strings.ReplaceAll(script, "\r\n", "\n"))
	}
	if m.Policy != nil {
		setup.Policy = new(clean(spec.ParseRef, m.Policy))
	}
	return setup
}

// checkSnapshots refuses what the profile's runtime cannot save.
func checkSnapshots(s *step, profile spec.Profile) {
	runtime := profile.Runtime.Kind.Runtime()
	refuse := func(asked bool, at path.Path) {
		if asked && !runtime.MemorySnapshots {
			s.diags.AddAttributeError(at, "The runtime has no memory snapshots",
				fmt.Sprintf("%s cannot save a running sandbox. Take this out, or use another runtime.", runtime.Title))
		}
	}
	refuse(profile.Idle != nil, path.Root("idle"))
	refuse(profile.Service != nil && profile.Service.FromMemory, path.Root("service").AtName("from_memory"))
}
